"""The microkernel: a few rows of A times one panel of B, with the sums held in registers.

A is rows of one chunk each, `row_pitch` apart. A panel of B is a chunk's rows, `columns` wide and
back to back.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Packed, Value, inline, kernel, pack_list, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.device import Device
from dynops.core.dtypes import DType

# Estimates. They choose among tilings, and never change a result.
FMA_NANOSECONDS = 0.17  # for a vector


CHUNK = 256  # part of the result's definition: it must never depend on a shape
ROWS = 6
UNROLL, STRIDED_UNROLL = 4, 2  # steps along K in one turn of the loop
MIN_SUMS = 8  # two FMA units, four cycles deep
PREFETCH_STEPS = 16  # how far ahead in a panel

PAIRS = np.dtype(np.uint32)  # two bfloat16 along K. The earlier is in the top half, and goes first

Sums = tuple[Value, ...]  # row by row


def earlier_of(pairs: Value) -> Value:
    return (pairs.view(PAIRS) & 0xFFFF_0000).view(np.float32)


def later_of(pairs: Value) -> Value:
    return (pairs.view(PAIRS) << 16).view(np.float32)


@dataclass(frozen=True)
class Microkernel:
    vector: VectorType
    vectors: int  # in a row
    stored: DType  # of the panels
    rows: int = ROWS
    paired: bool = False  # whether each number of A and B is really a pair
    woven: int = 1  # rows of A interleaved in each row, and so repeats of each column of B
    flushes: bool = True  # whether pairs may go to the instruction that flushes subnormals

    def __repr__(self) -> str:
        sides = f"{self.rows * self.woven} x {self.columns // self.woven}"
        return f"{sides} of {'pairs' if self.paired else self.stored}"

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes

    @property
    def reach(self) -> int:
        """How many panels to take at once, so that there are enough sums to hide FMA latency."""
        return 2 if self.rows * self.vectors < MIN_SUMS - 2 else 1

    @property
    def row_pitch(self) -> int:
        """The extra line keeps the rows in different cache sets."""
        return CHUNK * self.vector.itemsize + CACHE_LINE

    @property
    def panel_row_bytes(self) -> int:
        return self.columns * self.stored.itemsize

    @property
    def sums_row_bytes(self) -> int:
        return self.vectors * self.vector.nbytes

    @property
    def splits_pairs(self) -> bool:
        return self.stored == PAIRS and not self.paired

    @property
    def a_step(self) -> int:
        return self.vector.itemsize * (2 if self.splits_pairs else self.woven)

    def broadcast(self, a: Bytes) -> Value:
        if self.woven == 1:
            return self.vector.broadcast(a)
        return simd.take(self.vector.with_lanes(self.woven).load(a), 0, self.vector.lanes)

    def add(self, left: Value, right: Value, total: Value) -> Value:
        if not self.paired:
            return simd.fma(left, right, total)
        if self.flushes:
            return simd.dot_bfloat16(left, right, total)
        total = simd.fma(earlier_of(left), earlier_of(right), total)
        return simd.fma(later_of(left), later_of(right), total)


@functools.cache
def microkernel(real: DType, device: Device) -> Microkernel:
    """Six rows of sums fill three quarters of the registers; the rest hold A and B."""
    vector = VectorType(real, device.lanes(real.itemsize))
    return Microkernel(vector, device.vector_registers // 8, real)


class Strides(NamedTuple):
    a_row: int
    a_step: int
    b_step: int
    b_panel: int
    ahead: int | None = None  # from the row of B that is read to the one that is prefetched


def packed_strides(tile: Microkernel, panel_pitch: int = 0) -> Strides:
    b_step = tile.panel_row_bytes
    return Strides(tile.row_pitch, tile.a_step, b_step, panel_pitch, PREFETCH_STEPS * b_step)


def zeros(vector: VectorType, count: int) -> Sums:
    return (vector.splat(0),) * count


def load_vectors(vector: VectorType, at: Bytes, count: int) -> Sums:
    return tuple(vector.load(at + v * vector.nbytes) for v in range(count))


def store_vectors(vector: VectorType, at: Bytes, values: Sequence[Value]) -> None:
    for v, value in enumerate(values):
        simd.store(at + v * vector.nbytes, value)


def start_sums(tile: Microkernel, panels: int, c: Bytes, c_pitch: int) -> Sums:
    for row in range(tile.rows):
        for line in range(0, panels * tile.sums_row_bytes, CACHE_LINE):
            prefetch(c + row * c_pitch + line, True)
    return zeros(tile.vector, tile.rows * panels * tile.vectors)


def add_outer_product(
    tile: Microkernel, sums: Sums, a: Bytes, rights: Sequence[Value], a_pitch: int
) -> Sums:
    lefts = (tile.broadcast(a + row * a_pitch) for row in range(tile.rows))
    pairs = ((left, right) for left in lefts for right in rights)
    return tuple(tile.add(*pair, total) for pair, total in zip(pairs, sums, strict=True))


def add_products(
    tile: Microkernel, steps: int, sums: Sums, a: Bytes, b: Bytes, strides: Strides
) -> Sums:
    a_row, a_step, b_step, b_panel, ahead = strides
    vector, width = tile.vector, tile.vector.lanes * tile.stored.itemsize
    stored = vector.dtype if tile.stored == PAIRS else tile.stored  # pairs are not converted
    panels = range(len(sums) // (tile.rows * tile.vectors))
    offsets = [panel * b_panel + v * width for panel in panels for v in range(tile.vectors)]
    for step in range(steps):
        left, row = a + step * a_step, b + step * b_step
        # Short packed rows share a cache line, which is prefetched only once.
        shares_a_line = isinstance(b_step, int) and step * b_step % CACHE_LINE >= b_step
        if ahead is not None and not shares_a_line:
            for offset in offsets[:: max(1, CACHE_LINE // width)]:
                prefetch(row + ahead + offset)
        rights = [vector.load_from(row + offset, stored) for offset in offsets]
        if tile.splits_pairs:
            sums = add_outer_product(tile, sums, left, [*map(earlier_of, rights)], a_row)
            left, rights = left + vector.itemsize, [*map(later_of, rights)]
        sums = add_outer_product(tile, sums, left, rights, a_row)
    return sums


def store_sums(tile: Microkernel, accumulate: bool, sums: Sums, c: Bytes, c_pitch: int) -> None:
    for index, total in enumerate(sums):
        row, v = divmod(index, len(sums) // tile.rows)
        at = c + row * c_pitch + v * tile.vector.nbytes
        simd.store(at, tile.vector.load(at) + total if accumulate else total)


@inline
def end_sums(tile: Microkernel, sums: Sums, c: Bytes, c_pitch: int, accumulate: int) -> None:
    """`store_sums`, where `accumulate` is known only at run time."""
    if accumulate:
        store_sums(tile, True, sums, c, c_pitch)
    else:
        store_sums(tile, False, sums, c, c_pitch)


def prefetch_next_rows(tile: Microkernel, a: Bytes, panel: int) -> None:
    """One line of each of the next rows of A for each panel: a block has about as many."""
    for row in range(tile.rows, 2 * tile.rows):
        prefetch(a + row * tile.row_pitch + panel * CACHE_LINE)


@inline
def add_all_products(
    tile: Microkernel, unroll: int, sums: Sums, a: Bytes, b: Bytes, strides: Strides, depth: int
) -> Sums:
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
    """C = A B or C += A B, for `tile.rows` rows and whole panels."""
    panel, strides = 0, packed_strides(tile, panel_pitch)
    for count in sorted({tile.reach, 1}, reverse=True):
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
    """As `multiply_panels`, on operands that need not be packed. A step is along K."""
    strides = Strides(a_pitch, a_step, b_step, panel_pitch)
    for panel in range(panels):
        right, at = b + panel * panel_pitch, c + panel * tile.sums_row_bytes
        sums = start_sums(tile, 1, at, c_pitch)
        sums = add_all_products(tile, STRIDED_UNROLL, sums, a, right, strides, depth)
        end_sums(tile, sums, at, c_pitch, accumulate)


@functools.cache
def row_routines(tile: Microkernel, *, is_strided: bool = False) -> Packed:
    """The kernel for 1 row, 2 rows and so on, so that no M needs another."""
    multiply = multiply_strided if is_strided else multiply_panels
    return pack_list([multiply.compile(tile=replace(tile, rows=n + 1)) for n in range(ROWS)])


@inline
def next_rows(left: int) -> int:
    """How many of the rows that are left to take. Under four, too few sums hide FMA latency."""
    return 4 if ROWS < left <= 8 else min(left, ROWS)
