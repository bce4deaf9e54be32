"""Right-looking LU of a block that one core holds: a whole matrix, or columns of a large one.

The block is stored row by row and is the transpose of the caller's matrix, so a line is a column.
Each panel is transposed into a buffer and factored by `panel.py`. The columns to its right are then
updated in tiles, each of which is a few rows by a few vectors, held in registers.

Rows stay where they are, and a list gives their order. Zero rows and columns in front pad the sides
to whole vectors, which leaves only the first panel ragged.
"""

from dataclasses import dataclass

from dynops.compiler import Bytes, Offset, Packed, Pointer, inline, kernel
from dynops.compiler.pointers import as_int64, local_pointers
from dynops.ops.linalg.batch.cpu.field import Field, Lines, Numbers
from dynops.ops.linalg.lu.cpu.panel import (
    PanelBuffers,
    factor_lines,
    keep_multipliers,
    later_multipliers,
    load_rows,
    store_rows,
    transposed,
)
from dynops.ops.linalg.lu.cpu.tiling import LuTiling

TILE_ROWS = 4
MOST_VECTORS = 3


@dataclass(frozen=True)
class Strip:
    """The width of a register tile, in vectors of a field."""

    field: Field
    vectors: int

    def __repr__(self) -> str:
        return f"{self.vectors} x {self.field}"

    @property
    def narrower(self) -> "Strip":
        return Strip(self.field, max(1, self.vectors - 1))


class BlockBuffers(PanelBuffers):
    """The routine `factor_block`, and the buffers that it needs in the scratch."""

    routine: int
    pitch: int  # bytes between the block's rows
    order: Offset  # for each position, its row
    position_of: Offset  # for each row, its position


def rows_at(block: Bytes, pitch: int, order: Pointer[int]) -> Lines:
    """The addresses of the next rows in the order, enough for one tile."""
    return tuple(block + order[row] * pitch for row in range(TILE_ROWS))


def tile_addresses(strip: Strip, rows: Lines, offset: int) -> Lines:
    """The address of each vector of a tile, row by row."""
    nbytes = strip.field.nbytes
    return tuple(row + offset + v * nbytes for row in rows for v in range(strip.vectors))


def subtract_step(strip: Strip, tile: Numbers, rows: Lines, multipliers: Bytes, k: int) -> Numbers:
    """Subtract the product of the panel's column k and its multipliers from a tile."""
    field, start = strip.field, multipliers + k * strip.field.nbytes
    rights = [field.load(start + v * field.lanes * field.nbytes) for v in range(strip.vectors)]
    lefts = (field.broadcast(row + k * field.vector.itemsize) for row in rows)
    return field.minus_outer(tile, lefts, rights)


@inline
def update_tile(strip: Strip, rows: Lines, v: int, multipliers: Bytes, first: int) -> None:
    """Apply a panel's steps to one tile.

    `rows` point to their entries in the panel, and the tile starts `v` vectors after the panel.
    """
    field = strip.field
    addresses = tile_addresses(strip, rows, (v + 1) * field.nbytes)
    tile, own = field.load_all(addresses), multipliers + v * field.lanes * field.nbytes
    for k in range(first, field.lanes):
        tile = subtract_step(strip, tile, rows, own, k)
    field.store_all(addresses, 0, tile)


@inline
def update_rows(strip: Strip, rows: Lines, vectors: int, multipliers: Bytes, first: int) -> None:
    """Apply a panel's steps to a few rows, with a narrower tile for what is left at the end."""
    v = 0
    while v + strip.vectors <= vectors:
        update_tile(strip, rows, v, multipliers, first)
        v += strip.vectors
    if strip.vectors > 2 and v + 2 == vectors:
        update_tile(strip.narrower, rows, v, multipliers, first)
    elif strip.vectors > 1 and v < vectors:
        update_tile(strip.narrower.narrower, rows, v, multipliers, first)


@inline
def bring_to_top(
    field: Field,
    order: Pointer[int],
    position_of: Pointer[int],
    chosen: Pointer[int],
    top: int,
    first: int,
    swaps: Pointer[int],
    weights: Bytes,
) -> None:
    """Reorder the rows and their weights so that a panel's pivot rows come next, from `top`.

    It is done as a sequence of exchanges. `swaps` gets how far below each position its pivot row
    was.
    """
    scalar = field.real.single
    for k in range(field.lanes):
        # Turn the pivots' positions into rows. Those before `first` are padding, and stay put.
        chosen[k] = order[top + (k if k < first else chosen[k])]
    for k in range(field.lanes):
        position, displaced = position_of[chosen[k]], order[top + k]
        order[position], position_of[displaced] = displaced, position
        order[top + k], position_of[chosen[k]] = chosen[k], top + k
        swaps[top + k] = position - (top + k)
        here, there = scalar.at(weights, top + k), scalar.at(weights, position)
        weight, other = scalar.load(here), scalar.load(there)
        scalar.store(here, other)
        scalar.store(there, weight)


@kernel
def factor_block(
    f: BlockBuffers,
    block: Bytes,
    rows: int,
    columns: int,
    padding: int,
    swaps: Pointer[int],
    pivots: Bytes,
    weights: Bytes,
    scratch: Bytes,
    ahead: Bytes,
    *,
    strip: Strip,
) -> None:
    """Factor a block in place, and store its pivots and swaps. `padding` lines are skipped."""
    field, pitch = strip.field, f.pitch
    lines, multipliers = scratch + f.lines, scratch + f.multipliers
    order, position_of = as_int64(scratch + f.order), as_int64(scratch + f.position_of)
    chosen, lanes = as_int64(local_pointers(field.lanes)), field.lanes
    for row in range(rows):
        order[row] = position_of[row] = row
    for panel in range(columns // lanes):
        top, first = panel * lanes, padding if panel == 0 else 0
        column, own_pivots = block + panel * field.nbytes, pivots + panel * field.nbytes
        height, width = (rows - top) // lanes, (columns - top) // lanes - 1  # in vectors
        for v in range(height):
            square = transposed(load_rows(field, column, pitch, order + (top + v * lanes)))
            field.store_spaced(lines + v * field.nbytes, f.line_pitch, square)
        own_weights = weights + panel * field.vector.nbytes
        ahead = factor_lines(
            f, field, first, height, chosen, own_pivots, own_weights, scratch, ahead
        )
        for v in range(height):
            square = transposed(field.load_spaced(lines + v * field.nbytes, f.line_pitch, lanes))
            store_rows(field, column, pitch, order + (top + v * lanes), square)
        bring_to_top(field, order, position_of, chosen, top, first, swaps, weights)

        field.store_spaced(lines, field.nbytes, load_rows(field, column, pitch, order + top))
        keep_multipliers(field, column, pitch, order + top, multipliers)
        for v in range(width):
            square = load_rows(field, column + (v + 1) * field.nbytes, pitch, order + top)
            square = later_multipliers(field, square, lines, field.nbytes, own_pivots)
            store_rows(field, column + (v + 1) * field.nbytes, pitch, order + top, square)
            field.store_spaced(multipliers + v * lanes * field.nbytes, field.nbytes, square)
        # The range is empty for the last panel, which has no columns to its right.
        for position in range(top + lanes, rows if width else 0, TILE_ROWS):
            update_rows(strip, rows_at(column, pitch, order + position), width, multipliers, first)


def factoring(tiling: LuTiling) -> Packed:
    """Compile `factor_block` with the widest tile that the registers hold, and pack its record."""
    field, device = tiling.field, tiling.device
    # The sums take three quarters of the registers, and the products' operands the others.
    sums = device.vector_registers * device.vector_bits // 8 * 3 // 4
    vectors = max(1, min(MOST_VECTORS, sums // (TILE_ROWS * field.nbytes)))
    return tiling.pack(
        BlockBuffers,
        routine=factor_block.compile(strip=Strip(field, vectors)),
        pitch=tiling.blocks.pitch,
        line_pitch=tiling.blocks.line_pitch,
    )
