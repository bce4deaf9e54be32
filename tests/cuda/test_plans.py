"""Plans, refusals, tables and streams on a GPU."""

import gc
import pickle
import re

import numpy as np
import pytest
import torch

import dynops
from dynops import Spec
from tests.cuda.support import GPU, OPERATORS, needs_gpu, needs_interpreter, tensor
from tests.support import python, random


def on_gpu(name, *inputs, **attributes):
    return dynops.plan(name, *inputs, device="cuda", **attributes)


def test_explain_names_the_device_the_grid_and_the_tiles():
    text = on_gpu("logdet", Spec((1000, 70, 70), "float32")).explain()
    assert f"device: cuda:0, {GPU.properties.label}" in text
    assert re.search(r"factor_panel: 3 launches, the first with a grid of 1,?000 programs", text)
    assert "tiles of width=32 line=128" in text


def test_the_workspace_is_exact_at_any_alignment():
    a = tensor((2, 3, 3))
    plan = on_gpu("slogdet", a)
    memory, expected = GPU.empty(plan.workspace_size + 3), plan.run(a)
    assert torch.equal(plan.run(a, workspace=memory[3:])[1], expected[1])
    with pytest.raises(ValueError, match=f"plan.workspace_size is {plan.workspace_size}"):
        plan.run(a, workspace=memory[4:])


def test_a_pickled_plan_stays_on_its_gpu(launches):
    a = tensor((3, 3))
    plan = pickle.loads(pickle.dumps(dynops.plan("matmul", a, a, device=torch.device("cuda", 0))))
    torch.testing.assert_close(plan.run(a, a), a @ a)
    assert len(launches) == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dynops.plan("logdet", np.eye(2), device="tpu"), "must be 'cpu', 'cuda' or"),
        (lambda: dynops.plan("logdet", np.eye(2), device="cuda:99"), "there is no cuda:99"),
        (
            lambda: on_gpu("logdet", np.eye(2)).run(np.eye(2)),
            "a is a ndarray, but this call runs on cuda:0",
        ),
        (lambda: on_gpu("logdet", np.eye(2)[::-1]), "strides that are whole elements and not neg"),
        (lambda: on_gpu("logdet", Spec((8193, 8193), "float32")), "n up to 8192"),
        (lambda: on_gpu("stft", Spec(1 << 22, "float32"), n_fft=(1 << 20) + 1), "1048576"),
        (lambda: on_gpu("matmul", np.eye(2), dynops.pack(np.eye(2))), "for the CPU"),
        (lambda: dynops.matmul(tensor((2, 2)), np.eye(2, dtype="float32")), "b is a ndarray"),
        (lambda: dynops.matmul(tensor(2), tensor((2, 2)), out=np.ones(2, "f")), "out is a ndarray"),
        (lambda: dynops.stft(tensor((1, 20)), 8, lengths=[21]), "lengths"),
        (lambda: dynops.stft(tensor((1, 20)), 8, lengths=tensor(1).int() + 40), "lengths"),
        (lambda: dynops.istft(tensor((5, 4), "complex64"), 8, window=0 * tensor(8)), "window"),
    ],
)
@pytest.mark.usefixtures("tensors_are_on_gpu")
def test_refusals_come_before_any_kernel(call, words, launches):
    with pytest.raises(ValueError, match=words):
        call()
    assert not launches


def test_a_result_beyond_the_gpus_memory():
    with pytest.raises(MemoryError, match="the GPU has only"):
        on_gpu("matmul", Spec((1 << 20, 1), "float32"), Spec((1, 1 << 20), "float32"))


@needs_gpu
def test_host_and_gpu_tensors_do_not_mix():
    a = tensor((2, 2))
    for pair in ((a, a.cpu()), (a.cpu(), a)):
        with pytest.raises(ValueError, match="is on device cpu, but this call runs on cuda:0"):
            dynops.matmul(*pair)
    with pytest.raises(ValueError, match="cuda:0"):
        dynops.plan("logdet", a, device="cpu").run(a)


def test_a_table_leaves_the_gpu_with_the_budget():
    dynops.set_table_budget(0)
    gc.collect()
    before = len(GPU._tables)
    dynops.set_table_budget(None)
    on_gpu("stft", Spec(99, "float32"), "hann", n_fft=48)
    gc.collect()
    assert len(GPU._tables) > before
    dynops.set_table_budget(0)
    assert len(GPU._tables) == before


@pytest.mark.parametrize("as_given", [np.array, lambda x: torch.tensor(x, device=GPU.device)])
def test_lengths_while_a_graph_is_captured(as_given, monkeypatch):
    x, lengths = tensor((2, 40)), as_given([40, 17])
    plan = on_gpu("stft", x, "hann", lengths, n_fft=8)
    expected = plan.run(x, None, lengths)
    monkeypatch.setattr(GPU, "is_capturing", lambda: True)
    for name in ("send", "fetch"):
        monkeypatch.setattr(GPU, name, None)
    assert torch.equal(plan.run(x, None, lengths), expected)
    if torch.is_tensor(lengths):  # unseen, so a wrong one must be harmless
        lengths[1] = 1 << 40
        found = plan.run(x, None, lengths)
        assert torch.equal(found[0], expected[0])
        assert not found[1].any()
    with pytest.raises(ValueError, match="once before the capture"):
        on_gpu("stft", x, "blackman", n_fft=22)


def test_a_stream_keeps_the_gpu_and_the_host_in_order():
    a, square = tensor((5, 5)), tensor((5, 5), seed=1)
    on_host = random((5, 5))
    product, logs = on_gpu("matmul", a, a), on_gpu("slogdet", a)
    with dynops.Stream() as first, dynops.Stream() as second:
        start = first.record()
        made = product.launch(a, a, out=square, stream=first)
        host = dynops.plan("slogdet", on_host).launch(on_host, stream=first)
        second.wait(made)
        last = logs.launch(square, stream=second)
        assert torch.equal(last.result()[1], logs.run(product.run(a, a))[1])
        assert made.query()
        assert host.result()[1] == dynops.slogdet(on_host).logabsdet
        assert 0 < made.elapsed_time(last) <= start.elapsed_time(last) + 1
    assert first.query()


def test_a_failure_on_a_stream_is_raised_when_it_is_synchronised():
    x, stream = tensor((1, 20)), dynops.Stream()
    plan = on_gpu("stft", x, None, Spec(1, "int64"), n_fft=8)
    plan.launch(x, None, np.array([99]), stream=stream)
    with pytest.raises(ValueError, match="lengths"):
        stream.synchronize()


def test_offsets_beyond_32_bits():
    """The pages between the rows are never touched, so the host does not need them."""
    apart, values = (1 << 31) + 8, tensor((2, 2, 4), "float16")
    vast = GPU.empty(2 * apart + 64).view(torch.float16).as_strided((2, 2, 4), (apart, 8, 1))
    vast.copy_(values)
    calls = [
        ("slogdet", lambda x: [x[:, :, :2]], {}),
        ("slogdet", lambda x: [x[:, :, :2].transpose(0, 1)], {}),
        ("logdet_gradient", lambda x: [x[:, :, :2].transpose(0, 1), tensor(2)], {}),
        ("matmul", lambda x: [x[:, 0], x[:, 1].mT], {}),
        ("matmul", lambda x: [x[:, 0].mT, x[:, 1]], {}),
        ("matmul", lambda x: [x, x.mT], {}),
        ("stft", lambda x: [x[:, 0]], {"n_fft": 4}),
        ("stft", lambda x: [x[:, 0].mT], {"n_fft": 2}),
        ("convert_layout", lambda x: [x[None]], {"source": "NCHW", "target": "NHWC"}),
    ]
    for name, operands, attributes in calls:
        found, expected = (
            on_gpu(OPERATORS[name], *inputs, **attributes).run(*inputs)
            for inputs in map(operands, (vast, values))
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_triton_is_imported_by_a_call_on_a_gpu_alone():
    python("""
        import sys, numpy, torch, dynops, dynops.cli.main
        dynops.slogdet(numpy.eye(2)), dynops.stft(torch.ones(99), 8)
        dynops.load("examples/swiglu")(*numpy.ones((2, 3), "float32"))
        assert not [name for name in sys.modules if name.startswith("triton")]
    """)


@needs_interpreter
@pytest.mark.parametrize(
    ("first", "words"),
    [("pass", "PyTorch sees no GPU"), ("sys.modules['triton'] = None", "install dynops[cuda]")],
)
def test_what_is_missing_is_named(first, words):
    source = f"import sys, dynops; {first}; dynops.plan('logdet', [[1.0]], device='cuda')"
    assert words in python(source, check=False, TRITON_INTERPRET=0).stderr
