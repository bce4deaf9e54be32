"""Sample calls that reach each of the inverse STFT's paths, and calls that it must refuse."""

from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec


def _case(
    shape: tuple[int, ...], window: Any = None, dtype: str = "complex64", **attributes: Any
) -> Case:
    return Case((Spec(shape, dtype), window), attributes)


CASES = (
    _case((3, 201, 70), "hann", n_fft=400, hop_length=160),
    _case((1025, 40), "hamming", n_fft=2048, length=25_000),
    _case((40, 8, 3), Spec(15, "float64"), n_fft=15, hop_length=2, normalized=True),
    _case((2, 20, 99), "hamming", "complex128", n_fft=20, center=False, return_complex=True),
    _case((74, 30), n_fft=74, win_length=50, length=99),
    _case((2, 21, 30), Spec(19, "complex64"), n_fft=21, win_length=19, return_complex=True),
    _case((2, 20, 30), Spec(20, "complex128"), "complex128", n_fft=20, length=200),
)

WORKLOADS = (_case((16, 201, 1001), "hann", n_fft=400, hop_length=160),)

REFUSALS = (
    Refusal(_case((3, 4, 2), dtype="float32", n_fft=4), InvalidTypeError, "last axis of 2"),
    Refusal(_case((9, 3), n_fft=4), InvalidValueError, "swapaxes"),
    Refusal(_case((3, 0), n_fft=4), InvalidValueError, "needs a frame"),
    Refusal(_case((3, 4), n_fft=4, return_complex=True), InvalidValueError, "all 4 bins"),
    Refusal(_case((3, 4), n_fft=4, hop_length=5), InvalidValueError, "leaves gaps"),
    Refusal(_case((3, 4), "hann", n_fft=4, center=False), InvalidValueError, "sample 0 gets no"),
    Refusal(_case((3, 4), "hann", n_fft=4, hop_length=4), InvalidValueError, "overlap too little"),
)
