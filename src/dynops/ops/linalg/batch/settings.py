"""A call's input `a`, described as a flat batch of square matrices."""

import math
from typing import NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis
from dynops.core.dtypes import DType, complex_dtype, compute_dtype, part_dtype, parts
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import CONJUGATE, Spec
from dynops.ops.linalg.batch.failure import Failure

# The operands whose strides a batch axis has. Without right-hand sides, the second is an output.
IN_A, IN_B, IN_OUT = range(3)


class Stored(NamedTuple):
    """The type of an array's entries: one real number, or two for a complex one."""

    dtype: DType  # of each part
    parts: int
    is_conjugate: bool = False  # whether the entries are the conjugates of what memory holds

    @classmethod
    def of(cls, spec: Spec) -> "Stored":
        dtype = spec.dtype
        part = np.dtype(np.uint8) if dtype.kind == "b" else part_dtype(dtype)
        return cls(part, parts(dtype), spec.format == CONJUGATE)

    def __repr__(self) -> str:
        return f"{'conjugate ' * self.is_conjugate}{'complex ' * (self.parts - 1)}{self.dtype}"

    @property
    def nbytes(self) -> int:
        return self.parts * self.dtype.itemsize


class SquareBatch(NamedTuple):
    """The matrices of a call: their order, strides and dtypes. Strides count bytes."""

    operator: str
    n: int
    row_stride: int
    column_stride: int
    axes: tuple[BatchAxis, ...]  # with strides in the matrices, and in up to two more operands
    stored: Stored
    real: DType  # of each part of an entry, as it is computed
    parts: int  # 2 if entries are computed as complex numbers, and else 1
    workspace: int  # the workspace's index among a kernel's operands
    failure: Failure | None  # None if a matrix that fails is not reported

    @property
    def batch(self) -> int:
        """The number of matrices."""
        return math.prod(axis.length for axis in self.axes)

    @property
    def computed(self) -> Stored:
        """The type of an entry in the buffers, and in the result."""
        return Stored(self.real, self.parts)


def real_dtype(dtype: DType) -> DType:
    """The real dtype that entries are computed in: float64 for integers, float32 for halves."""
    return np.dtype(np.float64) if dtype.kind in "biu" else compute_dtype(dtype)


def result_dtype(dtype: DType) -> DType:
    """The dtype of the result for entries of this dtype."""
    return complex_dtype(real_dtype(dtype)) if parts(dtype) == 2 else real_dtype(dtype)


def square_input(call: Call) -> Spec:
    """Return the input `a`, after checking that its matrices are square."""
    a = call.inputs["a"]
    if a.shape[-1] != a.shape[-2]:
        way_out = ""
        if a.ndim > 2 and a.shape[0] == a.shape[1]:
            way_out = " If the batch is last, move it first with moveaxis(a, -1, 0)."
        raise InvalidValueError(
            f"{call.operator}: a has shape {a.shape}, "
            f"but its last two axes must be equally long.{way_out}"
        )
    return a


def square_result(call: Call) -> tuple[Spec]:
    """The one output of an operator whose result has the shape of `a`."""
    a = square_input(call)
    return (Spec(a.shape, result_dtype(a.dtype)),)


def square_batch(
    call: Call, outputs: tuple[Spec, ...], axes: tuple[BatchAxis, ...], failure: Failure | None
) -> SquareBatch:
    """Describe the input `a`. It is computed in the dtype of the first output."""
    a, dtype = call.inputs["a"], outputs[0].dtype
    return SquareBatch(
        call.operator,
        a.shape[-1],
        a.strides[-2],
        a.strides[-1],
        axes,
        Stored.of(a),
        part_dtype(dtype),
        parts(dtype),
        len(call.inputs) + len(outputs),
        failure,
    )
