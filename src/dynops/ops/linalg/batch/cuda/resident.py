"""x"""

import triton
import triton.language as tl

from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import Number

ROW, COLUMN = tl.constexpr(1), tl.constexpr(2)  # the axes


@triton.jit
def picked(numbers: "Number", mask: tl.tensor, AXIS: tl.constexpr) -> "Number":
    return [tl.sum(tl.where(mask, part, 0), AXIS, keep_dims=True) for part in numbers]


@triton.jit
def own_items(
    first: tl.tensor, lengths: "tuple[tl.tensor, ...]", MATRICES: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor, tl.tensor]":
    """Their places along the two batch axes, and which of them exist."""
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
    strides = revealed(opaque)
    return outer * strides[0] + inner * strides[1] + row * strides[2] + column * strides[3]
