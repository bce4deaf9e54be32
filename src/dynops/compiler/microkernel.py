"""The GEMM microkernel: a few rows of A times a panel of B, with the sums held in registers.

Each step along K adds an outer product: a number from each row of A is broadcast, and multiplied by
the vectors of one row of B. `add_products` emits those steps for matmul's blocked, streaming and
narrow strategies, and for the two kernels here, which serve the LU, the STFT's DFT and `tl.gemm`.

K is cut into chunks of `CHUNK`. Packed, A is rows of one chunk each, `row_pitch` bytes apart. A
panel of B is a chunk's rows, each `columns` wide, back to back.

A `tile` here is a `Microkernel`: the block of C whose sums are in registers. It is not a step's
unit of work. Pitches and strides are in bytes, and `depth` counts steps along K.

Where B is complex, so is A, and each of its rows makes two lines of sums, one for each part.
`ops/matmul/cpu/complexes.py` combines them. Rows and columns always count whole entries.

bfloat16 may be packed in pairs: two neighbours along K in one 32-bit lane, so that a step covers
both. One instruction multiplies and adds pairs, but it flushes subnormals: it treats them as zero.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Packed, Value, inline, kernel, pack_list, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.device import Device
from dynops.core.dtypes import DType, part_dtype, parts

# The estimated time of one vector FMA. It chooses among tilings, and never changes a result.
FMA_NANOSECONDS = 0.17

CHUNK = 256  # part of the result's definition: it must never depend on a shape
ROWS = 6  # the rows of A that the usual microkernel takes at once
UNROLL, STRIDED_UNROLL = 4, 2  # steps along K in one turn of the loop
MIN_SUMS = 8  # the independent sums that keep two FMA units busy, at four cycles each
PREFETCH_STEPS = 16  # how many rows ahead a packed panel is prefetched

PAIRS = np.dtype(np.uint32)  # two bfloat16 along K. The earlier is in the top half, and goes first

Sums = tuple[Value, ...]  # a tile's accumulators, row by row


def chunk_for(dtype: DType) -> int:
    """The entries along K in a chunk. Each part of a complex result, too, gets `CHUNK` products."""
    return CHUNK // parts(dtype)


def earlier_of(pairs: Value) -> Value:
    """The bfloat16 of each pair that comes first along K, as a float32."""
    return (pairs.view(PAIRS) & 0xFFFF_0000).view(np.float32)


def later_of(pairs: Value) -> Value:
    """The bfloat16 of each pair that comes second along K, as a float32."""
    return (pairs.view(PAIRS) << 16).view(np.float32)


@dataclass(frozen=True)
class Microkernel:
    """The shape and number formats of a register tile of sums. It is a compile-time constant."""

    vector: VectorType
    vectors: int  # how many vectors a row of sums has
    stored: DType  # the dtype of B in memory
    rows: int = ROWS  # of A
    paired: bool = False  # whether A and B both hold pairs of bfloat16
    interleaved: int = 1  # how many rows of A share a vector; B's columns repeat as often
    flushes: bool = True  # whether pairs may go to the instruction that flushes subnormals

    def __repr__(self) -> str:
        sides = f"{self.rows * self.interleaved} x {self.columns // self.interleaved}"
        return f"{sides} of {'pairs' if self.paired else self.stored}"

    @property
    def parts(self) -> int:
        """How many real numbers an entry has."""
        return parts(self.stored)

    @property
    def itemsize(self) -> int:
        """The bytes of one entry of the sums."""
        return self.parts * self.vector.itemsize

    @property
    def chunk(self) -> int:
        return chunk_for(self.stored)

    @property
    def lines(self) -> int:
        """How many lines of sums there are, each of `vectors`."""
        return self.parts * self.rows

    @property
    def per_vector(self) -> int:
        """How many entries a vector holds."""
        return self.vector.lanes // self.parts

    @property
    def columns(self) -> int:
        return self.vectors * self.per_vector

    @property
    def reach(self) -> int:
        """How many panels to take at once, so that there are enough sums to hide FMA latency."""
        return 2 if self.rows * self.vectors < MIN_SUMS - 2 else 1

    @property
    def row_pitch(self) -> int:
        """The bytes between packed rows of A. An extra line keeps them in different cache sets."""
        return self.chunk * self.itemsize + CACHE_LINE

    @property
    def panel_row_bytes(self) -> int:
        return self.columns * self.stored.itemsize

    @property
    def sums_row_bytes(self) -> int:
        return self.vectors * self.vector.nbytes

    @property
    def splits_pairs(self) -> bool:
        """Whether B alone holds pairs, so that a step takes two numbers from each row of A."""
        return self.stored == PAIRS and not self.paired

    @property
    def a_step(self) -> int:
        """The bytes that one step along K takes from a packed row of A."""
        return self.itemsize * (2 if self.splits_pairs else self.interleaved)

    def broadcast(self, a: Bytes) -> Value:
        if self.interleaved == 1:
            return self.vector.broadcast(a)
        return simd.take(self.vector.with_lanes(self.interleaved).load(a), 0, self.vector.lanes)

    def add(self, left: Value, right: Value, total: Value) -> Value:
        """`total + left * right`. For pairs, both products are added, the earlier first."""
        if not self.paired:
            return simd.fma(left, right, total)
        if self.flushes:
            return simd.dot_bfloat16(left, right, total)
        total = simd.fma(earlier_of(left), earlier_of(right), total)
        return simd.fma(later_of(left), later_of(right), total)


@functools.cache
def microkernel(dtype: DType, device: Device) -> Microkernel:
    """The usual tile for a device. Its sums fill 3/4 of the registers; the rest hold A and B."""
    real = part_dtype(dtype)
    vector = VectorType(real, device.lanes(real.itemsize))
    return Microkernel(vector, device.vector_registers // 8, dtype, ROWS // parts(dtype))


class Strides(NamedTuple):
    """The distances, in bytes, by which a microkernel moves through A and B. A step is along K."""

    a_row: int  # from one row of A to the next
    a_step: int
    b_step: int  # a constant if B is packed, else a run-time value
    b_panel: int  # from one panel of B to the next
    ahead: int | None = None  # how far past each row of B to prefetch, if B is not packed


def packed_strides(tile: Microkernel, panel_pitch: int = 0) -> Strides:
    """The strides of packed operands, which are constants apart from the panels' pitch."""
    return Strides(tile.row_pitch, tile.a_step, tile.panel_row_bytes, panel_pitch)


def zeros(vector: VectorType, count: int) -> Sums:
    return (vector.splat(0),) * count


def load_vectors(vector: VectorType, at: Bytes, count: int) -> Sums:
    return tuple(vector.load(at + v * vector.nbytes) for v in range(count))


def store_vectors(vector: VectorType, at: Bytes, values: Sequence[Value]) -> None:
    for v, value in enumerate(values):
        simd.store(at + v * vector.nbytes, value)


def start_sums(tile: Microkernel, panels: int, c: Bytes, c_pitch: int) -> Sums:
    """Zeroed sums for `panels` panels. The part of C that they will go to is prefetched."""
    for row in range(tile.rows):
        for line in range(0, panels * tile.sums_row_bytes, CACHE_LINE):
            prefetch(c + row * c_pitch + line, True)  # for writing
    return zeros(tile.vector, tile.lines * panels * tile.vectors)


def add_outer_product(
    tile: Microkernel, sums: Sums, a: Bytes, rights: Sequence[Value], a_pitch: int
) -> Sums:
    """Add one step: a column of A, which starts at `a`, times the row of B in `rights`."""
    lines = product(range(tile.rows), range(0, tile.itemsize, tile.vector.itemsize))
    lefts = (tile.broadcast(a + (row * a_pitch + part)) for row, part in lines)
    pairs = ((left, right) for left in lefts for right in rights)
    return tuple(tile.add(*pair, total) for pair, total in zip(pairs, sums, strict=True))


def add_products(
    tile: Microkernel, steps: int, sums: Sums, a: Bytes, b: Bytes, strides: Strides
) -> Sums:
    """Add `steps` unrolled steps along K, over as many adjacent panels as `sums` has room for."""
    a_row, a_step, b_step, b_panel, ahead = strides
    vector, width = tile.vector, tile.panel_row_bytes // tile.vectors
    # Pairs are not converted.
    stored = vector.dtype if tile.stored == PAIRS else part_dtype(tile.stored)
    panels = range(len(sums) // (tile.lines * tile.vectors))
    offsets = [panel * b_panel + v * width for panel in panels for v in range(tile.vectors)]
    if isinstance(b_step, int):  # B is packed. Prefetches between the steps would spill sums
        for panel, line in product(panels, range(0, steps * b_step, CACHE_LINE)):
            prefetch(b + panel * b_panel + (PREFETCH_STEPS * b_step + line))
    for step in range(steps):
        left, row = a + step * a_step, b + step * b_step
        if ahead is not None:
            for offset in offsets[:: max(1, CACHE_LINE // width)]:
                prefetch(row + ahead + offset)
        rights = [vector.load_from(row + offset, stored) for offset in offsets]
        if tile.splits_pairs:
            sums = add_outer_product(tile, sums, left, [*map(earlier_of, rights)], a_row)
            left, rights = left + vector.itemsize, [*map(later_of, rights)]
        sums = add_outer_product(tile, sums, left, rights, a_row)
    return sums


def store_sums(tile: Microkernel, accumulate: bool, sums: Sums, c: Bytes, c_pitch: int) -> None:
    """Write a tile's sums to C, or add them to it."""
    for index, total in enumerate(sums):
        row, v = divmod(index, len(sums) // tile.rows)
        at = c + row * c_pitch + v * tile.vector.nbytes
        simd.store(at, tile.vector.load(at) + total if accumulate else total)


@inline
def end_sums(tile: Microkernel, sums: Sums, c: Bytes, c_pitch: int, accumulate: int) -> None:
    """Write a tile's sums to C or add them to it, where the choice is known only at run time."""
    if accumulate:
        store_sums(tile, True, sums, c, c_pitch)
    else:
        store_sums(tile, False, sums, c, c_pitch)


def prefetch_next_rows(tile: Microkernel, a: Bytes, panel: int, lines: int = 1) -> None:
    """Prefetch a few cache lines of each of the next rows of A. Each panel takes further ones."""
    for row in range(tile.rows, 2 * tile.rows):
        for line in range(lines):
            prefetch(a + (row * tile.row_pitch + (lines * panel + line) * CACHE_LINE))


@inline
def add_all_products(
    tile: Microkernel, unroll: int, sums: Sums, a: Bytes, b: Bytes, strides: Strides, depth: int
) -> Sums:
    """Add `depth` steps along K, `unroll` in each turn of a loop and then the rest one by one."""
    for steps, turns in (unroll, depth // unroll), (1, depth % unroll):
        for _ in range(turns):
            sums = add_products(tile, steps, sums, a, b, strides)
            a += steps * strides.a_step
            b += steps * strides.b_step
    return sums


@kernel
def multiply_panels(
    a: Bytes,
    b: Bytes,
    panel_pitch: int,
    panels: int,
    depth: int,
    c: Bytes,
    c_pitch: int,
    accumulate: int,
    *,
    tile: Microkernel,
) -> None:
    """Compute C = A B or C += A B from packed operands, for `tile.rows` rows and whole panels."""
    panel, strides = 0, packed_strides(tile, panel_pitch)
    for count in sorted({tile.reach, 1}, reverse=True):  # then any last panel on its own
        while panel + count <= panels:
            prefetch_next_rows(tile, a, panel)
            right, at = b + panel * panel_pitch, c + panel * tile.sums_row_bytes
            sums = start_sums(tile, count, at, c_pitch)
            sums = add_all_products(tile, UNROLL, sums, a, right, strides, depth)
            end_sums(tile, sums, at, c_pitch, accumulate)
            panel += count


@kernel
def multiply_strided(
    a: Bytes,
    a_pitch: int,
    a_step: int,
    b: Bytes,
    b_step: int,
    panel_pitch: int,
    panels: int,
    depth: int,
    c: Bytes,
    c_pitch: int,
    accumulate: int,
    *,
    tile: Microkernel,
) -> None:
    """Compute C = A B or C += A B from operands with any strides, which are already in the cache.

    It stays apart from `multiply_panels`, whose constant strides take no registers.
    """
    strides = Strides(a_pitch, a_step, b_step, panel_pitch)
    for panel in range(panels):
        right, at = b + panel * panel_pitch, c + panel * tile.sums_row_bytes
        sums = start_sums(tile, 1, at, c_pitch)
        sums = add_all_products(tile, STRIDED_UNROLL, sums, a, right, strides, depth)
        end_sums(tile, sums, at, c_pitch, accumulate)


@functools.cache
def row_routines(tile: Microkernel, *, is_strided: bool = False) -> Packed:
    """The compiled kernels for 1 row, 2 rows and so on, so that no M needs another."""
    multiply = multiply_strided if is_strided else multiply_panels
    return pack_list([multiply.compile(tile=replace(tile, rows=n + 1)) for n in range(ROWS)])


@inline
def next_rows(left: int) -> int:
    """How many of the remaining rows to take next.

    Under four rows, too few sums hide the FMA's latency, so 7 or 8 are split in two.
    """
    return 4 if ROWS < left <= 8 else min(left, ROWS)
