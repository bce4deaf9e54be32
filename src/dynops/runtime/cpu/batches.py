"""Finding an item of a batch in a CPU kernel, in up to three arrays at once."""

from collections.abc import Sequence

from dynops.compiler import Packed, Pointer, Record, inline, pack_record
from dynops.compiler.pointers import address_of
from dynops.core.batches import BatchAxis


class Axis(Record):
    """A batch axis: its length, and its stride in bytes in each of three arrays."""

    length: int
    first: int
    second: int
    third: int


def pack_axes(axes: Sequence[BatchAxis]) -> list[Packed]:
    """Pack batch axes for `locate`, innermost first."""
    padded = [(length, *strides, 0, 0)[:4] for length, strides in reversed(axes)]
    return [pack_record(Axis, length=n, first=a, second=b, third=c) for n, a, b, c in padded]


@inline
def locate(axes: Pointer[Axis], index: int) -> tuple[int, int, int]:
    """The byte offset of one item of the batch, in each array."""
    first, second, third = 0, 0, 0
    while index:  # at 0, all the remaining positions are 0
        axis = axes[0]
        axes += 1
        # The list ends with a null. Its last axis is the outermost, which needs no division.
        index, position = divmod(index, axis.length) if address_of(axes[0]) else (0, index)
        first += position * axis.first
        second += position * axis.second
        third += position * axis.third
    return first, second, third
