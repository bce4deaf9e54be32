"""The discrete Fourier transform and its inverse, for complex signals and for real ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, Array, complex_dtype, compute_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import Spec
from dynops.ops.fourier.fft.settings import NORMS, resolve
from dynops.ops.fourier.radices import MAX_LENGTH
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

REAL = Operand(
    (*REALS, *INTEGERS, "bool"),
    min_rank=1,
    may_be_out=True,
    dtype_hint="For complex signals, use fft.",
    known_as=("a", "input"),
)
ANY = replace(REAL, dtypes=REAL.dtypes + COMPLEXES, dtype_hint="")
Length = Annotated[int | None, Attribute(minimum=1, maximum=MAX_LENGTH, is_length=True)]
Axis = Annotated[int, Attribute(known_as=("dim",))]
Norm = Annotated[str | None, Attribute(choices=NORMS)]


@one_call
def fft(
    x: Annotated[ArrayT | NumpyLike, ANY],
    n: Length = None,
    axis: Axis = -1,
    norm: Norm = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The discrete Fourier transform along one axis, as `numpy.fft.fft`.

    Args:
        x: The signals, with any strides. Their dtype sets the precision: halves are computed in
            float32, and integers in float64.
        n: The length to which each signal is cut, or padded with zeros. Any length is fast.
        axis: The axis to transform. In the result, its entries are adjacent in memory.
        norm: Which direction is divided by n: "backward", the default, or "forward". With "ortho",
            both are divided by its root.
        out: An array to write the result to, with any strides. It may be `x` itself.
    """


@one_call
def ifft(
    x: Annotated[ArrayT | NumpyLike, ANY],
    n: Length = None,
    axis: Axis = -1,
    norm: Norm = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The inverse of `fft`, with the same arguments, as `numpy.fft.ifft`."""


@one_call
def rfft(
    x: Annotated[ArrayT | NumpyLike, REAL],
    n: Length = None,
    axis: Axis = -1,
    norm: Norm = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """Bins 0 to n // 2 of the `fft` of real signals, as `numpy.fft.rfft`."""


@one_call
def irfft(
    x: Annotated[ArrayT | NumpyLike, ANY],
    n: Length = None,
    axis: Axis = -1,
    norm: Norm = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The inverse of `rfft`: `n` real samples from bins 0 to n // 2, as `numpy.fft.irfft`.

    By default `n` is `2 * (bins - 1)`, so an odd length must be given. The imaginary parts of bin 0
    and of bin n / 2 are ignored. The other arguments are those of `fft`.
    """


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    t, x = resolve(call), inputs["x"]
    real = t.real if x.dtype.kind in "biu" else compute_dtype(x.dtype)
    dtype, result = complex_dtype(real), real if t.operator == "irfft" else complex_dtype(real)
    if not x.size:
        return (np.zeros(t.result.shape, result),)
    signals = x.astype(real if t.operator == "rfft" else dtype)
    return (getattr(np.fft, t.operator)(signals, t.n, t.axis, t.norm).astype(result),)


def samples(name: str) -> Samples:
    usual = "float32" if name == "rfft" else "complex64"

    def case(shape: int | tuple[int, ...], dtype: str = usual, **attributes: object) -> Case:
        return Case((Spec(shape, dtype),), attributes)

    cases = (
        case((19, 32), n=32),  # a bundle
        case((2, 1024), n=1024, norm="ortho"),  # a fold
        case((2, 3000), n=3600, norm="forward"),  # four steps
        case((2, 37, 17), "float16", n=37, axis=1),  # a prime
        case(40_000, "int16", n=3 * 5**6),  # an odd length, which threads share
    )
    refusals = (
        Refusal(case(8, n=0), InvalidValueError, "n=0 must be at least 1"),
        Refusal(case(8, n=MAX_LENGTH + 1), InvalidValueError, f"at most {MAX_LENGTH}"),
        Refusal(case((3, 0)), InvalidValueError, "Pass n="),
        Refusal(case((3, 4), axis=2), InvalidValueError, "from -2 to 1"),
        Refusal(case(()), InvalidValueError, "at least 1-D"),
        Refusal(case(8, norm="unit"), InvalidValueError, "'ortho'"),
        *[Refusal(case(8, "complex64"), InvalidTypeError, "use fft")] * (name == "rfft"),
    )
    return Samples(cases, refusals, (case((1024, 1024), n=1024),), lambda n: case((3, n), n=n))


def _define(function: Callable[..., object], dtypes: tuple[str, ...]) -> OpDef:
    return OpDef.built_in(
        function,
        Operand(dtypes),
        infer=lambda call: (resolve(call).result,),
        reference=reference,
        flops=lambda call: resolve(call).flops(),
        make_samples=partial(samples, function.__name__),
    )


FFT, IFFT, RFFT = (_define(function, COMPLEXES) for function in (fft, ifft, rfft))
IRFFT = _define(irfft, ("float32", "float64"))
