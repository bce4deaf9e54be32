"""The one-call functions on a GPU's tensors, under each of PyTorch's transforms."""

import contextlib
import warnings

import pytest
import torch

import dynops
from dynops.core.tables import forget_dependents
from tests.bindings.torch.test_pytorch import CASES, as_one
from tests.cuda.support import GPU, HAS_GPU, needs_gpu, tensor

pytestmark = [
    pytest.mark.usefixtures("tensors_are_on_gpu"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    # PyTorch says so if a product of its own is the first work in autograd's thread.
    pytest.mark.filterwarnings("ignore:Attempting to run cu.*no current CUDA context"),
]


def value_and_gradients(function, leaves, device):
    leaves = [leaf.detach().to(device).requires_grad_() for leaf in leaves]
    result = as_one(function(*leaves))
    weights = torch.linspace(-1, 2, len(result), dtype=result.dtype, device=device)
    return result, *torch.autograd.grad(result, leaves, weights)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_cpus(name, monkeypatch, launches):
    function, *leaves = CASES[name]
    with monkeypatch.context() as host:
        host.delenv("DYNOPS_DEVICE")
        expected = value_and_gradients(function, leaves, "cpu")
    assert not launches
    forget_dependents()
    found = value_and_gradients(function, leaves, GPU.device)
    assert len(launches) >= 2
    assert {each.device for each in found} == {GPU.device}
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12, check_device=False)


def loss(x, a):
    features = dynops.log_mel(x, 100, n_fft=16, n_mels=4)
    return dynops.slogdet(dynops.matmul(features, features.mT) + a).logabsdet.sum()


def test_vmap_of_a_gradient_is_the_loop():
    x, a = tensor((2, 40), "float64"), tensor((4, 4), "float64", 1)
    gradient = torch.func.grad(loss)
    looped = torch.stack([gradient(row, a) for row in x])
    torch.testing.assert_close(torch.vmap(gradient, (0, None))(x, a), looped)


def test_torch_compile_takes_the_whole_graph(launches):
    compiled = torch.compile(loss, fullgraph=True, backend="inductor" if HAS_GPU else "aot_eager")
    x, a = tensor(40, "float64").requires_grad_(), tensor((4, 4), "float64", 1)
    found = torch.autograd.grad(compiled(x, a), x)
    assert {"logdet_resident", "factor_resident"} <= {*launches}
    torch.testing.assert_close(found, torch.autograd.grad(loss(x, a), x))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_linear_layer(dtype, launches):
    layer = dynops.nn.Linear(40, 24, dtype=getattr(torch, dtype), device=GPU.device)
    x = tensor((3, 5, 40), dtype)
    found = layer(x)
    assert len(launches) == 1
    wide = (each.double() for each in (x, layer.weight, layer.bias))
    torch.testing.assert_close(found, torch.nn.functional.linear(*wide).to(x.dtype))
    with torch.no_grad():
        assert torch.equal(layer(x[1, 2]), found[1, 2])
    found.sum().backward()
    torch.testing.assert_close(layer.weight.grad[7], x.double().sum((0, 1)).to(x.dtype))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: dynops.stft(x, 16, window="hann"), lambda n: (1 + n % 3, 9 + 7 * n)),
        (lambda x: dynops.log_mel(x, 100, n_fft=16, n_mels=4), lambda n: (2, 9 + 7 * n)),
        (lambda x: dynops.istft(x + 1j, 8, window="hann"), lambda n: (2, 5, 2 + n)),
        (lambda a: dynops.slogdet(a).logabsdet, lambda n: (1 + 7 * n, 2, 2)),
        (lambda a: dynops.matmul(a, a.mT), lambda n: (1 + 9 * n, 8)),
        (lambda x: dynops.convert_layout(x, "NCHW", "NHWC"), lambda n: (2, 3, 2, 2 + n)),
    ],
)
def test_a_replayed_plan_gives_the_bits_of_a_new_one(call, shape):
    inputs = [tensor(shape(n), seed=n) for n in range(6)]
    replayed = [*map(call, inputs)]
    for x, found in zip(inputs[3:], replayed[3:], strict=True):
        forget_dependents()
        assert torch.equal(call(x), found)


def test_out_is_written_in_place():
    a, out = tensor((5, 5)), tensor((5, 5), seed=1)
    version = out._version
    assert dynops.matmul(a, a, out=out) is out
    assert out._version > version
    torch.testing.assert_close(out, (a.double() @ a.double()).float())
    with pytest.raises(ValueError, match="out overlaps a"):
        dynops.matmul(a, a, out=a)


@contextlib.contextmanager
def waiting_refused():
    def set_mode(mode):
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that it is a prototype
            torch.cuda.set_sync_debug_mode(mode)

    before = torch.cuda.get_sync_debug_mode()
    try:
        set_mode("error")
        yield
    finally:
        set_mode(before)


def test_waiting_is_allowed_again_after_a_failure(monkeypatch):
    modes = []

    def set_mode(mode):
        warnings.warn("a prototype", stacklevel=1)
        modes.append(mode)

    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", set_mode)
    with pytest.raises(KeyError), waiting_refused():
        raise KeyError
    assert modes == ["error", 1]


@needs_gpu
def test_no_call_waits_for_the_gpu():
    x, a = tensor((2, 4000)).requires_grad_(), tensor((4, 4))
    lengths = torch.tensor([4000, 900])

    def work():
        loss(x, a).backward()
        dynops.istft(
            dynops.stft(x.detach(), 400, window="hann", lengths=lengths), 400, window="hann"
        )

    work()
    with waiting_refused():
        work()
        with pytest.raises(RuntimeError, match="synchronizing"):
            a.sum().item()


@needs_gpu
def test_a_graph_replays_on_new_values():
    x, a, graph = tensor((2, 4000)), tensor((4, 4)), torch.cuda.CUDAGraph()
    loss(x, a)
    with torch.cuda.graph(graph):
        found = loss(x, a)
    dynops.set_table_budget(0)
    x.copy_(tensor(x.shape, seed=3))
    graph.replay()
    assert torch.equal(found, loss(x, a))


@needs_gpu
def test_work_goes_to_the_current_stream():
    a, side = tensor((64, 64)), torch.cuda.Stream()
    expected = dynops.matmul(2 * a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        GPU.idle(0.05)
        found = dynops.matmul(2 * a, a)
    side.synchronize()
    assert torch.equal(found, expected)
