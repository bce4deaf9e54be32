"""The direct strategy: a register-tiled product that uses the three matrices where they lie.

Edges need no other code. The last register tile overlaps the one before it, and in a matrix that is
smaller than one, the last row and the last vector repeat. They store the same bits again.

A matrix goes through a buffer only if it must: `a` to be converted, `b` to get dense rows, and the
result for that, for a bias, or to add up several chunks of K.

The argument `tile` is the shape of the sums in registers. The tiles of `grid.py` are units of work.
"""

import functools
from dataclasses import dataclass, replace

from dynops.compiler import Bytes, Mutable, Offset, Pointer, Routine, inline, kernel, simd
from dynops.compiler.microkernel import Microkernel, Sums, zeros
from dynops.compiler.pointers import address_of, local_record, null
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.core.dtypes import DType, part_dtype
from dynops.ops.matmul.cpu.complexes import combined
from dynops.ops.matmul.cpu.epilogue import results_at, rounded, write_results
from dynops.ops.matmul.cpu.grid import Grid, TileOperands, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_rows
from dynops.ops.matmul.cpu.sizing.direct import direct_tiles, reads_in_place
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

SHORT_DEPTH = 32  # the processor itself prefetches rows of `a` that are no longer
TILES_AHEAD = 2  # how far along its rows `b` is prefetched

Offsets = tuple[int, ...]


@dataclass(frozen=True)
class DirectTile:
    """A register tile, whose shape holds the dtype of `b`, and the dtypes of `a` and `c`."""

    shape: Microkernel
    full: VectorType  # a whole register
    a: DType
    c: DType

    def __repr__(self) -> str:
        return f"{self.shape}, {self.a} to {self.c}"

    @property
    def joined(self) -> int:
        """How many of its vectors share a register."""
        return self.shape.vectors if self.shape.vector != self.full else 1

    @property
    def register(self) -> VectorType:
        return self.full.with_lanes(self.joined * self.shape.vector.lanes)


class Block(Mutable):
    """The lengths and strides, in bytes, of a run of products that are at most a chunk deep."""

    m: int
    n: int
    k: int
    a_row: int
    a_step: int
    b_step: int
    c_row: int
    items: int  # how many products there are
    in_a: int  # from one item to the next, as are the next two
    in_b: int
    in_c: int
    signs: Bytes  # for `combined`


class Copied(Mutable):
    """The part of an operand that its buffer holds."""

    source: Bytes
    rows: int
    columns: int


class Direct(Grid):
    """The kernel's arguments. Its offsets are in the thread's scratch."""

    multiply: int  # a routine of `multiply_block`
    least_n: int  # the columns of one of its vectors
    copy_a: Copier  # null if the operand is read in place, as is the next
    copy_b: Copier
    a_buffer: Offset
    b_buffer: Offset
    is_buffered: int  # whether the results go through `sums`
    sums: Offset
    partial: Offset  # the sums of any chunk but the first, before they are added
    items: int  # the innermost batch axis's length, if its items differ only in address; else 0


def clamped(count: int, step: int, last: int, stride: int) -> Offsets:
    """The byte offsets of indices 0, `step`, 2 `step` and so on, each limited to `last`."""
    return (0, *(simd.minimum(index * step, last) * stride for index in range(1, count)))


def store_tile(
    s: Block, tile: DirectTile, sums: Sums, c: Bytes, rows: Offsets, columns: Offsets
) -> None:
    places = (c + row + column for row in rows for column in columns)
    lanes = tile.shape.vector.lanes
    sums = combined(tile.shape, tile.full, sums, s.signs)
    results = [rounded(total, tile.c) for total in sums]
    pieces = (simd.take(each, n * lanes, lanes) for each in results for n in range(tile.joined))
    for at, piece in zip(places, pieces, strict=True):
        simd.store(at, piece)


def add_step(
    tile: DirectTile, sums: Sums, a: Bytes, rows: Offsets, b: Bytes, columns: Offsets
) -> Sums:
    shape, part = tile.shape, part_dtype(tile.a)
    if shape.sums_row_bytes >= CACHE_LINE:  # the processor does not foresee later tiles' columns
        ahead = TILES_AHEAD * max(shape.panel_row_bytes, CACHE_LINE)
        for line in range(0, shape.panel_row_bytes, CACHE_LINE):
            prefetch(b + (ahead + line), to_l1=False)
    rights = [shape.vector.load_from(b + column, part_dtype(shape.stored)) for column in columns]
    rights = [simd.concatenate(rights)] if tile.joined > 1 else rights
    lines = (a + row + n * part.itemsize for row in rows for n in range(shape.parts))
    lefts = (tile.register.broadcast_from(line, part) for line in lines)
    pairs = ((left, right) for left in lefts for right in rights)
    return tuple(simd.fma(*pair, total) for pair, total in zip(pairs, sums, strict=True))


@inline
def multiply_tile(
    s: Block, tile: DirectTile, a: Bytes, rows: Offsets, b: Bytes, columns: Offsets
) -> Sums:
    """Sum one register tile over K. It needs its own loop, because its edges are clamped."""
    sums = zeros(tile.register, tile.shape.lines * tile.shape.vectors // tile.joined)
    a_step, b_step = s.a_step, s.b_step
    for _ in range(s.k):
        sums = add_step(tile, sums, a, rows, b, columns)
        a, b = a + a_step, b + b_step
    return sums


@kernel
def multiply_block(s: Block, a: Bytes, b: Bytes, c: Bytes, *, tile: DirectTile) -> None:
    shape, m, n, a_row, c_row = tile.shape, s.m, s.n, s.a_row, s.c_row
    count, b_size = shape.per_vector, shape.stored.itemsize
    last_row, last_column = max(0, m - shape.rows), max(0, n - shape.columns)
    a_rows, c_rows = clamped(shape.rows, 1, m - 1, a_row), clamped(shape.rows, 1, m - 1, c_row)
    b_columns = clamped(shape.vectors, count, n - count, b_size)
    c_columns = clamped(shape.vectors, count, n - count, tile.c.itemsize)
    if last_row == 0 and last_column == 0:
        for _ in range(s.items):
            sums = multiply_tile(s, tile, a, a_rows, b, b_columns)
            store_tile(s, tile, sums, c, c_rows, c_columns)
            a, b, c = a + s.in_a, b + s.in_b, c + s.in_c
        return
    # Where a row of `a` serves several tiles, each prefetches a later row.
    is_prefetched = last_column > 0 and last_row > 0 and s.a_step == tile.a.itemsize
    row_bytes = s.k * s.a_step if is_prefetched and s.k > SHORT_DEPTH else 0
    for _ in range(s.items):
        for next_row in range(0, m, shape.rows):
            ahead = a + (next_row + shape.rows) * a_row
            for next_column in range(0, n, shape.columns):
                for line in range(0, row_bytes, CACHE_LINE):
                    prefetch(ahead + line, to_l1=False)
                row, column = min(next_row, last_row), min(next_column, last_column)
                left, right = a + row * a_row, b + column * b_size
                sums = multiply_tile(s, tile, left, a_rows, right, b_columns)
                at = c + (row * c_row + column * tile.c.itemsize)
                store_tile(s, tile, sums, at, c_rows, c_columns)
                ahead += a_row
        a, b, c = a + s.in_a, b + s.in_b, c + s.in_c


@inline
def readable(
    copier: Copier, held: Copied, buffer: Bytes, source: Bytes, rows: int, columns: int
) -> Bytes:
    """Where to read a part of an operand: in place, or in its buffer, which may hold it already."""
    if not address_of(copier):
        return source
    is_elsewhere = address_of(source) != address_of(held.source)
    if is_elsewhere or rows != held.rows or columns != held.columns:
        call(copier.routine, copier, buffer, source, rows, columns)
        held.source, held.rows, held.columns = source, rows, columns
    return buffer


@inline
def multiply_chunks(
    g: Direct,
    vector: VectorType,
    s: Block,
    t: TileOperands,
    held: tuple[Copied, Copied],
    scratch: Bytes,
) -> None:
    """Compute one tile of the result, a chunk of K at a time."""
    sums, partial = scratch + g.sums, scratch + g.partial
    for start in range(0, max(t.k, 1), g.chunk):  # a K of 0 still writes the results
        s.k = min(g.chunk, t.k - start)
        a = readable(g.copy_a, held[0], scratch + g.a_buffer, t.a + start * g.a_column, t.m, s.k)
        b = readable(g.copy_b, held[1], scratch + g.b_buffer, t.b + start * g.b_row, s.k, t.n)
        call(g.multiply, s, a, b, partial if start else sums if g.is_buffered else t.c.c)
        for at in range(0, t.m * s.c_row if start else 0, vector.nbytes):
            simd.store(sums + at, vector.load(sums + at) + vector.load(partial + at))
    if g.is_buffered:
        write_results(g.epilogue, sums, t.c, t.m, t.n)


@kernel
def direct(
    g: Direct,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
    size: int,
) -> None:
    """Compute tiles of the result. `size` is the bytes of an entry in the buffers."""
    s, held, number = local_record(Block), (local_record(Copied), local_record(Copied)), first
    held[0].source, held[1].source = null(), null()
    s.a_row, s.a_step, s.b_step, s.signs = g.a_row, g.a_column, g.b_row, g.signs
    s.c_row = g.epilogue.store.row_pitch if g.is_buffered else g.epilogue.store.row_stride
    s.in_a, s.in_b, s.in_c = 0, 0, 0
    if address_of(g.copy_a):
        s.a_row, s.a_step = g.copy_a.row_pitch, size
    if address_of(g.copy_b):
        s.b_step = g.copy_b.row_pitch
    if g.items:
        s.in_a, s.in_b, s.in_c = g.axes[0].first, g.axes[0].second, g.axes[0].third
    is_in_place = not (g.is_buffered or address_of(g.copy_a) or address_of(g.copy_b))
    while number < stop:
        a, b, c, _, m, n, k = find_tile(g, operands, number)
        if n < g.least_n:  # the last tile of a wide `b` steps back
            b, c = b + (n - g.least_n) * g.b_column, results_at(g.epilogue, c, 0, n - g.least_n)
            n = g.least_n
        # Finding an item can take longer than its arithmetic, so a run of them is found once.
        items = min(stop - number, g.items - number % g.items) if g.items else 1
        s.m, s.n, s.items = m, n, items if is_in_place else 1
        for item in range(1 if is_in_place else items):
            results = c._replace(c=c.c + item * s.in_c)
            t = TileOperands(a + item * s.in_a, b + item * s.in_b, results, 0, m, n, k)
            multiply_chunks(g, vector, s, t, held, scratch)
        number += items


@functools.cache
def _family(
    full: Microkernel, lines: int, a: DType, b: DType, c: DType
) -> dict[Microkernel, Routine]:
    """Compile every tile of one height, so that no N needs another."""
    found = {}
    for shape in direct_tiles(full, lines):
        left = a if reads_in_place(shape, full, a) else full.stored
        tile = DirectTile(replace(shape, stored=b), full.vector, left, c)
        found[shape] = multiply_block.compile(tile=tile)
    return found


def launch(tiling: MatmulTiling) -> Launch:
    p, full, tiles = tiling.job.settings, tiling.job.full, tiling.tiles
    shape, buffers = tiles.registers, tiles.buffers
    b, c = (p.dtype if buffers[name] else x.dtype for name, x in (("b buffer", p.b), ("sums", p.c)))
    family = _family(full, tiles.family, p.a.dtype, b, c)
    copy_a, copy_b = to_rows(p.a, full, tiles.a_pitch), to_rows(p.b, full, tiles.b_pitch)
    is_run = p.axes and tiling.job.chunks == 1 and tiles.tile_m >= p.m and tiles.tile_n >= p.n
    arguments = pack_grid(
        tiling,
        Direct,
        multiply=family[shape],
        least_n=shape.per_vector,
        copy_a=copy_a if buffers["a buffer"] else None,
        copy_b=copy_b if buffers["b buffer"] else None,
        is_buffered=buffers["sums"] > 0,
        items=p.axes[-1].length if is_run and not p.bias else 0,
    )
    return Launch(direct.compile(vector=full.vector, size=full.itemsize), arguments)
