"""Small matrices held in registers, as tensors indexed by matrix, row and column."""

import triton
import triton.language as tl

from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import Number

ROW, COLUMN = tl.constexpr(1), tl.constexpr(2)  # the axes


@triton.jit
def picked(numbers: "Number", mask: tl.tensor, AXIS: tl.constexpr) -> "Number":
    """Pick the row or column where the mask holds, by a masked sum along that axis."""
    return [tl.sum(tl.where(mask, part, 0), AXIS, keep_dims=True) for part in numbers]


@triton.jit
def own_items(
    first: tl.tensor, lengths: "tuple[tl.tensor, ...]", MATRICES: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor, tl.tensor]":
    """Return a program's items as indices along two batch axes, and a mask of those that exist."""
    item = (first * MATRICES + tl.arange(0, MATRICES))[:, None, None]
    return item // lengths[1], item % lengths[1], item < lengths[0] * lengths[1]


@triton.jit
def offsets(
    opaque: "tuple[tl.tensor, ...]",
    outer: tl.tensor,
    inner: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
) -> tl.tensor:
    """The offsets of entries, given strides for the two batch axes, the rows and the columns."""
    strides = revealed(opaque)
    return outer * strides[0] + inner * strides[1] + row * strides[2] + column * strides[3]
