"""What the streaming strategies share. They serve a few rows: b is read once, in its own order.

A small piece of b is held in registers, and each row's sums pass through it from L1. That way
any number of rows runs the same code, and the short chains of FMAs overlap.
"""

from collections.abc import Iterable

from dynops.compiler import Bytes, Value, inline, simd
from dynops.compiler.microkernel import Microkernel
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.grid import Grid, grid_fields
from dynops.ops.matmul.cpu.packing import Copier, from_rows, to_rows
from dynops.ops.matmul.cpu.tiling import MatmulTiling

Piece = tuple[tuple[Value, ...], ...]  # for each step along K, adjacent vectors


class StreamedProduct(Grid):
    copy_a: Copier
    copy_c: Copier
    span: int  # how much of K the buffer for a holds
    a_buffer: int
    partial: int  # the sums of the chunks under way
    sums: int


def broadcast_steps(vector: VectorType, steps: int, a: Bytes) -> tuple[Value, ...]:
    return tuple(vector.broadcast(a + k * vector.itemsize) for k in range(steps))


def add_products(tile: Microkernel, lefts: Iterable[Value], piece: Piece, partial: Bytes) -> None:
    vector = tile.vector
    sums = [vector.load(partial + v * vector.nbytes) for v in range(len(piece[0]))]
    for left, rights in zip(lefts, piece, strict=True):
        sums = [tile.add(left, right, total) for right, total in zip(rights, sums, strict=True)]
    for v, total in enumerate(sums):
        simd.store(partial + v * vector.nbytes, total)


def add_piece(tile: Microkernel, piece: Piece, a: Bytes, partial: Bytes) -> None:
    add_products(tile, broadcast_steps(tile.vector, len(piece), a), piece, partial)


@inline
def add_to_rows(
    tile: Microkernel, piece: Piece, rows: int, a: Bytes, a_pitch: int, partial: Bytes, pitch: int
) -> None:
    for row in range(rows):
        add_piece(tile, piece, a + row * a_pitch, partial + row * pitch)


@inline
def fill(vector: VectorType, buffer: Bytes, nbytes: int, value: float) -> None:
    for at in range(0, nbytes, vector.nbytes):
        simd.store(buffer + at, vector.splat(value))


@inline
def end_chunk(vector: VectorType, sums: Bytes, partial: Bytes) -> None:
    simd.store(sums, vector.load(sums) + vector.load(partial))
    simd.store(partial, vector.splat(0))


@inline
def write_sums(
    g: StreamedProduct,
    vector: VectorType,
    sums: Bytes,
    c: Bytes,
    rows: int,
    columns: int,
    width: int,
) -> None:
    """A ragged last group read the `width` columns that end with the tile's own."""
    ragged = columns % width
    whole = columns - ragged
    call(g.copy_c.routine, g.copy_c, sums, c, rows, whole)
    last = sums + (whole + width - ragged) * vector.itemsize
    call(g.copy_c.routine, g.copy_c, last, c + whole * g.c_column, rows, ragged)


def fields(tiling: MatmulTiling) -> dict[str, object]:
    p, tile, tiles = tiling.settings, tiling.microkernel, tiling.tiles
    return grid_fields(tiling) | {
        "copy_a": to_rows(p.a, tile, tiles.a_pitch),
        "copy_c": from_rows(p.c, tile, tiles.sums_pitch),
        "span": tiles.span,
        "a_buffer": tiling.offset("a"),
        "partial": tiling.offset("partial"),
        "sums": tiling.offset("sums"),
    }
