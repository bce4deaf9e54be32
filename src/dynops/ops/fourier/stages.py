"""Stages: the small kernels that a tile passes through, called by address from a list.

Each compiles once for a dtype and a building block. A new FFT length is only a new list.
"""

from typing import Any, NamedTuple

from dynops.lang import Bytes, Mutable, Packed, Pointer, Record, inline, pack
from dynops.lang.kernel import Kernel
from dynops.lang.pointers import address_of, fields
from dynops.lang.system import call


class Tile(Mutable):
    """What the stages work on. The lists have one entry for each frame of the tile."""

    sources: Pointer[Bytes]  # contiguous samples, in the compute dtype
    targets: Pointer[Bytes]  # where bin 0 goes
    weights: Bytes  # one complex entry for each point of a frame
    scratch: Bytes  # this thread's; stages hold offsets into it


class Stage(Record):
    """Each kind of stage extends this with its own arguments. It runs as `routine(stage, tile)`."""

    routine: int


class BinLayout(NamedTuple):
    """Where a spectrum goes, in bytes from its bin 0."""

    stride: int  # from bin to bin
    imag_offset: int  # from a real part to its imaginary part

    def is_dense(self, itemsize: int) -> bool:
        return self == (2 * itemsize, itemsize)


def stage(kernel: Kernel, record: type[Stage], **arguments: Any) -> Packed:
    """The arguments that are not fields of the record are the kernel's compile-time constants."""
    values = {name: arguments.pop(name) for name in fields(record) if name != "routine"}
    return pack(record, routine=kernel.compile(**arguments), **values)


@inline
def run_stages(stages: Pointer[Stage], tile: Tile) -> None:
    while address_of(stages[0]):
        call(stages[0].routine, stages[0], tile)
        stages += 1
