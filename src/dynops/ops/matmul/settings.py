"""A matmul call as a batch of plain products, and the rules that join its arguments."""

import math
from typing import NamedTuple

from dynops.compiler.microkernel import chunk_for
from dynops.core.batches import BatchAxis, broadcast_shape, broadcast_strides, merge_axes
from dynops.core.dtypes import DType, as_dtype, complex_dtype, compute_dtype, name_of
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import CONJUGATE, Spec

PACKED = "packed"
A, B, BIAS, OUT, WORKSPACE = range(5)  # places among a kernel's operands


class Matrix(NamedTuple):
    """One operand of a plain product: its index among the operands, and its strides in bytes."""

    operand: int
    dtype: DType
    row_stride: int
    column_stride: int
    is_conjugate: bool = False  # whether its values are the conjugates of what memory holds

    @property
    def transposed(self) -> "Matrix":
        strides = self.column_stride, self.row_stride
        return Matrix(self.operand, self.dtype, *strides, self.is_conjugate)

    @property
    def has_dense_rows(self) -> bool:
        return self.column_stride == self.dtype.itemsize


class MatmulSettings(NamedTuple):
    """A batch of products: c (m x n) = a (m x k) times b (k x n), plus any bias."""

    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    c: Matrix
    bias: Matrix | None
    axes: tuple[BatchAxis, ...]  # with strides in a, b, c and the bias
    dtype: DType  # of the sums
    packed: bool  # whether b is in panels; its strides then mean nothing

    @property
    def batch(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def chunk(self) -> int:
        """How much of K a CPU sums from zero."""
        return chunk_for(self.dtype)

    @property
    def transposed(self) -> "MatmulSettings":
        """The product restated as c.T = b.T times a.T, which has the same bits."""
        axes = tuple(BatchAxis(length, (b, a, *rest)) for length, (a, b, *rest) in self.axes)
        a, b, c = self.b.transposed, self.a.transposed, self.c.transposed
        bias = self.bias and self.bias.transposed
        return self._replace(m=self.n, n=self.m, a=a, b=b, c=c, bias=bias, axes=axes)


class View(NamedTuple):
    """An operand after its transpose, with at least two axes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


def view_of(call: Call, name: str) -> View:
    spec = call.inputs[name]
    shape, strides = spec.shape, spec.strides
    if spec.ndim == 1:  # a row on the left, a column on the right
        return View((1, *shape), (0, *strides)) if name == "a" else View((*shape, 1), (*strides, 0))
    if call.attributes[f"transpose_{name}"]:
        return View(*((*axes[:-2], axes[-1], axes[-2]) for axes in (shape, strides)))
    return View(shape, strides)


def _batch_shape(call: Call, a: View, b: View) -> tuple[int, ...]:
    return broadcast_shape("matmul", a.shape[:-2], b.shape[:-2], lambda: _shapes(call))


def _shapes(call: Call) -> str:
    return ", ".join(
        f"{name} has shape {call.inputs[name].shape}"
        + " and is transposed" * call.attributes[f"transpose_{name}"]
        for name in "ab"
    )


def sum_dtype(call: Call) -> DType:
    return max((compute_dtype(call.inputs[name].dtype) for name in "ab"), key=lambda d: d.itemsize)


def is_complex(call: Call) -> bool:
    return any(spec.dtype.kind == "c" for spec in call.inputs.values())


def _result_dtype(call: Call) -> DType:
    a, b, asked = call.inputs["a"], call.inputs["b"], call.attributes["out_dtype"]
    if asked and asked.startswith("complex") != is_complex(call):
        kind = "complex" if is_complex(call) else "real"
        raise InvalidValueError(
            f"matmul: out_dtype={asked!r}, but this product is {kind}. Pass a {kind} dtype."
        )
    if is_complex(call):
        return as_dtype(asked or complex_dtype(sum_dtype(call)))
    is_common = name_of(a.dtype) == name_of(b.dtype)
    return as_dtype(asked or (name_of(a.dtype) if is_common else sum_dtype(call)))


def result_spec(call: Call) -> Spec:
    """Check that the operands fit together, and return the shape and dtype of the result."""
    left, right = call.inputs["a"], call.inputs["b"]
    if right.format == PACKED:
        _check_packed(call)
    a, b = view_of(call, "a"), view_of(call, "b")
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
    shape = *_batch_shape(call, a, b), *rows, *columns
    if bias := call.inputs.get("bias"):
        _check_bias(bias.shape, shape)
    return Spec(shape, _result_dtype(call))


def _check_bias(own: tuple[int, ...], result: tuple[int, ...]) -> None:
    pairs = zip(reversed(own), reversed(result), strict=False)
    if len(own) > len(result) or any(length != full and length != 1 for length, full in pairs):
        raise InvalidValueError(
            f"matmul: bias has shape {own}, which does not broadcast to the result's, {result}. "
            f"With one number for each column, its shape is {result[-1:]}."
        )


def _check_packed(call: Call) -> None:
    if is_complex(call):
        raise InvalidTypeError("matmul: a packed b is for real products. Pass b as it was.")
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


def result_strides(call: Call, spec: Spec | None, rank: int) -> list[int]:
    """The strides of the result or the bias along the batch axes, the rows and the columns.

    A product with a vector has no axis for its rows or its columns, and gets a stride of 0 there.
    """
    strides = broadcast_strides(spec.shape, spec.strides, rank) if spec else [0] * rank
    if call.inputs["b"].ndim == 1:
        strides.append(0)
    if call.inputs["a"].ndim == 1:
        strides.insert(-1, 0)
    return strides


def resolve(call: Call, out: Spec) -> MatmulSettings:
    """Reduce a call to a batch of plain products, with as few batch axes as possible."""
    left, right, bias = call.inputs["a"], call.inputs["b"], call.inputs.get("bias")
    a, b = view_of(call, "a"), view_of(call, "b")
    (m, k), n, batch = a.shape[-2:], b.shape[-1], _batch_shape(call, a, b)
    rank = len(batch)
    *in_c, c_row, c_column = result_strides(call, out, out.ndim)
    *in_bias, bias_row, bias_column = result_strides(call, bias, out.ndim)
    in_a, in_b = (broadcast_strides(shape[:-2], strides[:-2], rank) for shape, strides in (a, b))
    axes, rows = merge_axes(batch, in_a, in_b, in_c, in_bias), [a.strides[-2], c_row, bias_row]
    if axes and axes[-1].strides[1] == 0:  # one b for all: the batch may just be more rows
        length, (a_step, _, *steps) = axes[-1]
        if m == 1:
            rows = [a_step, *steps]
        if [a_step, *steps] == [m * row for row in rows]:
            axes, m = axes[:-1], m * length
    a_row, c_row, bias_row = rows

    def matrix(index: int, spec: Spec, *sides: tuple[int, int]) -> Matrix:
        """Describe an operand from its (length, stride) pairs. A length of 1 counts as dense."""
        row, column = (step if size > 1 else spec.dtype.itemsize for size, step in sides)
        return Matrix(index, spec.dtype, row, column, spec.format == CONJUGATE)

    return MatmulSettings(
        m,
        n,
        k,
        matrix(A, left, (m, a_row), (k, a.strides[-1])),
        matrix(B, right, (k, b.strides[-2]), (n, b.strides[-1])),
        matrix(OUT, out, (m, c_row), (n, c_column)),
        matrix(BIAS, bias, (m, bias_row), (n, bias_column)) if bias else None,
        axes,
        complex_dtype(sum_dtype(call)) if is_complex(call) else sum_dtype(call),
        right.format == PACKED,
    )
