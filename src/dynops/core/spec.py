"""`Spec`: what a plan knows about an array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynops.core import limits
from dynops.core.dtypes import Array, DType, as_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, show_bytes
from dynops.core.replay import Symbol

STRIDED = "ND"
CONJUGATE = "conjugate"  # strided too, but the values are the conjugates of what memory holds
MAYBE_CONJUGATE = STRIDED, CONJUGATE  # for an input whose lazy conjugate the CPU reads in place
SURE_TO_FIT = 1 << 20  # bytes; a smaller allocation is not checked against the memory
ALIGNMENT = 64  # workspace regions are aligned to a cache line, which is also the widest vector

_memory = functools.cache(limits.usable_memory)


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """An array without its data: shape, dtype and strides.

    Strides count bytes, as NumPy's do. Left out, they are those of C order. Two specs are
    equal when they address the same elements, so the stride of an axis of length 1 is ignored.
    """

    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]
    _extent: tuple[int, int] = field(compare=False)
    _is_dense: bool = field(compare=False)
    format: str = STRIDED  # any other is set by `in_format` alone

    def __init__(
        self, shape: int | Sequence[int], dtype: object, strides: Sequence[int] | None = None
    ) -> None:
        shape, dtype = _integers("shape", shape), as_dtype(dtype)
        if any(length < 0 for length in shape):
            raise InvalidValueError(f"Spec: shape={shape} has a negative length.")
        dense = c_strides(shape, dtype.itemsize)
        given = dense if strides is None else _integers("strides", strides)
        if len(given) != len(shape):
            raise InvalidValueError(
                f"Spec: strides={given} needs one entry for each axis of shape={shape}."
            )
        if 0 in shape:
            given = dense
        elif 1 in shape and given != dense:
            given = tuple(d if n == 1 else g for n, g, d in zip(shape, given, dense, strict=True))
        vars(self).update(shape=shape, dtype=dtype, strides=given)
        vars(self).update(_extent=_extent(shape, given, dtype), _is_dense=given == dense)

    def __repr__(self) -> str:
        strides = "" if self._is_dense else f", strides={self.strides}"
        arranged = "" if self.format == STRIDED else f", {self.format}"
        return f"Spec({self.shape}, {str(self.dtype)!r}{strides}{arranged})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def empty(self) -> Array:
        """A new, uninitialised NumPy array with this shape, dtype and these strides."""
        return allocator(self)()


def allocator(spec: Spec) -> Callable[[], Array]:
    """A function that does what `spec.empty` does, with the choice of method made once."""
    low, high = spec._extent
    if not (low == 0 < high == spec.nbytes < SURE_TO_FIT):
        return functools.partial(_view_of_new_bytes, spec)
    if spec._is_dense:
        return functools.partial(np.empty, spec.shape, spec.dtype)
    strided: Callable[..., Array] = np.ndarray
    return functools.partial(strided, spec.shape, spec.dtype, None, 0, spec.strides)


def _view_of_new_bytes(spec: Spec) -> Array:
    low, high = spec._extent
    return np.ndarray(spec.shape, spec.dtype, allocate(high - low), -low, spec.strides)


def in_format(spec: Spec, format: str) -> Spec:
    """A copy of a spec, labelled with a format."""
    labelled = Spec(spec.shape, spec.dtype, spec.strides)
    vars(labelled)["format"] = format
    return labelled


class Formatted:
    """An array whose elements are arranged for one operator's kernels, in a named format."""

    __slots__ = ("_data", "_shape", "_spec")  # the native entry reads the first two

    def __init__(self, shape: Sequence[int], data: Array, format: str) -> None:
        self._spec, self._data = in_format(Spec(shape, data.dtype), format), data
        self._shape = self._spec.shape
        vars(self._spec).update(_extent=(0, data.nbytes))
        data.flags.writeable = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def _unpacked(self) -> Array:
        """The elements as an ordinary array."""
        raise NotImplementedError


class Conjugated(np.ndarray):
    """A view of memory that stands for its complex conjugate, as a lazy tensor's does."""


def check_fits(who_needs: str, nbytes: int) -> None:
    """Refuse a request that is larger than memory. `who_needs` opens the message.

    The system may grant more than there is, and then kill the process that uses it.
    """
    if nbytes > (memory := _memory()):
        raise OutOfMemoryError(
            f"{who_needs} {show_bytes(nbytes)}, but there is only {show_bytes(memory)} of memory."
        )


def allocate(nbytes: int) -> Array:
    """A new array of uninitialised bytes. Raises `OutOfMemoryError` if they do not fit."""
    if nbytes > SURE_TO_FIT:
        check_fits("the array needs", nbytes)
    try:
        return np.empty(nbytes, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"{show_bytes(nbytes)} of memory cannot be allocated.") from None


def spec_of(array: Array | Formatted) -> Spec:
    if isinstance(array, Formatted):
        return array._spec
    spec = Spec(array.shape, array.dtype, array.strides)
    return in_format(spec, CONJUGATE) if type(array) is Conjugated else spec


def data_of(array: Formatted) -> Array:
    """The array that holds a formatted array's elements, in their special arrangement."""
    return array._data


def c_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The strides, in bytes, of a dense array in C order."""
    strides = [itemsize]
    for length in shape[:0:-1]:
        strides.append(strides[-1] * length)
    return tuple(strides[::-1]) if shape else ()


def extent(spec: Spec) -> tuple[int, int]:
    """The half-open range of bytes that the array spans, from the address of its first element."""
    return spec._extent


def _extent(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> tuple[int, int]:
    low, high = 0, dtype.itemsize
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return 0, 0
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high


def may_overlap_itself(spec: Spec) -> bool:
    """Whether two of an array's elements might share memory.

    They cannot if each axis steps over all the finer ones, as in any slice or transpose.
    """
    if spec.size == 0:
        return False
    reach = spec.dtype.itemsize
    for stride, length in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += (length - 1) * stride
    return False


def is_symbolic(length: object) -> bool:
    """Whether a length is one of the symbols that `torch.compile` passes through `infer`."""
    return type(length).__name__ == "SymInt"


def _integer(value: Any) -> Any:
    return value if type(value) in (int, Symbol) or is_symbolic(value) else operator.index(value)


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(_integer, values if np.iterable(values) else (values,)))
    except TypeError:
        raise InvalidTypeError(f"Spec: {name}={values!r} must hold integers.") from None


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def aligned(nbytes: int) -> int:
    """Round a size in bytes up to whole cache lines."""
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def odd_lines(nbytes: int) -> int:
    """Round a row's size up to an odd number of cache lines, so that rows use different sets."""
    return aligned(nbytes) | ALIGNMENT
