"""Every operator in each of PyTorch's modes, against the same call in plain eager mode."""

import sys

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import dynops
from tests.kit_support import EXAMPLES
from tests.support import assert_same_bits, random

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SOFTMAX = dynops.load(EXAMPLES / "softmax")
WEIGHT = torch.from_numpy(random((11, 3)))

# The function, and its input's shape and dtype for a batch and one more free length.
OPERATORS = {
    "stft": (lambda x: dynops.stft(x, 8, 3, window="hann"), lambda b, n: (b, n + 20), "f4"),
    "istft": (lambda x: dynops.istft(x, 8, 3, window="hann"), lambda b, n: (b, 5, n), "c8"),
    "spectrogram": (lambda x: dynops.spectrogram(x, 8, power=1), lambda b, n: (b, n + 20), "f4"),
    "log_mel": (
        lambda x: dynops.log_mel(x, 100, n_fft=16, n_mels=3, dynamic_range=3),
        lambda b, n: (b, n + 30),
        "f4",
    ),
    "signals": (
        lambda x: dynops.rfft(dynops.convolve(dynops.resample(x, 2, 3), WEIGHT[:, 0]), 16),
        lambda b, n: (b, n + 20),
        "f4",
    ),
    "logdet": (dynops.logdet, lambda b, n: (b, 3, 3), "c8"),
    "slogdet": (lambda a: dynops.slogdet(a).logabsdet, lambda b, n: (b, 4, 4), "f4"),
    "matmul": (lambda a: dynops.matmul(a, WEIGHT), lambda b, n: (b, n, 11), "f4"),
    "convert_layout": (
        lambda x: dynops.convert_layout(x, "NCHW", "NHWC"),
        lambda b, n: (b, 3, n, 2),
        "f4",
    ),
    "a user's": (SOFTMAX, lambda b, n: (b, 3, n), "f4"),
}


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def loss_of(function):
    def loss(x):
        y = function(x)
        return (torch.view_as_real(y) if y.is_complex() else y).sin().sum()

    return loss


def gradient(function, x, order=1):
    x = x.clone().requires_grad_()
    (found,) = torch.autograd.grad(loss_of(function)(x), x, create_graph=order > 1)
    return torch.autograd.grad(found.abs().sum() + x.abs().sum(), x)[0] if order > 1 else found


def autocast(function, x, other):
    expected = function(x), gradient(function, x), gradient(function, x, 2)
    with torch.autocast("cpu", torch.bfloat16):
        found = function(x), gradient(function, x), gradient(function, x, 2)
    assert_close(found, expected, rtol=0, atol=0)


def compiled_autocast(function, x, other):
    expected = gradient(function, x)
    with torch.autocast("cpu", torch.bfloat16):
        found = gradient(torch.compile(function, fullgraph=True, backend="aot_eager"), x)
    assert_close(found, expected)


def jit_trace(function, x, other):
    traced = torch.jit.trace(Calling(function), x)
    assert_close(traced(other), function(other))
    assert_close(gradient(traced, other), gradient(function, other))


def fx(function, x, other):
    assert_close(torch.fx.symbolic_trace(Calling(function))(other), function(other))


def export(function, x, other):
    free = {axis: Dim.DYNAMIC for axis in range(1, x.ndim) if x.shape[axis] != other.shape[axis]}
    shapes = [{0: Dim("b")} | free]
    program = torch.export.export(Calling(function), (x,), dynamic_shapes=shapes, strict=False)
    assert_close(program.module()(other), function(other))


def compile_dynamic(function, x, other):
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for each in (x, other):
            assert_close(gradient(compiled, each), gradient(function, each))


def compiled_func_grad(function, x, other):
    slopes = torch.func.grad(loss_of(function))
    assert_close(
        torch.compile(slopes, fullgraph=True, backend="aot_eager")(x), gradient(function, x)
    )


def vectorised_derivatives(function, x, other):
    def real(parts):
        y = function(torch.complex(parts, parts.cos()) if x.is_complex() else parts)
        return torch.view_as_real(y) if y.is_complex() else y

    functional, parts = torch.autograd.functional, x.real[:1]
    for derivative, of in ((functional.jacobian, real), (functional.hessian, loss_of(real))):
        assert_close(derivative(of, parts, vectorize=True), derivative(of, parts))


def meta(function, x, other):
    expected, found = function(x), function(x.to("meta"))
    assert found.is_meta
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert gradient(function, x.to("meta")).shape == x.shape


def meta_as_the_default_device(function, x, other):
    expected = function(x), gradient(function, x)
    with torch.device("meta"):
        found = function(x), gradient(function, x)
    assert_close(found, expected)


def nested(function, x, other):
    for layout in (torch.strided, torch.jagged):
        for requires_grad in (False, True):
            parts = torch.nested.nested_tensor(
                [x, x[1:]], layout=layout, requires_grad=requires_grad
            )
            with pytest.raises(dynops.Error, match="is a nested tensor"):
                function(parts)


def resizing_afterwards(function, x, other):
    function(x)
    assert x.resize_(100, 100).shape == (100, 100)


MODES = [
    *(autocast, compiled_autocast, jit_trace, fx, export, compile_dynamic, compiled_func_grad),
    *(vectorised_derivatives, meta, meta_as_the_default_device, nested, resizing_afterwards),
]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.filterwarnings("ignore:.*get_attr Node", "ignore:Node .* does not reference")
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_each_operator_in_each_mode(mode, name):
    function, shape, dtype = OPERATORS[name]
    sizes = enumerate([(6, 7), (9, 13)])
    mode(function, *(torch.tensor(random(shape(*n), dtype, seed) / 10) for seed, n in sizes))


def test_istft_to_a_symbolic_length_is_one_graph():
    def there_and_back(x):
        return dynops.istft(
            dynops.stft(x, 16, 4, window="hann"), 16, 4, window="hann", length=x.shape[-1]
        )

    compiled = torch.compile(there_and_back, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in range(101, 113):
            x = torch.tensor(random((2, length)))
            assert_close(compiled(x), x)
    assert_close(torch.fx.symbolic_trace(there_and_back)(x), x)


def test_the_vectorised_hessian_of_a_log_determinant_is_pytorchs():
    a = torch.tensor([[1.0, 2], [3, 4]])
    ours, theirs = (
        torch.autograd.functional.hessian(lambda a, f=f: f(a).logabsdet, a, vectorize=True)
        for f in (dynops.slogdet, torch.linalg.slogdet)
    )
    assert_close(ours, theirs)


def test_what_jit_cannot_record_is_refused():
    plan = dynops.plan("logdet", torch.eye(2))
    for function in (plan.run, lambda a: dynops.logdet(a, out=torch.empty(()))):
        with pytest.raises(dynops.Error, match="trace"):
            torch.jit.trace(Calling(function), torch.eye(2))


def test_autograd_notices_a_saved_tensor_that_served_as_the_workspace():
    a = torch.eye(70)
    plan, x = dynops.plan("logdet", a), torch.ones(1, requires_grad=True)
    for out in (None, torch.empty(())):
        saved = torch.ones(plan.workspace_size)
        loss = (x * saved).sum()
        plan.run(a, out=out, workspace=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


SIGNALS = random((4, 16))


def into_a_tensor(x):
    out = torch.empty(4, 9, dtype=torch.complex64)
    dynops.rfft(torch.from_numpy(x) + 1, out=out)
    return 2 * out.numpy()


def on_a_stream(x):
    with dynops.Stream() as stream:
        return 2 * dynops.plan("rfft", x).launch(x + 1, stream=stream).result()


OUTSIDE_THE_GRAPH = {
    "NumPy": lambda x: 2 * dynops.rfft(x + 1),
    "a list": lambda x: x * float(dynops.det([[1.0, 2], [3, 4]])),
    "Clips": lambda x: dynops.stft(dynops.Clips([x[0], x[1, :12]]), 8)[1],
    "out": into_a_tensor,
    "a plan": lambda x: 2 * dynops.plan("rfft", x).run(x + 1),
    "a stream": on_a_stream,
    "read_audio": lambda x: x * dynops.read_audio(EXAMPLES / "speech.wav")[0][0, 9000],
    "mel_filters": lambda x: dynops.matmul(x, dynops.mel_filters(8000, 30, 3), transpose_b=True),
    "pack": lambda x: dynops.matmul(x, dynops.pack(x, transpose=True)),
}


@pytest.mark.filterwarnings("error:Dynamo")  # it warns if it traces the run path
@pytest.mark.parametrize("name", OUTSIDE_THE_GRAPH)
def test_what_a_graph_cannot_hold_breaks_it(name):
    function = OUTSIDE_THE_GRAPH[name]
    compiled = torch.compile(function, backend="aot_eager")
    for x in (SIGNALS, SIGNALS + 1):
        assert_same_bits(compiled(x), function(x))


def test_asking_for_dynamo_gives_away_no_reference():
    """PyTorch 2.6's getter gave one away at each call, until Python freed None."""
    dynops.rfft(SIGNALS)
    before = sys.getrefcount(None)
    for _ in range(2000):
        dynops.rfft(SIGNALS)
    assert sys.getrefcount(None) > before - 1000


@pytest.mark.skipif(torch.__version__ < "2.8", reason="a graph break takes no reason")
@pytest.mark.parametrize("name", ["NumPy", "out", "a plan"])
def test_a_whole_graph_says_what_it_cannot_hold(name):
    with pytest.raises(torch._dynamo.exc.Unsupported, match="Pass tensors to a one-call function"):
        torch.compile(OUTSIDE_THE_GRAPH[name], fullgraph=True, backend="aot_eager")(SIGNALS)


@pytest.mark.filterwarnings("error:Dynamo", "ignore:The PyTorch API of nested tensors")
def test_a_layer_runs_where_the_compiler_gives_up():
    layer, x = dynops.nn.Linear(16, 3), torch.tensor(SIGNALS)
    found = torch.compile(layer, backend="aot_eager")(torch.nested.nested_tensor([x, x[1:]]))
    assert torch.equal(found.unbind()[1], layer(x[1:]))


@pytest.mark.parametrize(
    "function", [dynops.rfft, dynops.svdvals, dynops.vectorize(lambda x: x * x)]
)
def test_torch_func_is_compiled_whole(function):
    slopes, x = torch.func.grad(loss_of(function)), torch.tensor(random((2, 3, 4)))
    for transformed in (torch.vmap(slopes), torch.func.grad(loss_of(slopes))):
        compiled = torch.compile(transformed, fullgraph=True, backend="aot_eager")
        assert_close(compiled(x), transformed(x))


def test_an_exported_program_takes_each_transform():
    x = torch.tensor(SIGNALS)
    exported = torch.export.export(Calling(dynops.rfft), (x,), strict=False).module()
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.functionalize):
        expected = transform(loss_of(torch.fft.rfft))(x)
        assert_close(transform(loss_of(exported))(x), expected, rtol=1e-4, atol=1e-4)


def test_a_call_can_be_functionalized():
    x = torch.tensor(SIGNALS)
    assert torch.equal(torch.func.functionalize(dynops.rfft)(x), dynops.rfft(x))


def test_vmap_refuses_to_loop_over_an_empty_axis():
    x = torch.tensor(SIGNALS)
    with pytest.raises(dynops.Error, match="stft: vmap loops over window"):
        torch.vmap(lambda window: dynops.stft(x, 8, window=window))(torch.ones(0, 8))
