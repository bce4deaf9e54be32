"""Square matrices in a GPU's memory: where they lie, and how their entries are read and written."""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.runtime.cuda.tuples import Number, converted, load_number, store_number

LARGEST_N = tl.constexpr(8192)
# The arguments through which a kernel reads a batch. No kernel is compiled for their values.
BATCH = ("a", "matrix_stride", "row_stride", "column_stride", "count", "n")


class Matrix(NamedTuple):
    """An n x n matrix. Beyond n, entries are read as zeros and are not written."""

    entries: tl.tensor
    row_stride: tl.tensor
    column_stride: tl.tensor
    n: tl.tensor
    order: "tl.tensor | None"  # for each row, the row in memory. None if they are the same
    zero: Number  # has as many parts as an entry, and the dtype that entries are read as


@triton.jit
def zero_of(pointer: tl.tensor, PARTS: tl.constexpr) -> "Number":
    """A real or complex zero, of the dtype that a pointer points to."""
    zero = tl.zeros((), pointer.dtype.element_ty)
    return (zero, zero) if PARTS == 2 else (zero,)


@triton.jit
def stored_rows(m: Matrix, i: tl.tensor) -> tl.tensor:
    """Where the rows i are in memory, which is also where the caller had them."""
    if m.order is not None:
        i = load_number(m.order, i, 1, i < m.n)[0]
    return i


@triton.jit
def _places(m: Matrix, i: tl.tensor, j: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """The offsets of entries, and a mask of those that exist. A single entry counts as 1 x 1."""
    rows = i + tl.zeros((1, 1), tl.int32)
    return stored_rows(m, rows) * m.row_stride + j * m.column_stride, (rows < m.n) & (j < m.n)


@triton.jit
def load_entries(m: Matrix, i: tl.tensor, j: tl.tensor) -> "Number":
    """Load the entries in rows i and columns j, which broadcast."""
    index, is_entry = _places(m, i, j)
    stored = load_number(m.entries, index, len(m.zero), is_entry)
    return [part.to(m.zero[0].dtype) for part in stored]


@triton.jit
def store_entries(m: Matrix, i: tl.tensor, j: tl.tensor, entries: "Number") -> None:
    """Store the entries in rows i and columns j, once every thread has read the old ones."""
    index, is_entry = _places(m, i, j)
    tl.debug_barrier()
    store_number(m.entries, index, entries, is_entry)


@triton.jit
def like(number: "Number", other: "Number") -> "Number":
    """Give a number the dtype of another, and make it complex if that one is."""
    return converted(number, other[0].dtype, len(other))


@triton.jit
def picked(numbers: "Number", mask: tl.tensor, AXIS: tl.constexpr) -> "Number":
    """Pick the row or column where the mask holds, by a masked sum along that axis."""
    return [tl.sum(tl.where(mask, part, 0), AXIS, keep_dims=True) for part in numbers]
