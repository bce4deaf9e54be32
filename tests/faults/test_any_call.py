"""Random calls of every operator, with random strides and all memory against guard pages.

`tests/compiler/test_targets.py` runs this in the bounds-checked build too.
"""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import dynops
from dynops import Spec
from dynops.core.spec import spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.ops.audio.framing.settings import PAD_MODES
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.support import THOROUGH, assert_same_bits, four_ulp, guarded, random

FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
LAYOUTS = ["NCHW", "NHWC", "NC1HWC0"]
# Errors of a few ulp are for the accuracy tests. A sum of three terms can cancel to far less.
GROSS_ERROR = 200


def one_of(*quick, more=()):
    """Each dtype and radix must be compiled, so a quick run keeps to those of the sample cases."""
    return st.sampled_from([*quick, *more] if THOROUGH else quick)


def maybe(strategy):
    return st.none() | strategy


BATCHES = st.lists(st.sampled_from([1, 2, 3, 17, 0]), max_size=2).map(tuple)
N_FFTS = one_of(20, 74, 400, 512, 2048, more=[*range(1, 70), 111, 148, 401, 441, 1009, 1202, 4096])
SIGNAL_DTYPES = one_of("float32", more=FLOATS)


def framing(draw, n_fft, dtypes):
    win_length = draw(st.just(n_fft) | st.integers(1, n_fft))
    attributes = {
        "n_fft": n_fft,
        "hop_length": draw(st.integers(max(1, n_fft // 20), n_fft + 9)),
        "win_length": win_length,
        "center": draw(st.booleans()),
        "normalized": draw(st.booleans()),
    }
    return draw(st.just("hamming") | dtypes.map(lambda d: random(win_length, d, 1))), attributes


@st.composite
def transforms(draw, dtypes, **more):
    n_fft, batch = draw(N_FFTS), draw(BATCHES)
    window, attributes = framing(draw, n_fft, dtypes)
    x = random((*batch, n_fft + draw(st.integers(1, 3 * n_fft + 99))), draw(dtypes))
    lengths = np.random.default_rng(0).integers(n_fft + 1, x.shape[-1] + 1, batch)
    attributes["pad_mode"] = draw(st.sampled_from(PAD_MODES))
    attributes |= draw(st.fixed_dictionaries(more))
    return [x, window, np.asarray(lengths) if draw(st.booleans()) else None], attributes


@st.composite
def kaldi_signals(draw):
    x = 999 * random((*draw(BATCHES), draw(st.integers(9, 2000))), draw(SIGNAL_DTYPES))
    lengths = np.random.default_rng(0).integers(0, x.shape[-1] + 1, x.shape[:-1])
    flags = dict.fromkeys(("snip_edges", "use_energy", "raw_energy", "htk_compat"), st.booleans())
    attributes = draw(st.fixed_dictionaries(flags | {"frame_shift": st.integers(1, 40)}))
    inputs = [x, np.asarray(lengths) if draw(st.booleans()) else None]
    return inputs, attributes | {"sample_rate": 16_000}


@st.composite
def inverses(draw):
    n_fft, is_complex = draw(N_FFTS), draw(one_of(False, more=[True]))
    window, attributes = framing(draw, n_fft, SIGNAL_DTYPES)
    attributes["hop_length"] = min(attributes["hop_length"], attributes["win_length"])
    shape = (*draw(BATCHES), n_fft if is_complex else n_fft // 2 + 1, draw(st.integers(1, 40)))
    attributes |= {"length": draw(maybe(st.integers(1, 9 * n_fft))), "return_complex": is_complex}
    window = window if isinstance(window, str) else abs(window) + window.dtype.type(1)
    return [random(shape, draw(one_of("complex64", more=COMPLEXES))), window], attributes


@st.composite
def lines(draw, dtypes):
    n, batch = draw(one_of(32, 37, 1024, 3600, more=[*range(1, 70), 2018, 3375])), draw(BATCHES)
    axis, length = draw(st.integers(0, len(batch))), draw(st.just(n) | st.integers(0, n + 9))
    x = random((*batch[:axis], length, *batch[axis:]), draw(dtypes))
    return [x], {"n": n, "axis": axis, "norm": draw(st.sampled_from([None, "ortho", "forward"]))}


@st.composite
def convolutions(draw):
    batch, taps = draw(BATCHES), draw(st.integers(1, 64) | one_of(300, more=[99, 2100]))
    x = random((*batch, draw(st.integers(1, 5000))), draw(ANY_SIGNAL))
    kernel = random((*batch[draw(st.integers(0, 2)) :], taps), draw(ANY_SIGNAL), 1)
    return [x, kernel], {"mode": draw(st.sampled_from(["full", "same", "valid"]))}


@st.composite
def rate_changes(draw):
    usual = st.sampled_from([(3, 1), (1, 2), (16_000, 15_731), (5, 5)])
    rates = draw(usual | st.tuples(st.integers(1, 40), st.integers(1, 40)) if THOROUGH else usual)
    x = random((*draw(BATCHES)[:1], draw(st.integers(0, 7000))), draw(ANY_SIGNAL))
    return [x], dict(zip(("sample_rate", "new_rate"), rates, strict=True))


@st.composite
def matrices(draw):
    n = draw(st.integers(0, 20) | st.integers(20, 70) | st.integers(150, 200))
    dtype = draw(one_of("float32", "float64", more=[*FLOATS, *COMPLEXES, "int16"]))
    dominant = random((*draw(BATCHES)[: 1 + (n < 40)], n, n), dtype) + 20 * n * np.eye(n)
    return [dominant.astype(dtype)], {}


@st.composite
def systems(draw, *flags, has_columns=False):
    """Positive definite, with a determinant near 1."""
    (a,), _ = draw(matrices())
    n, dtype = a.shape[-1], np.result_type(a, "float32")
    a = ((a + a.swapaxes(-1, -2).conj()).astype(dtype) / max(40 * n, 1)).astype(dtype)
    columns = draw(st.just(()) | st.tuples(st.integers(0, 9) | st.integers(9, 99)))
    batch = a.shape[:-2][draw(st.integers(0, 2)) :] * len(columns)
    inputs = [a, random((*batch, n, *columns), dtype, 1)] if has_columns else [a]
    return inputs, {flag: draw(st.booleans()) for flag in flags}


@st.composite
def products(draw):
    sides = st.integers(0, 9) | st.integers(9, 70) | st.integers(200, 700)
    (m, n, k), batch = (draw(sides) for _ in range(3)), draw(BATCHES)
    dtype, batch = draw(one_of("float32", "float16", more=FLOATS)), batch[: 2 * (m * n * k < 1e6)]
    a = abs(random((*batch, m, k), dtype)) / 100  # float16 must hold the sums
    b = random((*batch[draw(st.integers(0, 2)) :], k, n), draw(one_of(dtype, more=FLOATS)), 1)
    inputs = [a.astype(dtype), abs(b)]
    if draw(st.integers(0, 5)) == 0:
        return [inputs[0].astype("float32") * np.complex64(1 + 2j), inputs[1]], {}
    if draw(st.booleans()):
        inputs.append(np.asarray(abs(random((m, n)[draw(st.integers(0, 2)) :], dtype, 2))))
    return inputs, {"out_dtype": draw(one_of(None, more=FLOATS[:3]))}


@st.composite
def images(draw):
    source, target = draw(st.sampled_from(LAYOUTS)), draw(st.sampled_from(LAYOUTS))
    n, c, h, w = (draw(st.integers(0, most)) for most in (2, 70, 9, 35))
    c0 = draw(st.sampled_from([1, 3, 8, 16]))
    shape = [(n, c, h, w), (n, h, w, c), (n, -(-c // c0), h, w, c0)][LAYOUTS.index(source)]
    x = random(shape, draw(one_of("float32", "float16", more=["int8", "float64", *COMPLEXES])))
    return [x], {"source": source, "target": target, "c0": c0, "channels": c}


@st.composite
def small_matrices(draw, name, **more):
    """Each size of matrix must be compiled, so a quick run varies only a sample case's batch."""
    case = draw(st.sampled_from(find_operator(name).samples.cases))
    (a, *others), batch = case.inputs, draw(BATCHES)
    (m, n), dtype, attributes = a.shape[-2:], a.dtype, case.attributes
    if THOROUGH:
        n, dtype = draw(st.sampled_from([1, 2, 5, 12])), draw(st.sampled_from("fdFD"))
        m = n if a.shape[-2] == m == a.shape[-1] else draw(st.sampled_from([1, 5, 40]))
        attributes = draw(st.fixed_dictionaries(more))
    batch = batch if a.ndim > 2 else ()
    shapes = [(*batch, m, n), *((*batch, m, b.shape[-1]) if b.ndim > 1 else m for b in others)]
    return [random(shape, dtype, seed) for seed, shape in enumerate(shapes)], attributes


ANY_SIGNAL = one_of("float32", "float32", "complex64", more=[*FLOATS, *COMPLEXES])
SIDES = maybe(st.just(False))
CALLS = {
    "stft": transforms(ANY_SIGNAL, onesided=SIDES, return_complex=st.booleans()),
    "spectrogram": transforms(SIGNAL_DTYPES, onesided=SIDES, power=one_of(2, 1, more=[0.7])),
    "log_mel": transforms(
        SIGNAL_DTYPES,
        sample_rate=st.just(16_000),
        n_mels=st.integers(1, 40),
        offset=st.just(2),
        dynamic_range=maybe(st.just(3)),
    ),
    "fbank": kaldi_signals(),
    "mfcc": transforms(
        SIGNAL_DTYPES,
        sample_rate=st.just(16_000),
        n_mels=st.integers(3, 40),
        n_mfcc=st.integers(1, 3),
        offset=st.just(2),
        dynamic_range=maybe(st.just(3)),
    ),
    "istft": inverses(),
    **{name: lines(ANY_SIGNAL) for name in ("fft", "ifft", "irfft")},
    "rfft": lines(one_of("float32", more=[*FLOATS, "int16", "bool"])),
    "convolve": convolutions(),
    "resample": rate_changes(),
    "logdet": matrices(),
    "slogdet": matrices(),
    "det": systems(),
    "inv": systems("check"),
    "solve": systems("check", has_columns=True),
    "cholesky": systems("upper"),
    "solve_triangular": systems("upper", "unitriangular", has_columns=True),
    **{name: small_matrices(name, UPLO=st.sampled_from("LU")) for name in ("eigh", "eigvalsh")},
    "svd": small_matrices("svd", full_matrices=st.booleans()),
    "qr": small_matrices("qr", mode=st.sampled_from(["reduced", "complete", "r"])),
    **{name: small_matrices(name) for name in ("svdvals", "lstsq", "expm")},
    "matmul": products(),
    "convert_layout": images(),
}


def any_place(draw, shape, dtype):
    """Axes in any order, some reversed, stepped or padded, with one end against a guard page."""
    strides, step = [0] * len(shape), np.dtype(dtype).itemsize
    axes = [*range(len(shape))][::-1]
    for axis in draw(st.just(axes) | st.permutations(axes)):
        strides[axis] = step * draw(st.sampled_from([1, 1, 1, 1, -1, 2]))
        step = abs(strides[axis]) * (max(shape[axis], 1) + draw(st.sampled_from([0, 0, 1])))
    return guarded(Spec(shape, dtype, strides), at_end=draw(st.booleans()))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same_between_guards(draw, operator, inputs, attributes, plain):
    for index, x in enumerate(inputs):
        if isinstance(x, np.ndarray):
            inputs[index] = any_place(draw, x.shape, x.dtype)
            inputs[index][...] = x
    out = tuple(any_place(draw, result.shape, result.dtype) for result in plain)
    plan = dynops.plan(operator, *inputs, **attributes, out=out, threads=draw(st.integers(1, 5)))
    workspace = guarded(Spec(plan.workspace_size, "uint8"), at_end=draw(st.booleans()))
    workspace[...] = 0xFF
    plan.run(*inputs, out=out, workspace=workspace)
    for pair in zip(out, plain, strict=True):
        assert_same_bits(*pair)


@pytest.mark.filterwarnings("ignore:(log_mel|mfcc). .* empty")
@pytest.mark.parametrize("name", BUILT_IN)
@settings(max_examples=1500 if THOROUGH else 60)
@given(data=st.data())
def test_any_call(name, data):
    operator, (inputs, attributes) = find_operator(name), data.draw(CALLS[name])
    try:
        plain = as_tuple(dynops.plan(name, *inputs, **attributes, threads=1).run(*inputs))
    except dynops.Error as error:
        if "gets no weight" not in str(error):
            raise
        reject()

    prototype = operator.prototype
    specs = [spec_of(x) if isinstance(x, np.ndarray) else x for x in inputs]
    call = prototype.check(prototype.bind(specs, attributes))
    named = zip((operand.name for operand in prototype.inputs), inputs, strict=False)
    arrays = {n: x for n, x in named if n in call.inputs}
    exacts, measure = exact_results(operator, call, arrays), operator.own_measure
    for result, exact in zip(plain, exacts, strict=True):
        rounding = four_ulp(result.dtype) * (1 if result.itemsize < 4 else GROSS_ERROR)
        assert result.shape == exact.shape
        if result.size and measure:
            assert measure(call, arrays, plain, exacts) <= four_ulp(plain[0].dtype) * GROSS_ERROR
        elif result.size:
            assert operator.measure(result, exact) <= rounding

    assert_same_between_guards(data.draw, name, inputs, attributes, plain)


@dynops.vectorize(signature="(t,n),(n),(2)->(t),(n),(n,n)", dynamic="t", summed=2, check=False)
def unchecked(xs, table, places):
    """It reads and writes at any index, in a loop that may not end, and none of that raises."""

    def step(total, x):
        total = total.copy()
        total[places[1]] += dynops.while_loop(lambda y: y > 1, np.sqrt, x[places[0]], max_steps=4)
        return total, total @ table

    total, ys = dynops.scan(step, table, xs)
    return ys, total, xs.T @ xs


@settings(max_examples=1500 if THOROUGH else 40)
@given(data=st.data(), batch=BATCHES, steps=st.integers(0, 9) | st.integers(9, 300))
def test_any_call_of_a_vectorized_function(data, batch, steps):
    shared = data.draw(st.sampled_from([batch, batch[1:], ()]) if THOROUGH else st.just(batch))
    indices = [0, 1, 2, -1, -3, 3, -4, 2**31, -(2**31), 2**63 - 1, -(2**63)]
    places = np.random.default_rng(steps).choice(np.array(indices), (*batch, 2))
    inputs = [random((*batch, steps, 3)), random((*shared, 3), seed=1), places]
    plain = [*map(np.asarray, unchecked(*inputs))]
    assert_same_between_guards(data.draw, unchecked, inputs, {}, plain)


@pytest.mark.parametrize("name", ["stft", "log_mel", "fbank"])
@settings(max_examples=500 if THOROUGH else 20)
@given(st.lists(st.tuples(st.integers(201, 3000), st.booleans()), min_size=1, max_size=5))
def test_clips_against_guard_pages(name, clips):
    function, setting = getattr(dynops, name), 400 if name == "stft" else 16_000
    signals = [guarded(Spec(length, "float32"), at_end) for length, at_end in clips]
    for seed, x in enumerate(signals):
        x[...] = random(x.shape, seed=seed)
    for result, x in zip(function(dynops.Clips(signals), setting), signals, strict=True):
        assert_same_bits(result, function(x, setting))
