"""The register tile: a few rows of A times one panel of B, with the sums held in registers.

A is rows of one chunk each, `row_pitch` apart. A panel of B is a chunk's rows, `columns` wide and
back to back.
"""

import functools
from dataclasses import dataclass

from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.lang import (
    Bytes,
    Packed,
    Static,
    Value,
    generator,
    inline,
    kernel,
    pack_list,
    simd,
)
from dynops.lang.simd import Vector
from dynops.lang.system import CACHE_LINE, prefetch

CHUNK = 256  # part of the result's definition: it must never depend on a shape
ROWS = 6
UNROLL = 4
PREFETCH_STEPS = 16  # how far ahead in a panel

Sums = tuple[Value, ...]  # row by row


@dataclass(frozen=True)
class RegisterTile(Static):
    vector: Vector
    vectors: int  # in a row
    stored: DType  # of the panels
    rows: int = ROWS

    def __repr__(self) -> str:
        return f"{self.rows} x {self.columns} of {self.stored}"

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes

    @property
    def row_pitch(self) -> int:
        """The extra line keeps the rows in different cache sets."""
        return CHUNK * self.vector.itemsize + CACHE_LINE

    @property
    def panel_row_bytes(self) -> int:
        return self.columns * self.stored.itemsize


@functools.cache
def register_tile(real: DType, device: Device, stored: DType | None = None) -> RegisterTile:
    """Six rows of sums fill three quarters of the registers; the rest hold A and B."""
    vector = Vector(real, device.lanes(real.itemsize))
    return RegisterTile(vector, device.vector_registers // 8, real if stored is None else stored)


@generator
def zeros(vector: Vector, count: int) -> Sums:
    return (vector.splat(0),) * count


@generator
def start_sums(tile: RegisterTile, c: Bytes, c_pitch: int) -> Sums:
    for row in range(tile.rows):
        for line in range(0, tile.vectors * tile.vector.nbytes, CACHE_LINE):
            prefetch(c + row * c_pitch + line, True)
    return zeros(tile.vector, tile.rows * tile.vectors)


@generator
def add_products(tile: RegisterTile, steps: int, sums: Sums, a: Bytes, b: Bytes) -> Sums:
    vector, width = tile.vector, tile.vector.lanes * tile.stored.itemsize
    for line in range(0, steps * tile.panel_row_bytes, CACHE_LINE):
        prefetch(b + (PREFETCH_STEPS * tile.panel_row_bytes + line))
    for k in range(steps):
        at = b + k * tile.panel_row_bytes
        rights = [vector.load_from(at + v * width, tile.stored) for v in range(tile.vectors)]
        updated = []
        for row in range(tile.rows):
            left = vector.broadcast(a + (row * tile.row_pitch + k * vector.itemsize))
            for v, right in enumerate(rights):
                updated.append(simd.fma(left, right, sums[row * tile.vectors + v]))
        sums = tuple(updated)
    return sums


@generator
def store_sums(tile: RegisterTile, accumulate: bool, sums: Sums, c: Bytes, c_pitch: int) -> None:
    for index, total in enumerate(sums):
        row, v = divmod(index, tile.vectors)
        at = c + row * c_pitch + v * tile.vector.nbytes
        simd.store(at, tile.vector.load(at) + total if accumulate else total)


@generator
def prefetch_next_rows(tile: RegisterTile, a: Bytes, panel: int) -> None:
    """One line of each of the next rows of A for each panel: a block has about as many."""
    for row in range(tile.rows, 2 * tile.rows):
        prefetch(a + row * tile.row_pitch + panel * CACHE_LINE)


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
    tile: RegisterTile,
) -> None:
    """C = A B or C += A B, for `tile.rows` rows and whole panels."""
    for panel in range(panels):
        prefetch_next_rows(tile, a, panel)
        sums, left, right = start_sums(tile, c, c_pitch), a, b + panel * panel_pitch
        for _ in range(depth // UNROLL):
            sums = add_products(tile, UNROLL, sums, left, right)
            left += UNROLL * tile.vector.itemsize
            right += UNROLL * tile.panel_row_bytes
        for _ in range(depth % UNROLL):
            sums = add_products(tile, 1, sums, left, right)
            left += tile.vector.itemsize
            right += tile.panel_row_bytes
        if accumulate:
            store_sums(tile, True, sums, c, c_pitch)
        else:
            store_sums(tile, False, sums, c, c_pitch)
        c += tile.vectors * tile.vector.nbytes


@functools.cache
def row_routines(tile: RegisterTile) -> Packed:
    """`multiply_panels` for 1 row, 2 rows and so on, so that no M needs another kernel."""
    shapes = [RegisterTile(tile.vector, tile.vectors, tile.stored, n + 1) for n in range(ROWS)]
    return pack_list([multiply_panels.compile(tile=shape) for shape in shapes])


@inline
def next_rows(left: int) -> int:
    """How many of the rows that are left to take. Under four, too few sums hide FMA latency."""
    return 4 if ROWS < left <= 8 else min(left, ROWS)
