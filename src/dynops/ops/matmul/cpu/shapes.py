"""The shapes of the strategies' register tiles. `full` is the device's usual microkernel."""

import functools
from dataclasses import replace

from dynops.compiler.microkernel import ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.dtypes import DType, parts
from dynops.core.spec import ceil_div

DIRECT_LINES = 2, 4, 8  # of sums, at most, in the direct strategy's families of tiles
DIRECT_VECTORS = 1, 2, 3, 4, 6


@functools.cache
def tall_microkernel(full: Microkernel) -> Microkernel:
    """The tile of the blocked and streaming strategies.

    With 512 bits it has twelve rows, which fetch and convert half as much of `b` as six would.
    """
    return (
        replace(full, vectors=2, rows=2 * full.rows) if full.vector.nbytes == CACHE_LINE else full
    )


def reach(tile: Microkernel, rows: int) -> int:
    """How many panels so many rows take at once. More hide more latency, of FMAs and of memory."""
    has_32_registers = tile.vector.nbytes == CACHE_LINE or tile.vectors > 2
    most_sums = ROWS * (4 if has_32_registers else 2)
    return 1 << (most_sums // (tile.parts * rows * tile.vectors)).bit_length() - 1


def row_unit(tile: Microkernel) -> int:
    """The number of which every group of rows but the last is a multiple."""
    return tile.rows // 3


@functools.cache
def narrow_tiles(full: Microkernel) -> list[Microkernel]:
    """The narrow strategy's tiles, widest last. Narrower ones have more rows, for enough sums."""
    sums, widths = ROWS * full.vectors, range(1, full.vectors + 1)
    tiles = [replace(full, vectors=v, rows=min(2 * ROWS, sums // v)) for v in widths]
    return [replace(tiles[0], interleaved=2), *tiles]


@functools.cache
def direct_tiles(full: Microkernel, lines: int) -> list[Microkernel]:
    """The direct strategy's tiles with up to so many lines of sums, narrowest first.

    Two vectors that are shorter than a register share one, and overlap as far as N asks.
    """
    sums, lanes = ROWS * full.vectors, full.vector.lanes
    shorter = [lanes >> n for n in range(full.per_vector.bit_length() - 1, 0, -1)]
    pairs = [(each, 2) for each in shorter if each > full.parts]
    tiles = [
        Microkernel(full.vector.with_lanes(each), vectors, full.stored, lines // full.parts)
        for each, vectors in sorted([*((each, 1) for each in shorter), *pairs])
    ]
    for vectors in DIRECT_VECTORS:
        if (own := min(lines, sums // vectors & -2)) >= min(lines, 4):
            tiles.append(Microkernel(full.vector, vectors, full.stored, own // full.parts))
    if lines > ROWS:  # for an M that the usual six rows divide badly
        tiles.append(replace(full, rows=4 // full.parts))
    return tiles


def registers_in_line(tile: Microkernel, full: Microkernel) -> int:
    """How many registers one line of a direct tile's sums takes."""
    return ceil_div(tile.sums_row_bytes, full.vector.nbytes)


def reads_in_place(tile: Microkernel, full: Microkernel, a: DType) -> bool:
    """Whether a direct tile broadcasts `a` from where it lies, and not from a converted copy.

    With one register in a line, converting on the way is no more work.
    """
    return a == full.stored or (registers_in_line(tile, full) == 1 and parts(a) == full.parts)
