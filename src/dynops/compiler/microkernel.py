"""The microkernel: a few rows of A times one panel of B, with the sums held in registers.

A is rows of one chunk each, `row_pitch` apart. A panel of B is a chunk's rows, `columns` wide and
back to back.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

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
UNROLL = 4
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
def microkernel(real: DType, device: Device, stored: DType | None = None) -> Microkernel:
    """Six rows of sums fill three quarters of the registers; the rest hold A and B."""
    vector = VectorType(real, device.lanes(real.itemsize))
    return Microkernel(vector, device.vector_registers // 8, real if stored is None else stored)


def zeros(vector: VectorType, count: int) -> Sums:
    return (vector.splat(0),) * count


def load_vectors(vector: VectorType, at: Bytes, count: int) -> Sums:
    return tuple(vector.load(at + v * vector.nbytes) for v in range(count))


def store_vectors(vector: VectorType, at: Bytes, values: Sequence[Value]) -> None:
    for v, value in enumerate(values):
        simd.store(at + v * vector.nbytes, value)


def start_sums(tile: Microkernel, panels: int, c: Bytes, c_pitch: int) -> Sums:
    for row in range(tile.rows):
        for line in range(0, panels * tile.vectors * tile.vector.nbytes, CACHE_LINE):
            prefetch(c + row * c_pitch + line, True)
    return zeros(tile.vector, tile.rows * panels * tile.vectors)


def add_outer_product(
    tile: Microkernel, sums: Sums, a: Bytes, rights: Sequence[Value], a_pitch: int | None = None
) -> Sums:
    pitch = tile.row_pitch if a_pitch is None else a_pitch
    lefts = (tile.broadcast(a + row * pitch) for row in range(tile.rows))
    pairs = ((left, right) for left in lefts for right in rights)
    return tuple(tile.add(*pair, total) for pair, total in zip(pairs, sums, strict=True))


def add_products(
    tile: Microkernel, steps: int, sums: Sums, a: Bytes, b: Bytes, panel_pitch: int
) -> Sums:
    vector, width = tile.vector, tile.vector.lanes * tile.stored.itemsize
    starts = [b + panel * panel_pitch for panel in range(len(sums) // (tile.rows * tile.vectors))]
    for start, line in product(starts, range(0, steps * tile.panel_row_bytes, CACHE_LINE)):
        prefetch(start + (PREFETCH_STEPS * tile.panel_row_bytes + line))
    for k in range(steps):
        rights = [
            vector.load_from(start + (k * tile.panel_row_bytes + v * width), tile.stored)
            for start, v in product(starts, range(tile.vectors))
        ]
        sums = add_outer_product(tile, sums, a + k * tile.woven * vector.itemsize, rights)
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
def finish_sums(
    tile: Microkernel,
    sums: Sums,
    a: Bytes,
    b: Bytes,
    panel_pitch: int,
    depth: int,
    c: Bytes,
    c_pitch: int,
    accumulate: int,
) -> None:
    for _ in range(depth // UNROLL):
        sums = add_products(tile, UNROLL, sums, a, b, panel_pitch)
        a += UNROLL * tile.vector.itemsize
        b += UNROLL * tile.panel_row_bytes
    for _ in range(depth % UNROLL):
        sums = add_products(tile, 1, sums, a, b, panel_pitch)
        a += tile.vector.itemsize
        b += tile.panel_row_bytes
    end_sums(tile, sums, c, c_pitch, accumulate)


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
    panel = 0
    while panel < panels:
        prefetch_next_rows(tile, a, panel)
        right, at = b + panel * panel_pitch, c + panel * tile.vectors * tile.vector.nbytes
        if tile.reach > 1 and panel + tile.reach <= panels:
            wide = start_sums(tile, tile.reach, at, c_pitch)
            finish_sums(tile, wide, a, right, panel_pitch, depth, at, c_pitch, accumulate)
            panel += tile.reach
        else:
            sums = start_sums(tile, 1, at, c_pitch)
            finish_sums(tile, sums, a, right, panel_pitch, depth, at, c_pitch, accumulate)
            panel += 1


def _add_strided(tile: Microkernel, sums: Sums, a: Bytes, a_pitch: int, b: Bytes) -> Sums:
    return add_outer_product(tile, sums, a, load_vectors(tile.vector, b, tile.vectors), a_pitch)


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
    for panel in range(panels):
        left, right, at = a, b + panel * panel_pitch, c + panel * tile.panel_row_bytes
        sums = start_sums(tile, 1, at, c_pitch)
        for _ in range(depth // 2):
            sums = _add_strided(tile, sums, left, a_pitch, right)
            sums = _add_strided(tile, sums, left + a_step, a_pitch, right + b_step)
            left, right = left + 2 * a_step, right + 2 * b_step
        if depth % 2:
            sums = _add_strided(tile, sums, left, a_pitch, right)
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
