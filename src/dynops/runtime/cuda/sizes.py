"""Lengths and strides that reach a kernel without Triton compiling again for their values.

Triton makes a variant whenever an integer is 1 or a multiple of 16, and `do_not_specialize` does
not reach into a tuple. The alignment that wide accesses need is then stated in the kernel.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import triton
import triton.language as tl

from dynops.core.batches import BatchAxis

BIAS = tl.constexpr(1 << 48)  # so that every size is positive, and needs 64 bits


def opaque(sizes: Iterable[int]) -> tuple[int, ...]:
    """Encode sizes so that Triton sees nothing special in them. `revealed` decodes them.

    Each code is odd and has 64 bits, even for a negative stride.
    """
    return tuple([2 * (size + BIAS.value) + 1 for size in sizes])


@triton.jit
def revealed(sizes: "tuple[tl.tensor, ...]") -> "tuple[tl.tensor, ...]":
    """Decode the sizes that `opaque` encoded."""
    return [(size >> 1) - BIAS for size in sizes]


@triton.jit
def multiple(size: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """Return a size that is a multiple of `UNIT`, a power of two, so that Triton can see it is."""
    return size // UNIT * UNIT if UNIT > 1 else size


@triton.jit
def is_aligned(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) % 16 == 0


@triton.jit
def known_aligned(pointer: tl.tensor) -> tl.tensor:
    """Return a pointer with a hint that it is aligned to 16 bytes.

    The result is a new value, because a hint on the pointer itself would hold in every branch.
    """
    return tl.multiple_of(multiple(pointer.to(tl.int64), 16).to(pointer.dtype), 16)


def within_rank(
    axes: Sequence[BatchAxis], rank: int, arrays: int
) -> Iterator[tuple[list[BatchAxis], list[int]]]:
    """Split a batch into launches of a kernel that walks exactly `rank` axes.

    Each launch gets its axes and an offset for each array. Missing axes have length 1. If there are
    too many, the host loops over the shortest.
    """
    looped = []
    if len(axes) > rank:
        looped = sorted(range(len(axes)), key=lambda n: axes[n].length)[: len(axes) - rank]
    walked = [axis for n, axis in enumerate(axes) if n not in looped]
    walked = [BatchAxis(1, (0,) * arrays)] * (rank - len(walked)) + walked
    for index in itertools.product(*(range(axes[n].length) for n in looped)):
        steps = [*zip(index, looped, strict=True)]
        yield walked, [sum(i * axes[n].strides[own] for i, n in steps) for own in range(arrays)]


def two_axes(
    axes: Sequence[BatchAxis], sizes: Sequence[int]
) -> Iterator[tuple[int, list[tuple[int, ...]]]]:
    """Split a batch into launches that find their items by `item_at`.

    `sizes` are the arrays' item sizes. Each launch gets its count, and a walk for each array.
    """
    for (outer, inner), offsets in within_rank(axes, 2, len(sizes)):
        places = zip(offsets, outer.strides, inner.strides, sizes, strict=True)
        walks = [opaque((inner.length, *(n // size for n in own))) for *own, size in places]
        yield outer.length * inner.length, walks


@triton.jit
def item_at(
    array: tl.tensor, walk: "tuple[tl.tensor, ...]", index: tl.tensor, PARTS: tl.constexpr
) -> tl.tensor:
    """The address of an item of the batch, in an array whose entries have `PARTS` numbers."""
    inner, offset, outer_stride, inner_stride = revealed(walk)
    return array + (offset + index // inner * outer_stride + index % inner * inner_stride) * PARTS
