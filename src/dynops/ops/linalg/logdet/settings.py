"""A call as a flat batch of square matrices."""

import math
from typing import Generic, NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import DType, complex_dtype, compute_dtype, name_of, part_dtype, parts
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.runtime.arrays import ArrayT


class SlogdetResult(NamedTuple, Generic[ArrayT]):
    """What `slogdet` returns."""

    sign: ArrayT
    logabsdet: ArrayT


class Stored(NamedTuple):
    """An entry of a caller's array."""

    dtype: DType  # of each part
    parts: int

    @classmethod
    def of(cls, dtype: DType) -> "Stored":
        return cls(
            np.dtype(np.uint8) if name_of(dtype) == "bool" else part_dtype(dtype), parts(dtype)
        )

    def __repr__(self) -> str:
        return f"{'complex ' * (self.parts - 1)}{self.dtype}"

    @property
    def nbytes(self) -> int:
        return self.parts * self.dtype.itemsize


class SquareBatch(NamedTuple):
    operator: str
    n: int
    row_stride: int
    column_stride: int
    axes: tuple[BatchAxis, ...]  # with strides in the matrices and in up to two more operands
    stored: Stored
    real: DType  # of each part of an entry, as it is computed
    parts: int
    workspace: int  # its place among a kernel's operands

    @property
    def batch(self) -> int:
        return math.prod(axis.length for axis in self.axes)


def real_dtype(dtype: DType) -> DType:
    return np.dtype(np.float64) if dtype.kind in "biu" else compute_dtype(dtype)


def result_dtype(dtype: DType) -> DType:
    return complex_dtype(real_dtype(dtype)) if parts(dtype) == 2 else real_dtype(dtype)


def check_square(name: str, a: Spec) -> None:
    if a.shape[-1] != a.shape[-2]:
        way_out = ""
        if a.ndim > 2 and a.shape[0] == a.shape[1]:
            way_out = " If the batch is last, move it first with moveaxis(a, -1, 0)."
        raise InvalidValueError(
            f"{name}: a has shape {a.shape}, but its last two axes must be equally long.{way_out}"
        )


def result_specs(name: str, call: Call) -> tuple[Spec, Spec]:
    """The sign, the logarithm or the determinant; and the logarithm of the absolute value."""
    check_square(name, a := call.inputs["a"])
    return Spec(a.shape[:-2], result_dtype(a.dtype)), Spec(a.shape[:-2], real_dtype(a.dtype))


def square_batch(name: str, a: Spec, axes: tuple[BatchAxis, ...], operands: int) -> SquareBatch:
    dtypes = Stored.of(a.dtype), real_dtype(a.dtype), parts(a.dtype)
    return SquareBatch(name, a.shape[-1], a.strides[-2], a.strides[-1], axes, *dtypes, operands)


def resolve(name: str, call: Call, outputs: tuple[Spec, ...]) -> SquareBatch:
    a = call.inputs["a"]
    axes = merge_axes(a.shape[:-2], a.strides[:-2], *(out.strides for out in outputs))
    return square_batch(name, a, axes, 1 + len(outputs))
