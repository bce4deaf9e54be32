import logging
import re
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynops
from dynops import Spec
from tests.support import assert_same_bits, random

X, WINDOW = random((4, 20_000)), random(400)
SETTINGS = {"n_fft": 400, "hop_length": 160}


@pytest.fixture(scope="module")
def plan():
    return dynops.plan("stft", Spec(X.shape, "float32"), WINDOW, **SETTINGS, threads=2)


@pytest.fixture(scope="module")
def expected():
    return dynops.stft(X, window=WINDOW, **SETTINGS)


def test_out_may_have_the_planned_layout_or_c_order(plan, expected):
    (spec,) = plan.outputs
    assert (spec.shape, spec.dtype, spec.strides) == ((4, 201, 126), "complex64", expected.strides)
    for out in (spec.empty(), np.empty(spec.shape, spec.dtype)):
        assert plan.run(X, WINDOW, out=out, workspace=bytearray(plan.workspace_size)) is out
        assert_same_bits(out, expected)


def test_a_planned_out_fixes_the_layout(expected):
    spec = Spec(expected.shape, "complex64", (8, 32, 32 * 201))
    plan = dynops.plan("stft", X, WINDOW, **SETTINGS, out=spec)
    assert plan.outputs == (spec,)
    assert plan.run(X, WINDOW).strides == spec.strides
    assert_same_bits(plan.run(X, WINDOW), expected)
    with pytest.raises(ValueError, match="the plan was made for"):
        plan.run(X, WINDOW, out=expected.copy())


@pytest.mark.parametrize(
    ("out", "kind", "words"),
    [
        (Spec((4, 201, 125), "complex64"), ValueError, r"result has \(4, 201, 126\)"),
        (Spec((4, 201, 126), "complex128"), TypeError, "result is complex64"),
        (Spec((4, 201, 126), ">c16"), TypeError, "result is complex64"),
        ([0j] * 3, TypeError, "cannot be written in place"),
    ],
)
def test_a_wrong_out_fails_in_phase_one(out, kind, words):
    with pytest.raises(kind, match=words):
        dynops.plan("stft", X, WINDOW, **SETTINGS, out=out)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: {"x": X[:3]}, r"x is Spec\(\(3, 20000\)"),
        (lambda a: {"x": X.astype("float64")}, "x is Spec.*float64"),
        (lambda a: {"x": X.astype(">f4")}, "x is Spec.*>f4"),
        (lambda a: {"x": np.asfortranarray(X)}, "x is Spec.*strides"),
        (lambda a: {"window": None}, "the plan needs window"),
        (lambda a: {"window": "hann"}, "window is 'hann', but the plan was made for Spec"),
        (lambda a: {"out": a["out"][::-1]}, "out is Spec"),
        (lambda a: {"out": read_only(a["out"][...])}, "out is read-only"),
        (lambda a: {"x": a["out"].base[: X.nbytes].view("f4").reshape(X.shape)}, "out overlaps x"),
        (lambda a: {"window": a["out"].base[-1600:].view("f4")}, "out overlaps window"),
        (lambda a: {"workspace": a["workspace"][1:]}, "plan.workspace_size is"),
        (lambda a: {"workspace": a["workspace"][::-1]}, "contiguous"),
        (lambda a: {"workspace": read_only(a["workspace"][...])}, "workspace is read-only"),
        (lambda a: {"workspace": a["out"].base}, "workspace overlaps out"),
        (lambda a: {"window": a["workspace"][:1600].view("f4")}, "workspace overlaps window"),
    ],
)
def test_run_refuses_before_it_writes(plan, change, words):
    (spec,), workspace = plan.outputs, np.full(plan.workspace_size, 7, "uint8")
    out = np.ndarray(spec.shape, spec.dtype, np.empty(spec.nbytes, "uint8"), 0, spec.strides)
    plan.run(X, WINDOW, out=out, workspace=workspace.copy())  # so that the call's form is known
    out[...] = 7
    given = {"x": X, "window": WINDOW, "out": out, "workspace": workspace}
    given |= change(given)
    with pytest.raises(dynops.Error, match=words):
        plan.run(given.pop("x"), given.pop("window"), **given)
    assert (out == 7).all()
    assert (workspace == 7).all()


def test_views_that_interleave_do_not_overlap():
    table = np.zeros((8, 3), "float32")
    x, out = table[:, 0], table[:5, None, 1:]
    x[:] = np.arange(8)
    expected = dynops.stft(x, 8, center=False, return_complex=False)
    assert_same_bits(dynops.stft(x, 8, center=False, return_complex=False, out=out), expected)


def test_a_named_window_is_part_of_the_plan():
    plan = dynops.plan("stft", X, "hann", **SETTINGS)
    assert_same_bits(plan.run(X), plan.run(X, "hann"))
    for other in ("hamming", WINDOW):
        with pytest.raises(ValueError, match="made for window='hann'"):
            plan.run(X, other)


def test_run_allocates_no_buffer(plan):
    out, workspace = plan.outputs[0].empty(), np.empty(plan.workspace_size, "uint8")
    plan.run(X, WINDOW, out=out, workspace=workspace)
    tracemalloc.start()
    plan.run(X, WINDOW, out=out, workspace=workspace)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4096 < plan.workspace_size


def test_a_plan_is_immutable_and_holds_no_operands():
    x, window = X.copy(), WINDOW.copy()
    plan = dynops.plan("stft", x, window, **SETTINGS)
    references = [weakref.ref(array) for array in (x, window, plan.run(x, window))]
    del x, window
    assert [reference() for reference in references] == [None] * 3
    with pytest.raises(AttributeError):
        plan.workspace_size = 0


def test_four_threads_share_one_plan(plan):
    signals = [random(X.shape, seed=seed) for seed in range(4)]
    answers = [plan.run(x, WINDOW) for x in signals]

    def repeat(x, answer):
        workspace = np.empty(plan.workspace_size, "uint8")
        for _ in range(50):
            assert_same_bits(plan.run(x, WINDOW, workspace=workspace), answer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(repeat, signals, answers))


@pytest.mark.parametrize("shape", [(0, 1000), (3, 0, 1000), (0, 0)])
def test_an_empty_batch_needs_no_workspace(shape):
    plan = dynops.plan("stft", Spec(shape, "float32"), n_fft=64)
    result = plan.run(np.empty(shape, "float32"), workspace=np.empty(0, "uint8"))
    assert (plan.workspace_size, result.shape) == (0, (*shape[:-1], 33, 1 + shape[-1] // 16))


def test_explain(plan):
    text = plan.explain()
    for pattern in [
        r"stft\(x=Spec\(\(4, 20000\), 'float32'\).*n_fft=400",
        r"strategy: fft, \w+, because .+",
        r"1\. window: 1 tile",
        r"2\. transform: \d+ tiles of \d+ frames, on 2 threads",
        rf"workspace: {plan.workspace_size} bytes",
        r"window +1\.6 KiB +shared",
        r"staging .* per thread",
        r"points .* per thread",
    ]:
        assert re.search(pattern, text), text


def test_debug_logging(caplog):
    with caplog.at_level(logging.DEBUG, "dynops.plan"):
        dynops.plan("stft", X, **SETTINGS).run(X)
    planned, ran = caplog.messages
    assert re.search(r"\(4, 20000\).*hop_length=160.*strategy fft", planned)
    assert re.fullmatch(r"ran stft in [\d.]+ ms", ran)


def test_a_request_beyond_memory_is_refused_with_its_size():
    with pytest.raises(dynops.Error, match="too large to address"):
        dynops.plan("stft", Spec((2**40, 2**40), "float32"), n_fft=4)
    with pytest.raises(MemoryError, match="PiB"):
        dynops.stft(np.broadcast_to(np.float32(0), 2**50), 4)
