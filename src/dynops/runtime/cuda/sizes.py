"""Lengths and strides that reach a kernel without Triton compiling again for their values.

Triton makes a variant whenever an integer is 1 or a multiple of 16, and `do_not_specialize` does
not reach into a tuple. The alignment that wide accesses need is then stated in the kernel.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import triton
import triton.language as tl

from dynops.core.batches import BatchAxis

BIAS = tl.constexpr(1 << 48)


def opaque(sizes: Iterable[int]) -> tuple[int, ...]:
    """Always odd, and always of 64 bits, even for a negative stride."""
    return tuple([2 * (size + BIAS.value) + 1 for size in sizes])


@triton.jit
def revealed(sizes: "tuple[tl.tensor, ...]") -> "tuple[tl.tensor, ...]":
    return [(size >> 1) - BIAS for size in sizes]


@triton.jit
def multiple(size: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """A multiple of `UNIT`, which is a power of two, in a form from which Triton can see that."""
    return size // UNIT * UNIT if UNIT > 1 else size


@triton.jit
def is_aligned(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) % 16 == 0


@triton.jit
def known_aligned(pointer: tl.tensor) -> tl.tensor:
    """A new value, because a hint on the pointer itself would hold in every branch."""
    return tl.multiple_of(multiple(pointer.to(tl.int64), 16).to(pointer.dtype), 16)


def within_rank(
    axes: Sequence[BatchAxis], rank: int, arrays: int
) -> Iterator[tuple[list[BatchAxis], list[int]]]:
    """For a kernel that walks just `rank` axes: its axes and each array's offset, for each launch.

    The host loops over the shortest.
    """
    surplus = range(len(axes) - rank)
    looped = (
        sorted(range(len(axes)), key=lambda n: axes[n].length)[: len(surplus)] if surplus else []
    )
    walked = [axis for n, axis in enumerate(axes) if n not in looped]
    walked = [BatchAxis(1, (0,) * arrays)] * (rank - len(walked)) + walked
    for index in itertools.product(*(range(axes[n].length) for n in looped)):
        steps = [*zip(index, looped, strict=True)]
        yield walked, [sum(i * axes[n].strides[own] for i, n in steps) for own in range(arrays)]
