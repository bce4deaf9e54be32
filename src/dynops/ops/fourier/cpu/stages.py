"""Stages: the small kernels that a tile passes through, called by address from a list.

Each compiles once for a dtype and a building block. A new FFT length is only a new list.

A tile is the group of frames that the stages take at once. In a stage's record, strides, pitches
and offsets are in bytes. The package's `__init__.py` defines bundles, folds, points and places.
"""

from collections.abc import Callable
from typing import NamedTuple

from dynops.compiler import Bytes, Mutable, Packed, Pointer, Record, inline, pack_record
from dynops.compiler.kernel import Kernel
from dynops.compiler.pointers import address_of, fields
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.core.spec import ceil_div

Offsets = Callable[[str], int]  # where a named region starts in the scratch

MAX_FRAMES = 24  # in a tile


class FrameTile(Mutable):
    """The frames that the stages work on. The lists repeat one if a bundle has lanes to spare."""

    frames: int  # how many frames there are, without the repeats
    sources: Pointer[Bytes]  # each frame's contiguous samples, in the compute dtype
    targets: Pointer[Bytes]  # where each frame's bin 0 goes
    numbers: Pointer[int]  # each frame's number in its clip
    weights: Bytes  # the window, laid out like a frame's samples
    scratch: Bytes  # this thread's scratch, into which stages hold offsets
    next_write: Bytes  # how far the output has been prefetched
    write_step: int  # the bytes by which that moves on for each point that a stage handles
    next_read: Bytes  # how far the next tile's new samples have been prefetched
    read_step: int  # the bytes by which that moves on for each point that the last stage handles


class Stage(Record):
    """The record of a stage, run as `routine(stage, tile)`. Each kind adds its own arguments."""

    routine: int  # the address of the compiled kernel


class BinLayout(NamedTuple):
    """The layout of a spectrum, in bytes from its bin 0."""

    stride: int  # from bin to bin
    imag_offset: int  # from a real part to its imaginary part
    parts: int = 2  # 2 for complex entries; 1 for real ones, which have no use for `imag_offset`


def stage(kernel: Kernel, record: type[Stage], **arguments: object) -> Packed:
    """Compile a stage and fill its record.

    The arguments that are not fields of the record are the kernel's compile-time constants. Offsets
    are plain arguments, because one kind of stage runs on several regions, or on parts of one.
    """
    values = {name: arguments.pop(name) for name in fields(record) if name != "routine"}
    return pack_record(record, routine=kernel.compile(**arguments), **values)


def look_ahead(vector: VectorType, points: int, at: Bytes, step: int, for_writing: bool) -> Bytes:
    """Prefetch the share of memory that goes with `points` points, and return where that ends.

    A little in every loop keeps memory busy while the core computes; a burst would stall it.
    """
    for line in range(ceil_div(points * vector.nbytes, CACHE_LINE)):  # half the points' own bytes
        prefetch(at + line * CACHE_LINE, for_writing)
    return at + points * step


@inline
def run_stages(stages: Pointer[Stage], tile: FrameTile) -> None:
    """Run a null-terminated list of stages on a tile."""
    while address_of(stages[0]):
        call(stages[0].routine, stages[0], tile)
        stages += 1
