"""The small strategy: K is one chunk and b stays in L1, so all three matrices are used in place.

Edges need no other code. The last rows repeat, and the last vector overlaps the one before it;
they store the same bits again.
"""

from dataclasses import dataclass

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import Sums, zeros
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.grid import Grid, find_tile, grid_fields
from dynops.ops.matmul.cpu.packing import Copier, store_result, to_rows
from dynops.ops.matmul.cpu.strategies import SMALL_ROWS
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import MatmulSettings
from dynops.runtime.cpu.steps import Launch

Offsets = tuple[int, ...]


@dataclass(frozen=True)
class SmallTile:
    vector: VectorType
    vectors: int
    a: DType
    b: DType
    c: DType

    def __repr__(self) -> str:
        return f"{self.vectors} x {self.vector}, {self.a} by {self.b} to {self.c}"

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes

    @property
    def count(self) -> int:
        return SMALL_ROWS * self.vectors


class Small(Grid):
    copy_b: Copier  # null unless the rows of b must first be made dense
    b_buffer: int
    copy_a: Copier  # likewise, unless converting each number of a once would pay
    a_buffer: int
    is_one_tile: int  # whether `multiply_items` can do it all


def clamped(count: int, first: int, step: int, last: int, stride: int) -> Offsets:
    """Byte offsets of `first`, `first + step`, ..., of which none passes `last`."""
    indices = [first + index * step for index in range(count)]
    return tuple(simd.minimum(index, last) * stride for index in indices)


def add_step(
    tile: SmallTile, sums: Sums, a: Bytes, rows: Offsets, b: Bytes, columns: Offsets
) -> Sums:
    rights = [tile.vector.load_from(b + column, tile.b) for column in columns]
    lefts = (tile.vector.broadcast_from(a + row, tile.a) for row in rows)
    pairs = ((left, right) for left in lefts for right in rights)
    return tuple(simd.fma(*pair, total) for pair, total in zip(pairs, sums, strict=True))


def store_tile(tile: SmallTile, sums: Sums, c: Bytes, rows: Offsets, columns: Offsets) -> None:
    places = (c + row + column for row in rows for column in columns)
    for at, total in zip(places, sums, strict=True):
        store_result(at, total, tile.c)


@inline
def multiply(
    tile: SmallTile,
    k: int,
    a: Bytes,
    rows: Offsets,
    a_step: int,
    b: Bytes,
    columns: Offsets,
    b_step: int,
) -> Sums:
    sums = zeros(tile.vector, tile.count)
    for _ in range(k):
        sums = add_step(tile, sums, a, rows, b, columns)
        a += a_step
        b += b_step
    return sums


@inline
def multiply_items(
    g: Small, tile: SmallTile, operands: Pointer[Bytes], first: int, stop: int
) -> None:
    """Where an item is one microkernel, finding it would take longer than its arithmetic."""
    a, b, c, _, m, _, k = find_tile(g, operands, first)
    a_rows = clamped(SMALL_ROWS, 0, 1, m - 1, g.a_row)
    c_rows = clamped(SMALL_ROWS, 0, 1, m - 1, g.c_row)
    columns, axis = clamped(tile.vectors, 0, 0, 0, 0), g.axes[0]
    for _ in range(first, stop):
        sums = multiply(tile, k, a, a_rows, g.a_column, b, columns, g.b_row)
        store_tile(tile, sums, c, c_rows, columns)
        a, b, c = a + axis.first, b + axis.second, c + axis.third


@kernel
def small(
    g: Small, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, tile: SmallTile
) -> None:
    lanes = tile.vector.lanes
    if tile.vectors == 1 and g.is_one_tile:
        multiply_items(g, tile, operands, first, stop)
        return
    for number in range(first, stop):
        a, b, c, _, m, n, k = find_tile(g, operands, number)
        a_row, a_step, b_step = g.a_row, g.a_column, g.b_row
        if address_of(g.copy_a):
            call(g.copy_a.routine, g.copy_a, scratch + g.a_buffer, a, m, k)
            a, a_row, a_step = scratch + g.a_buffer, g.copy_a.row_pitch, tile.a.itemsize
        if address_of(g.copy_b):
            call(g.copy_b.routine, g.copy_b, scratch + g.b_buffer, b, k, n)
            b, b_step = scratch + g.b_buffer, g.copy_b.row_pitch
        for row in range(0, m, SMALL_ROWS):
            a_rows = clamped(SMALL_ROWS, row, 1, m - 1, a_row)
            c_rows = clamped(SMALL_ROWS, row, 1, m - 1, g.c_row)
            for column in range(0, n, tile.columns):
                b_columns = clamped(tile.vectors, column, lanes, n - lanes, tile.b.itemsize)
                c_columns = clamped(tile.vectors, column, lanes, n - lanes, tile.c.itemsize)
                sums = multiply(tile, k, a, a_rows, a_step, b, b_columns, b_step)
                store_tile(tile, sums, c, c_rows, c_columns)


def _variants(p: MatmulSettings, full: VectorType) -> list[SmallTile]:
    """Widest first. Where a row takes several vectors, a is converted beforehand."""
    b = p.b.dtype if p.b.has_dense_rows else p.real
    narrow = [full.with_lanes(full.lanes >> n) for n in range(full.lanes.bit_length())]
    return [
        *(SmallTile(full, vectors, p.real, b, p.c.dtype) for vectors in (3, 2)),
        *(SmallTile(vector, 1, p.a.dtype, b, p.c.dtype) for vector in narrow),
    ]


def launch(tiling: MatmulTiling) -> Launch:
    p, registers, tiles = tiling.settings, tiling.microkernel, tiling.tiles
    # All are compiled together, so that no shape needs another kernel.
    routines = {tile: small.compile(tile=tile) for tile in _variants(p, registers.vector)}
    copy_a = to_rows(p.a, registers, tiles.a_pitch)

    def cost(tile: SmallTile) -> int:
        return ceil_div(p.n, tile.columns) * max(2, tile.vectors)  # one vector waits on latency

    tile = min((t for t in reversed(routines) if t.vector.lanes <= p.n), key=cost)
    is_in_place = tile.a == p.a.dtype and p.b.has_dense_rows and len(p.axes) == tiling.chunks == 1
    arguments = pack_record(
        Small,
        **grid_fields(tiling),
        is_one_tile=int(is_in_place and p.m <= SMALL_ROWS and p.n == tile.columns),
        copy_a=None if tile.a == p.a.dtype else copy_a,
        a_buffer=tiling.offset("a"),
        copy_b=None if p.b.has_dense_rows else to_rows(p.b, registers, tiles.b_pitch),
        b_buffer=tiling.offset("b"),
    )
    return Launch(routines[tile], arguments)
