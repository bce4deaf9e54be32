"""What a strategy is asked to size, what it answers, and the rules that all of them follow."""

import math
from typing import NamedTuple

from dynops.compiler.microkernel import FMA_NANOSECONDS, Microkernel
from dynops.core.device import Device
from dynops.core.dtypes import name_of
from dynops.core.spec import ceil_div, round_up
from dynops.ops.matmul.settings import MatmulSettings

FEW_ROWS = 32  # up to this M, `b` is streamed: it is used too little to be packed in large blocks
PAIRED_ROWS = 5  # from this M, putting bfloat16 in pairs pays
L2_SHARES = 4  # a packed block of `b` takes one, and the next, on its way in, another

COPY_FMAS = 8  # copying a vector takes as long as this many FMAs
TILE_NANOSECONDS = 10
MAX_TILE_NANOSECONDS = 300e6  # so that Ctrl-C is seen


class Job(NamedTuple):
    """A product as it is to be computed, and the CPU that will do it."""

    whole: MatmulSettings  # the whole product, perhaps transposed
    settings: MatmulSettings  # what the first step computes: the same, unless K is split
    chunks: int  # into how many items K is split, or 1
    depth: int  # K, for one item of `settings`
    full: Microkernel  # the device's usual one
    device: Device
    threads: int

    @property
    def chunk_depth(self) -> int:
        """How much of K a buffer for one chunk must hold."""
        return min(max(self.depth, 1), self.settings.chunk)

    @property
    def is_paired(self) -> bool:
        """Whether `a` and `b` go into bfloat16 pairs, for the dot instruction."""
        p = self.settings
        both = all(name_of(x.dtype) == "bfloat16" and x.dtype.isnative for x in (p.a, p.b))
        return self.device.dots_bfloat16 and both and (p.packed or p.m >= PAIRED_ROWS) and p.k > 0

    def even_parts(self, least: int, tile: Microkernel) -> int:
        """Into how many parts to cut an item, from `least` up, so that all threads get as many."""
        p = self.settings
        least = max(least, parts_for_ctrl_c(p.m, p.n, self.depth, tile))
        return round_up(least, self.threads // math.gcd(self.threads, p.batch))


class Tiles(NamedTuple):
    """A strategy's choices. A pitch is the bytes between a buffer's rows, or `b`'s panels."""

    strategy: str
    why: str
    registers: Microkernel
    tile_m: int
    tile_n: int
    buffers: dict[str, int]  # bytes, for each thread
    a_pitch: int = 0
    b_pitch: int = 0
    sums_pitch: int = 0
    block_n: int = 0  # columns of `b` packed at once
    span: int = 0  # how much of K is copied at once
    slab: int = 0  # how much of K a microkernel takes at once
    heights: tuple[int, ...] = ()  # the numbers of rows that have a microkernel
    family: int = 0  # which of `FAMILY_LINES` a direct tile belongs to


def part_length(length: int, parts: int, unit: int) -> int:
    """The length, in whole units, of each of so many nearly equal parts."""
    return round_up(ceil_div(length, parts), unit)


def rough_nanoseconds(m: int, n: int, k: int, tile: Microkernel) -> float:
    """The time of an m x n x k product, from its FMAs and one copy of each matrix.

    It counts threads and sizes tiles, which must be known before `costs.py` can do better.
    """
    vectors = ceil_div(n, tile.per_vector)  # in a row of `b` or of the result
    fmas = tile.parts * m * vectors * k
    copied_vectors = k * (m / tile.per_vector + vectors) + m * vectors
    return TILE_NANOSECONDS + FMA_NANOSECONDS * (fmas + COPY_FMAS * copied_vectors)


def parts_for_ctrl_c(m: int, n: int, k: int, tile: Microkernel) -> int:
    """Into how many parts to cut a product, so that none keeps Ctrl-C waiting."""
    return 1 + math.floor(rough_nanoseconds(m, n, k, tile) / MAX_TILE_NANOSECONDS)
