"""Every operator in every strategy and dtype, under all the checks of `dynops verify`.

The slow tests run each strategy in float32 and the first in one more dtype, each on one of the
architectures in turn. THOROUGH=1 runs them all.
"""

import itertools
import re

import numpy as np
import pytest

from dynops import Spec
from dynops.core.dtypes import as_dtype, compute_dtype
from dynops.core.operator import Case
from dynops.kit.verify.calls import checked, is_accepted, random_inputs, same_bits
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.cuda.building import tile
from dynops.runtime.cuda.launch import GridLaunch
from dynops.runtime.tuned import default_choices
from tests.cuda.emulator import gpu as emulator
from tests.cuda.support import BACKENDS, HAS_GPU, IS_EMULATED, OPERATORS, needs_emulator
from tests.support import ROOT, THOROUGH

MELS = {"sample_rate": 8000, "n_mels": 10}
# The shortest frame whose transform, in any dtype, does not fit in a program's registers.
LONG_FRAME = 17280


def signals(n_fft, window="hamming", **attributes):
    clips, length, hop = (2, 150, 7) if n_fft < 100 else (1, n_fft + 9, 9)
    options = {"n_fft": n_fft, "hop_length": hop, "center": n_fft < 100, **attributes}
    return lambda dtype: Case((Spec((clips, length), dtype), window), options)


def kaldi(frame_length, **attributes):
    options = {**MELS, "frame_length": frame_length, "frame_shift": 10, **attributes}
    return lambda dtype: Case((Spec((2, 8 * frame_length + 170), dtype),), options)


def spectra(n_fft):
    options = {"n_fft": n_fft, "hop_length": n_fft // 3}
    shape = 2, n_fft // 2 + 1, 9 if n_fft < 100 else 2
    return lambda dtype: Case((Spec(shape, dtype), "hamming"), options)


def lines(n, **attributes):
    return lambda dtype: Case((Spec((3, n - 3) if n < 100 else n, dtype),), {"n": n, **attributes})


def convolutions(taps):
    return lambda dtype: Case((Spec((2, 700), dtype), Spec((2, taps), dtype)), {"mode": "same"})


def rates(sample_rate, new_rate, **attributes):
    options = {"sample_rate": sample_rate, "new_rate": new_rate, **attributes}
    return lambda dtype: Case((Spec((2, 700), dtype),), options)


def matrices(n, **attributes):
    return lambda dtype: Case((Spec((5 if n < 10 else 2, n, n), dtype),), attributes)


def systems(n, **attributes):
    return lambda dtype: Case((Spec((2, n, n), dtype), Spec((n, 3), dtype)), attributes)


def scaled_matrices(n):
    return lambda dtype: Case((Spec((2, n, n), dtype), Spec(2, np.result_type(real(dtype), "f"))))


def real(dtype):
    return dtype if dtype.kind == "c" else compute_dtype(dtype) if is_inexact(dtype) else "float64"


def is_inexact(dtype):
    return dtype.kind not in "biu"


def products(m, k, n):
    return lambda dtype: Case((Spec((2, m, k), dtype), Spec((k, n), dtype)))


def images(source, target):
    return lambda dtype: Case((Spec((2, 19, 5, 7), dtype),), {"source": source, "target": target})


def backward(name, make):
    """The gradient of the calls that `make` gives, whose results have as many rows as filters."""

    def with_grad(dtype):
        case, operator = make(dtype), OPERATORS[name]
        absent = [None] * (len(operator.prototype.inputs) - len(case.inputs))
        result = checked(operator, case)[1][0]
        return Case((*case.inputs, *absent, Spec(result.shape, result.dtype)), case.attributes)

    return with_grad


OWN_FILTERS = {"sample_rate": 8000, "n_fft": 32, "hop_length": 7}
# For each operator: a strategy, and what makes a case that reaches it in any dtype.
CALLS = {
    "stft": [
        ("fused", signals(32)),
        ("fused", signals(37)),  # by Bluestein's method
        ("passes", signals(LONG_FRAME)),
        ("dft", signals(34, strategy="dft")),
    ],
    "istft": [("fused", spectra(32)), ("passes", spectra(LONG_FRAME))],
    "stft_adjoint": [("fused", spectra(32)), ("passes", spectra(LONG_FRAME))],
    "spectrogram": [("fused", signals(32)), ("passes", signals(LONG_FRAME))],
    "log_mel": [
        ("fused", signals(32, **MELS, dynamic_range=3, preemphasis=0.5)),
        (
            "fused",
            lambda dtype: Case(
                (Spec(150, dtype), Spec(32, "float32"), None, Spec((5, 17), "float32")),
                {**OWN_FILTERS, "preset": "torchaudio", "normalized": True},
                {"filters": (0, 1)},
            ),
        ),
        ("passes", signals(LONG_FRAME, **MELS)),
    ],
    "fbank": [("fused", kaldi(8, norm_vars=True)), ("passes", kaldi(4096))],
    "mfcc": [
        ("fused", kaldi(8, preset="kaldi", n_mfcc=5)),
        ("passes", signals(LONG_FRAME, **MELS, n_mfcc=5)),
    ],
    "spectrogram_gradient": [
        ("fused", backward("spectrogram", signals(37, power=1.0))),
        ("passes", backward("spectrogram", signals(LONG_FRAME))),
    ],
    "log_mel_gradient": [
        ("fused", backward("log_mel", signals(32, **MELS, preemphasis=0.5))),
        ("passes", backward("log_mel", signals(LONG_FRAME, **MELS))),
    ],
    "fbank_gradient": [("fused", backward("fbank", kaldi(4, use_energy=True, snip_edges=False)))],
    "mfcc_gradient": [("fused", backward("mfcc", signals(32, **MELS, n_mfcc=10)))],
    "fft": [("fused", lines(32))],
    "ifft": [("fused", lines(32)), ("fused", lines(37))],
    **{name: [("fused", lines(32)), ("passes", lines(LONG_FRAME))] for name in ("rfft", "irfft")},
    "convolve": [("direct", convolutions(5)), ("overlap-save", convolutions(50))],
    "resample": [("resize", rates(1, 2)), ("interpolate", rates(17, 19))],
    "resample_stretch": [("copy", rates(1, 1, origin=9, first=5, count=800))],
    **{
        name: [("resident", matrices(5)), ("blocked", matrices(70))]
        for name in ("det", "logdet", "slogdet", "inv", "cholesky")
    },
    "logdet_gradient": [("resident", scaled_matrices(5)), ("blocked", scaled_matrices(70))],
    "solve": [("resident", systems(5)), ("blocked", systems(70))],
    "solve_triangular": [
        ("resident", systems(5, upper=False)),
        ("blocked", systems(70, upper=True)),
    ],
    # Odd sides need narrow loads, except where an entry is as wide as a load.
    "matmul": [("wide loads", products(40, 72, 48)), ("loads", products(33, 71, 35))],
    "convert_layout": [("copy", images("NCHW", "NHWC")), ("copy", images("NCHW", "NC1HWC0"))],
}
QUICK = {"stft-0-float32", "slogdet-0-float32", "matmul-0-float16"}
# The features' gradients share their kernels, which compile slowly. Only these run by default.
GRADIENTS = {f"{name}_gradient" for name in ("spectrogram", "log_mel", "fbank", "mfcc")}
USUAL_GRADIENTS = {"log_mel_gradient-0-float32", "fbank_gradient-0-float32"}


def all_calls(is_thorough=THOROUGH):
    """Yield a title, the operator, the strategy, the case and the back end of each test."""
    for place, (name, calls) in enumerate(CALLS.items()):
        operator = OPERATORS[name]
        dtypes = [*map(as_dtype, operator.prototype.inputs[0].dtypes)]
        for (number, (strategy, make)), (turn, dtype) in itertools.product(
            enumerate(calls), enumerate(dtypes)
        ):
            title = f"{name}-{number}-{dtype}"
            if name in GRADIENTS and dtype.kind != "f":  # no kernel takes complex signals
                continue
            if not is_accepted(operator, make(dtype)):  # only Kaldi's presets take int16
                assert (name, dtype) == ("mfcc", "int16")
                continue
            is_dealt = number == 0 and turn == place % len(dtypes)
            is_single = dtype == ("float32" if "float32" in dtypes else "complex64")
            if is_thorough or (name, dtype) in (("matmul", "float16"), ("matmul", "float32")):
                backends = BACKENDS
            elif is_single or is_dealt or name == "matmul" or (HAS_GPU and dtype.char in "fdFD"):
                backends = [BACKENDS[(turn + number + place) % len(BACKENDS)]]
            else:
                continue
            yield from ((title, operator, strategy, make(dtype), own) for own in backends)


def tiling_of(operator, case, backend):
    gpu, choices = backend.gpu.properties, default_choices(operator, "cuda")
    return tile(operator, *checked(operator, case), gpu, choices)[0]


@pytest.mark.parametrize(
    ("operator", "strategy", "case", "backend"),
    [
        pytest.param(
            *call,
            id=f"{title}-sm_{call[-1].gpu.properties.architecture}",
            marks=[pytest.mark.slow] * (title not in QUICK),
        )
        for title, *call in all_calls()
        if THOROUGH or call[0].name not in GRADIENTS or title in USUAL_GRADIENTS
    ],
)
def test_a_call(operator, strategy, case, backend):
    assert strategy in tiling_of(operator, case, backend).strategy
    verifier, inputs = Verifier(operator, backend=backend), random_inputs(operator, case, 0)
    if not (IS_EMULATED or HAS_GPU):  # the interpreter is too slow for the other checks
        assert verifier.inaccuracy(case, inputs) == ""
        return
    assert verifier.check(case) is None
    if IS_EMULATED:
        forwards = verifier.results(case, inputs)
        with emulator.backwards():
            assert same_bits(verifier.results(case, inputs), forwards)


def kernels_in_the_source():
    """Helpers have a bare decorator, and the profiler's peak is no operator."""
    paths = (path for path in (ROOT / "src").rglob("cuda/*.py") if path.name != "peak.py")
    pattern = re.compile(r"^@triton.jit\([^@]*?def (\w+)", re.MULTILINE)
    return {name for path in paths for name in pattern.findall(path.read_text())}


@needs_emulator
@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
def test_no_kernel_is_left_out(backend):
    # `test_decompositions.py` has the others, which share the kernels of vectorized functions.
    assert {*CALLS} == {name for name, own in OPERATORS.items() if not own.runs_as_vectorized}
    launched = {
        step.kernel.__name__
        for _, operator, _, case, own in all_calls(is_thorough=True)
        for step in tiling_of(operator, case, own).steps
        if own is backend and isinstance(step, GridLaunch)
    }
    needs_copy_engine = set() if backend.gpu.properties.has_copy_engine else {"matmul_described"}
    assert launched == kernels_in_the_source() - needs_copy_engine
