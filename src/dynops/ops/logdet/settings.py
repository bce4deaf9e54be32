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


class LogdetSettings(NamedTuple):
    n: int
    row_stride: int
    column_stride: int
    axes: tuple[BatchAxis, ...]  # with strides in the input and in each output
    stored: DType  # of an entry's real part
    real: DType  # the same, as it is computed
    parts: int
    is_signed: bool  # slogdet, not logdet

    @property
    def batch(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def entry_bytes(self) -> int:
        return self.parts * self.stored.itemsize


def real_dtype(dtype: DType) -> DType:
    return np.dtype(np.float64) if dtype.kind in "biu" else compute_dtype(dtype)


def result_specs(name: str, call: Call) -> tuple[Spec, Spec]:
    """The sign or the logarithm, and the logarithm of the absolute value."""
    a = call.inputs["a"]
    if a.shape[-1] != a.shape[-2]:
        way_out = ""
        if a.ndim > 2 and a.shape[0] == a.shape[1]:
            way_out = " If the batch is last, move it first with moveaxis(a, -1, 0)."
        raise InvalidValueError(
            f"{name}: a has shape {a.shape}, but its last two axes must be equally long.{way_out}"
        )
    real = real_dtype(a.dtype)
    whole = complex_dtype(real) if parts(a.dtype) == 2 else real
    return Spec(a.shape[:-2], whole), Spec(a.shape[:-2], real)


def resolve(call: Call, outputs: tuple[Spec, ...]) -> LogdetSettings:
    a = call.inputs["a"]
    return LogdetSettings(
        a.shape[-1],
        a.strides[-2],
        a.strides[-1],
        merge_axes(a.shape[:-2], a.strides[:-2], *(out.strides for out in outputs)),
        np.dtype(np.uint8) if name_of(a.dtype) == "bool" else part_dtype(a.dtype),
        real_dtype(a.dtype),
        parts(a.dtype),
        len(outputs) == 2,
    )
