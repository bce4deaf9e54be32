"""The right-hand sides and the solutions of linear systems, with a column in each lane.

A matrix's columns are numbered along all the axes that it is broadcast over. Axes reach a kernel
as `opaque` triples, innermost first: a length, a stride in b, and a stride in x.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import like
from dynops.ops.linalg.lu.cuda.pivoting import size_of
from dynops.ops.linalg.substitution import settings
from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import Number, conjugate, load_number, select, store_number

GIVEN, IDENTITY, SCALED_IDENTITY = map(
    tl.constexpr, (settings.GIVEN, settings.IDENTITY, settings.SCALED_IDENTITY)
)
SIDES = ("b", "out", "kind", "columns")  # arguments whose values no kernel is compiled for


class Sides(NamedTuple):
    """Some columns of b and x, side by side."""

    b: tl.tensor  # the top of each column. For a scaled identity, the scale
    x: tl.tensor
    b_stride: tl.tensor  # from one row to the next
    x_stride: tl.tensor
    column: tl.tensor
    kind: tl.tensor


@triton.jit
def _offsets(index: tl.tensor, axes: "tuple[tl.tensor, ...]") -> "tuple[tl.tensor, tl.tensor]":
    """The offsets in b and in x of a flat index along some axes."""
    sizes, in_b, in_x = revealed(axes), 0, 0
    for at in tl.static_range(0, len(axes), 3):
        own = index if at + 3 == len(axes) else index % sizes[at]
        in_b, in_x = in_b + own * sizes[at + 1], in_x + own * sizes[at + 2]
        index //= sizes[at]
    return in_b, in_x


@triton.jit
def sides_at(
    b: tl.tensor,
    out: tl.tensor,
    kind: tl.tensor,
    axes: "tuple[tl.tensor, ...]",
    row_strides: "tuple[tl.tensor, tl.tensor]",
    index: tl.tensor,
    columns: tl.tensor,
    B_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> Sides:
    """Find columns by their indices in the whole batch, where each matrix has `columns` of them."""
    in_b, in_x = _offsets(index, axes)
    b_stride, x_stride = revealed(row_strides)
    return Sides(b + in_b * B_PARTS, out + in_x * PARTS, b_stride, x_stride, index % columns, kind)


@triton.jit
def load_sides(
    s: Sides, rows: tl.tensor, mask: tl.tensor, zero: "Number", B_PARTS: tl.constexpr
) -> "Number":
    """Load rows of the right-hand sides, in the type of `zero`."""
    given = like(load_number(s.b, rows * s.b_stride, B_PARTS, mask & (s.kind != IDENTITY)), zero)
    diagonal = select(s.kind == IDENTITY, like((zero[0] + 1,), zero), conjugate(given))
    return select(s.kind == GIVEN, given, select(rows == s.column, diagonal, zero))


@triton.jit
def store_solutions(
    s: Sides,
    rows: tl.tensor,
    mask: tl.tensor,
    x: "Number",
    has_failed: tl.tensor,
    B_PARTS: tl.constexpr,
) -> None:
    """Store rows of the solutions, or NaNs for a matrix that has failed.

    A gradient is stored as its conjugate, and a scale of zero makes it zero for any matrix.
    """
    is_gradient = tl.broadcast_to(s.kind == SCALED_IDENTITY, s.column.shape)
    is_zero = is_gradient & (size_of(like(load_number(s.b, 0, B_PARTS, is_gradient), x)) == 0)
    x = select(is_gradient, conjugate(x), x)
    x = [tl.where(is_zero, 0, tl.where(has_failed, float("nan"), part)) for part in x]
    store_number(s.x, rows * s.x_stride, x, mask)
