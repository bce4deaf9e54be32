"""Element types: their names, and the type that each is computed in."""

import functools
from typing import Any, TypeAlias

import numpy as np

from dynops.core.errors import InvalidTypeError
from dynops.core.forking import import_whole

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, DType]

HALVES = ("float16", "bfloat16")
REALS = (*HALVES, "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COMPLEXES = ("complex64", "complex128")


def as_dtype(value: Any) -> DType:
    """The NumPy dtype for a name, a NumPy type or a torch dtype."""
    if isinstance(value, np.dtype):
        return value
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":
        value = import_whole("ml_dtypes").bfloat16
    if value is not None:  # NumPy would read None as float64
        try:
            dtype: DType = np.dtype(value)
        except (TypeError, ValueError, SyntaxError):
            pass
        else:
            return dtype
    raise InvalidTypeError(f"{value!r} is not a dtype. Use a name such as 'float32'.")


@functools.lru_cache(256)
def name_of(dtype: DType) -> str:
    """A dtype's name, which ignores byte order. It is cached, since NumPy takes microseconds."""
    return dtype.name


def parts(dtype: DType) -> int:
    """How many real numbers make one element."""
    return 2 if dtype.kind == "c" else 1


@functools.cache
def part_dtype(dtype: DType) -> DType:
    """The dtype of an element's real part, in the same byte order."""
    if dtype.kind != "c":
        return dtype
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")


@functools.cache
def compute_dtype(dtype: DType) -> DType:
    """The native real dtype that arithmetic on `dtype` uses: float32 for halves."""
    return np.dtype(f"f{max(4, part_dtype(dtype).itemsize)}")


@functools.cache
def complex_dtype(real: DType) -> DType:
    """The complex dtype whose parts are `real`."""
    return np.dtype(f"c{2 * real.itemsize}")
