"""A matmul call as a batch of plain products, and the rules that join its arguments."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import DType, as_dtype, compute_dtype, name_of
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec

PACKED = "packed"
A, B, BIAS, OUT, WORKSPACE = range(5)  # their places among a kernel's operands


class Matrix(NamedTuple):
    operand: int
    dtype: DType
    row_stride: int
    column_stride: int

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.operand, self.dtype, self.column_stride, self.row_stride)

    @property
    def has_dense_rows(self) -> bool:
        return self.column_stride == self.dtype.itemsize


class MatmulSettings(NamedTuple):
    """For each item of the batch, c (m x n) = a (m x k) times b (k x n), plus any bias."""

    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    c: Matrix
    bias: Matrix | None
    axes: tuple[BatchAxis, ...]  # with strides in a, b, c and the bias
    real: DType  # of the sums
    packed: bool  # whether b is; its strides then mean nothing

    @property
    def batch(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def transposed(self) -> "MatmulSettings":
        """c.T = b.T times a.T, which has the same bits."""
        axes = tuple(BatchAxis(length, (b, a, *rest)) for length, (a, b, *rest) in self.axes)
        a, b, c = self.b.transposed, self.a.transposed, self.c.transposed
        bias = self.bias and self.bias.transposed
        return self._replace(m=self.n, n=self.m, a=a, b=b, c=c, bias=bias, axes=axes)


class _View(NamedTuple):
    """An operand after its transpose, with at least two axes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _view(call: Call, name: str) -> _View:
    spec = call.inputs[name]
    shape, strides = spec.shape, spec.strides
    if spec.ndim == 1:  # a row on the left, a column on the right
        return (
            _View((1, *shape), (0, *strides)) if name == "a" else _View((*shape, 1), (*strides, 0))
        )
    if call.attributes[f"transpose_{name}"]:
        return _View(*((*axes[:-2], axes[-1], axes[-2]) for axes in (shape, strides)))
    return _View(shape, strides)


def _batch_shape(call: Call, a: _View, b: _View) -> tuple[int, ...]:
    rank = max(len(a.shape), len(b.shape))
    lefts, rights = ((1,) * (rank - len(view.shape)) + view.shape[:-2] for view in (a, b))
    pairs = list(zip(lefts, rights, strict=True))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise InvalidValueError(
            f"matmul: the batch axes {a.shape[:-2]} and {b.shape[:-2]} do not broadcast "
            f"({_shapes(call)}). Each pair of lengths must be equal, or one of them 1."
        )
    return tuple(right if left == 1 else left for left, right in pairs)


def _shapes(call: Call) -> str:
    return ", ".join(
        f"{name} has shape {call.inputs[name].shape}"
        + " and is transposed" * call.attributes[f"transpose_{name}"]
        for name in "ab"
    )


def sum_dtype(call: Call) -> DType:
    return max((compute_dtype(call.inputs[name].dtype) for name in "ab"), key=lambda d: d.itemsize)


def result_spec(call: Call) -> Spec:
    left, right = call.inputs["a"], call.inputs["b"]
    if right.format == PACKED:
        _check_packed(call)
    a, b = _view(call, "a"), _view(call, "b")
    if a.shape[-1] != b.shape[-2]:
        way_out = "They must be equal."
        if right.ndim > 1 and a.shape[-1] == b.shape[-1]:
            flag = f"transpose_b={not call.attributes['transpose_b']}"
            way_out = "Pack b the other way round." if right.format == PACKED else f"Try {flag}."
        raise InvalidValueError(
            f"matmul: a has {a.shape[-1]} columns, but b has {b.shape[-2]} rows "
            f"({_shapes(call)}). {way_out}"
        )
    rows, columns = a.shape[-2:-1] * (left.ndim > 1), b.shape[-1:] * (right.ndim > 1)
    common = name_of(left.dtype) if name_of(left.dtype) == name_of(right.dtype) else sum_dtype(call)
    dtype = as_dtype(call.attributes["out_dtype"] or common)
    shape = *_batch_shape(call, a, b), *rows, *columns
    if bias := call.inputs.get("bias"):
        _check_bias(bias.shape, shape)
    return Spec(shape, dtype)


def _check_bias(own: tuple[int, ...], result: tuple[int, ...]) -> None:
    pairs = zip(reversed(own), reversed(result), strict=False)
    if len(own) > len(result) or any(length != full and length != 1 for length, full in pairs):
        raise InvalidValueError(
            f"matmul: bias has shape {own}, which does not broadcast to the result's, {result}. "
            f"With one number for each column, its shape is {result[-1:]}."
        )


def _check_packed(call: Call) -> None:
    if call.attributes["transpose_b"]:
        raise InvalidValueError(
            "matmul: transpose_b=True cannot apply to a packed b. "
            "Use dynops.pack(b, transpose=True)."
        )
    if compute_dtype(stored := call.inputs["b"].dtype) != sum_dtype(call):
        raise InvalidTypeError(
            f"matmul: a is float64, but b was packed as {stored}, for float32 sums. "
            "Convert a to float32, or pack a float64 b."
        )


def _broadcast(shape: Sequence[int], strides: Sequence[int], rank: int) -> list[int]:
    own = [0 if size == 1 else step for size, step in zip(shape, strides, strict=True)]
    return [0] * (rank - len(own)) + own


def resolve(call: Call, out: Spec) -> MatmulSettings:
    left, right, bias = call.inputs["a"], call.inputs["b"], call.inputs.get("bias")
    a, b = _view(call, "a"), _view(call, "b")
    (m, k), n, batch = a.shape[-2:], b.shape[-1], _batch_shape(call, a, b)
    rank = len(batch)

    def of_result(strides: Sequence[int]) -> tuple[Sequence[int], int, int]:
        """By the batch axes, the rows and the columns."""
        row, column = strides[rank] if left.ndim > 1 else 0, strides[-1] if right.ndim > 1 else 0
        return strides[:rank], row, column

    in_c, c_row, c_column = of_result(out.strides)
    in_bias, bias_row, bias_column = of_result(
        _broadcast(bias.shape, bias.strides, out.ndim) if bias else [0] * out.ndim
    )
    in_a, in_b = (_broadcast(shape[:-2], strides[:-2], rank) for shape, strides in (a, b))
    axes, rows = merge_axes(batch, in_a, in_b, in_c, in_bias), [a.strides[-2], c_row, bias_row]
    if axes and axes[-1].strides[1] == 0:  # one b for all: the batch may just be more rows
        length, (a_step, _, *steps) = axes[-1]
        if m == 1:
            rows = [a_step, *steps]
        if [a_step, *steps] == [m * row for row in rows]:
            axes, m = axes[:-1], m * length
    a_row, c_row, bias_row = rows

    def matrix(index: int, spec: Spec, *sides: tuple[int, int]) -> Matrix:
        """An axis of one element counts as dense."""
        strides = (step if size > 1 else spec.dtype.itemsize for size, step in sides)
        return Matrix(index, spec.dtype, *strides)

    return MatmulSettings(
        m,
        n,
        k,
        matrix(A, left, (m, a_row), (k, a.strides[-1])),
        matrix(B, right, (k, b.strides[-2]), (n, b.strides[-1])),
        matrix(OUT, out, (m, c_row), (n, c_column)),
        matrix(BIAS, bias, (m, bias_row), (n, bias_column)) if bias else None,
        axes,
        sum_dtype(call),
        right.format == PACKED,
    )
