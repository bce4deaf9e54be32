"""Sample calls that reach each of the STFT's paths, and calls that it must refuse."""

from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec


def _case(x: Spec | None, window: Spec | str | None = None, **attributes: Any) -> Case:
    return Case((x, window), attributes)


def _f32(*shape: int) -> Spec:
    return Spec(shape, "float32")


CASES = (
    _case(_f32(3, 16000), _f32(400), n_fft=400, hop_length=160, return_complex=False),
    _case(_f32(2, 3, 4000), "hann", n_fft=512, hop_length=128, normalized=True),
    _case(_f32(9000), Spec(1024, "float64"), n_fft=1024, pad_mode="constant"),
    _case(_f32(30000), "hamming", n_fft=2048, win_length=1201, pad_mode="circular"),
    _case(_f32(2, 30000), "hann", n_fft=4096, pad_mode="replicate"),
    _case(_f32(5, 999), n_fft=256, win_length=99, center=False, align_to_window=True),
    _case(_f32(2, 3000), "hann", n_fft=441, hop_length=500, onesided=False),
    _case(_f32(2, 3000), "hann", n_fft=401),  # a prime
    _case(_f32(2, 3000), "hann", n_fft=167, onesided=False),  # one whose convolution is padded
    _case(_f32(2, 3000), "hann", n_fft=301, strategy="dft"),
    _case(Spec(3000, "complex128"), Spec(150, "complex64"), n_fft=150, strategy="dft"),
    _case(_f32(150_000), "hann", n_fft=65536),  # far beyond L1
    _case(_f32(50_000), "hann", n_fft=2 * 10007),  # twice a prime
    _case(Spec((2, 4000), "float16"), "hann", n_fft=400),
    _case(Spec((2, 4000), "float64"), Spec(400, "float64"), n_fft=400),
    _case(Spec((2, 4000), "complex64"), _f32(512), n_fft=512),
    _case(Spec((2, 4000), "complex128"), Spec(200, "complex128"), n_fft=200),
)

WORKLOADS = (Case((Spec((16, 160_000), "float32"), "hann"), {"n_fft": 400, "hop_length": 160}),)


def with_n_fft(n_fft: int) -> Case:
    return Case((Spec(4 * n_fft, "float32"),), {"n_fft": n_fft})


REFUSALS = (
    Refusal(_case(None, n_fft=4), MissingArgumentError, "x is required"),
    Refusal(_case(_f32(8)), MissingArgumentError, "n_fft is required"),
    Refusal(_case(Spec(8, "int16"), n_fft=4), InvalidTypeError, "x has dtype int16"),
    Refusal(_case(_f32(8), Spec(4, "bool"), n_fft=4), InvalidTypeError, "window has dtype bool"),
    Refusal(_case(_f32(), n_fft=4), InvalidValueError, "at least 1-D"),
    Refusal(_case(_f32(8), _f32(1, 4), n_fft=4), InvalidValueError, "must be 1-D"),
    Refusal(_case(_f32(8), n_fft=4.0), InvalidTypeError, "must be an integer"),
    Refusal(_case(_f32(8), n_fft=0), InvalidValueError, "n_fft=0 must be at least 1"),
    Refusal(_case(_f32(8), n_fft=2**40), InvalidValueError, "at most 16777216"),
    Refusal(_case(_f32(8), n_fft=4, hop_length=0), InvalidValueError, "pass None"),
    Refusal(_case(_f32(8), n_fft=4, win_length=0), InvalidValueError, "pass None"),
    Refusal(_case(_f32(8), n_fft=4, win_length=5), InvalidValueError, "at most n_fft=4"),
    Refusal(_case(_f32(8), _f32(3), n_fft=4), InvalidValueError, "Pass win_length=3"),
    Refusal(_case(_f32(8), "han", n_fft=4), InvalidValueError, "'hann'"),
    Refusal(_case(_f32(8), n_fft=4, pad_mode="edge"), InvalidValueError, "'replicate'"),
    Refusal(_case(_f32(8), n_fft=4, center="no"), InvalidTypeError, "True or False"),
    Refusal(_case(_f32(8), n_fft=4, align_to_window=True), InvalidValueError, "center=False"),
    Refusal(_case(_f32(2), n_fft=4), InvalidValueError, "at least 3"),
    Refusal(_case(_f32(2), n_fft=6, pad_mode="circular"), InvalidValueError, "at least 3"),
    Refusal(_case(_f32(0), n_fft=4, pad_mode="replicate"), InvalidValueError, "at least 1"),
    Refusal(_case(_f32(16000, 2), n_fft=400, center=False), InvalidValueError, "pass x.T"),
    Refusal(_case(Spec(8, "complex64"), n_fft=4, onesided=True), InvalidValueError, "onesided"),
)
