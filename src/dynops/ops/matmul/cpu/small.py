"""The small strategy: a register-tiled product with no packing.

K is one chunk and `b` stays in a cache, so all three matrices are used in place. Edges need no
other code. The last microkernel overlaps the one before it, and in a matrix that is smaller than
one, the last row and the last vector repeat. They store the same bits again.

The argument `tile` is the shape of the sums in registers. The tiles of `grid.py` are units of work.
"""

import functools
from dataclasses import dataclass

from dynops.compiler import Bytes, Offset, Pointer, Routine, inline, kernel, simd
from dynops.compiler.microkernel import Sums, zeros
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div, round_up
from dynops.ops.matmul.cpu.epilogue import canonical_nan, results_at, write_results
from dynops.ops.matmul.cpu.grid import Grid, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_rows
from dynops.ops.matmul.cpu.strategies import SMALL_ROWS
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

Offsets = tuple[int, ...]


@dataclass(frozen=True)
class SmallTile:
    """The shape of a register tile, and the dtypes of the three matrices that it works on."""

    rows: int
    vector: VectorType
    vectors: int
    a: DType
    b: DType
    c: DType
    joined: int = 1  # how many of its vectors share a register

    @property
    def register(self) -> VectorType:
        return self.vector.with_lanes(self.joined * self.vector.lanes)

    def __repr__(self) -> str:
        return f"{self.rows} x {self.vectors} x {self.vector}, {self.a} by {self.b} to {self.c}"

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes


class Small(Grid):
    """The kernel's arguments. Its offsets are in the thread's scratch."""

    copy_b: Copier  # null unless the rows of `b` must first be made dense
    b_buffer: Offset
    copy_a: Copier  # null unless converting each number of `a` only once would pay
    a_buffer: Offset
    sums: Offset  # where the results wait for a bias
    # The innermost batch axis's length, if each item is one unit of work in place; else 0.
    items: int


def clamped(count: int, step: int, last: int, stride: int) -> Offsets:
    """The byte offsets of indices 0, `step`, 2 `step` and so on, each limited to `last`."""
    return (0, *(simd.minimum(index * step, last) * stride for index in range(1, count)))


def store_tile(tile: SmallTile, sums: Sums, c: Bytes, rows: Offsets, columns: Offsets) -> None:
    places = (c + row + column for row in rows for column in columns)
    lanes = tile.vector.lanes
    starts = range(0, tile.register.lanes, lanes)
    parts = (simd.take(canonical_nan(total), start, lanes) for total in sums for start in starts)
    for at, part in zip(places, parts, strict=True):
        simd.store_as(at, part, tile.c)


@kernel
def small(
    g: Small, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, tile: SmallTile
) -> None:
    lanes, number = tile.vector.lanes, first
    while number < stop:
        a, b, results, _, m, n, k = find_tile(g, operands, number)
        if n < lanes:  # the last tile of a wide `b` steps back; `launch` ensures N >= lanes
            b, results = b + (n - lanes) * g.b_column, results_at(g.epilogue, results, 0, n - lanes)
            n = lanes
        a_row, a_step, b_step = g.a_row, g.a_column, g.b_row
        c, c_row = results.c, g.epilogue.store.row_stride
        if address_of(g.copy_a):
            call(g.copy_a.routine, g.copy_a, scratch + g.a_buffer, a, m, k)
            a, a_row, a_step = scratch + g.a_buffer, g.copy_a.row_pitch, tile.a.itemsize
        if address_of(g.copy_b):
            call(g.copy_b.routine, g.copy_b, scratch + g.b_buffer, b, k, n)
            b, b_step = scratch + g.b_buffer, g.copy_b.row_pitch
        if address_of(g.epilogue.add_bias):
            c, c_row = scratch + g.sums, g.epilogue.store.row_pitch
        # Finding an item can take longer than its arithmetic, so a run of them is found once.
        items, in_a, in_b, in_c = 1, 0, 0, 0
        if g.items:
            axis, items = g.axes[0], min(stop - number, g.items - number % g.items)
            in_a, in_b, in_c = axis.first, axis.second, axis.third

        last_row, last_column = max(0, m - tile.rows), n - min(n, tile.columns)
        a_rows, c_rows = clamped(tile.rows, 1, m - 1, a_row), clamped(tile.rows, 1, m - 1, c_row)
        b_columns = clamped(tile.vectors, lanes, n - lanes, tile.b.itemsize)
        c_columns = clamped(tile.vectors, lanes, n - lanes, tile.c.itemsize)
        if last_row == 0 and last_column == 0:
            for _ in range(items):
                sums = multiply(tile, k, a, a_rows, a_step, b, b_columns, b_step)
                store_tile(tile, sums, c, c_rows, c_columns)
                a, b, c = a + in_a, b + in_b, c + in_c
        else:
            for _ in range(items):
                for next_row in range(0, m, tile.rows):
                    for next_column in range(0, n, tile.columns):
                        row, column = min(next_row, last_row), min(next_column, last_column)
                        left, right = a + row * a_row, b + column * tile.b.itemsize
                        sums = multiply(tile, k, left, a_rows, a_step, right, b_columns, b_step)
                        at = c + (row * c_row + column * tile.c.itemsize)
                        store_tile(tile, sums, at, c_rows, c_columns)
                a, b, c = a + in_a, b + in_b, c + in_c
        if address_of(g.epilogue.add_bias):
            write_results(g.epilogue, scratch + g.sums, results, m, n)
        number += items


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
    """Sum one register tile over K. It needs its own loop, because its edges are clamped."""
    sums = zeros(tile.register, tile.rows * tile.vectors // tile.joined)
    for _ in range(k):
        rights = [tile.vector.load_from(b + column, tile.b) for column in columns]
        rights = [simd.concatenate(rights)] if tile.joined > 1 else rights
        lefts = (tile.register.broadcast_from(a + row, tile.a) for row in rows)
        pairs = ((left, right) for left in lefts for right in rights)
        sums = tuple(simd.fma(*pair, total) for pair, total in zip(pairs, sums, strict=True))
        a += a_step
        b += b_step
    return sums


@functools.cache
def _family(
    full: VectorType, registers: int, is_tall: bool, a: DType, b: DType, c: DType
) -> dict[SmallTile, Routine]:
    """Compile a kernel for each tile, narrowest first, so that no shape needs another."""
    lanes = [1 << n for n in range(full.lanes.bit_length())]
    shapes = [(each, vectors) for each in lanes for vectors in (1, 2)]
    shapes += [(full.lanes, vectors) for vectors in range(3, registers // 8 + 2)][:2]
    tiles = []
    for each, vectors in shapes:
        rows = 2 * SMALL_ROWS if is_tall and 16 * vectors <= registers else SMALL_ROWS
        joined = vectors if each < full.lanes else 1
        left = a if vectors == joined else full.dtype  # else it is converted beforehand
        tiles.append(SmallTile(rows, full.with_lanes(each), vectors, left, b, c, joined))
    return {tile: small.compile(tile=tile) for tile in tiles}


def launch(tiling: MatmulTiling) -> Launch:
    p, registers, tiles = tiling.settings, tiling.microkernel, tiling.tiles
    dtypes = p.a.dtype, p.b.dtype if p.b.has_dense_rows else p.real, p.real if p.bias else p.c.dtype
    routines = _family(registers.vector, 8 * registers.vectors, p.m > SMALL_ROWS, *dtypes)
    copy_a = to_rows(p.a, registers, tiles.a_pitch)

    def cost(tile: SmallTile) -> int:
        rows = round_up(p.m, tile.rows)
        return rows * ceil_div(p.n, tile.columns) * (2 * tile.vectors + 1)

    tile = min((t for t in routines if t.vector.lanes <= p.n), key=cost)
    is_in_place = tile.a == p.a.dtype and p.b.has_dense_rows and not p.bias
    is_one_tile = tiling.chunks == 1 and tiles.tile_m >= p.m and tiles.tile_n >= p.n
    arguments = pack_grid(
        tiling,
        Small,
        items=p.axes[-1].length if p.axes and is_in_place and is_one_tile else 0,
        copy_a=None if tile.a == p.a.dtype else copy_a,
        copy_b=None if p.b.has_dense_rows else to_rows(p.b, registers, tiles.b_pitch),
    )
    return Launch(routines[tile], arguments)
