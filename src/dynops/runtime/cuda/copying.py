"""A tiled copy between arrays with any strides, which transposes where it has to.

Each program copies one 2-D tile. The tile's columns run along the target's densest axis, and its
rows along the source's densest of the others. If the source is denser along the rows, the tile is
read that way and transposed, so that both loads and stores are coalesced. Elements are copied as
integers, which keeps their bits.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import triton
import triton.language as tl

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div
from dynops.runtime.cuda.launch import Address, Argument, GridLaunch
from dynops.runtime.cuda.sizes import (
    is_aligned,
    known_aligned,
    multiple,
    opaque,
    revealed,
    within_rank,
)

WIDEST_WORD = 8  # bytes
OUTER_AXES = 3  # one launch walks this many axes, beside the two of a tile
READ, WRITE = 0, 1
# Rows and columns of a tile, by whether the source is densest along the rows.
TILES = {
    False: ((1, 2048), (16, 128), (128, 16), (512, 4)),
    True: ((64, 32), (16, 128), (128, 16), (4, 512), (512, 4)),
}


@triton.jit
def _block(
    start: tl.tensor,
    firsts: "tuple[tl.tensor, tl.tensor]",
    lengths: "tuple[tl.tensor, tl.tensor]",
    strides: "tuple[tl.tensor, tl.tensor]",
    SLOW: tl.constexpr,
    FAST: tl.constexpr,
    UNIT: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """The pointers and the mask for one tile of an array.

    Threads run along the second axis, `UNIT` elements at a time.
    """
    slow = firsts[0] + tl.arange(0, SLOW)[:, None]
    fast = firsts[1] + tl.arange(0, FAST)[None, :]
    if UNIT > 1:
        pointers = known_aligned(start) + slow * multiple(strides[0], UNIT) + fast
    else:
        pointers = start + slow * strides[0] + fast * strides[1]
    return pointers, (slow < lengths[0]) & (fast < multiple(lengths[1], UNIT))


@triton.jit
def _in_source_order(
    pair: "tuple[tl.tensor, tl.tensor]", TRANSPOSES: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Swap a (row, column) pair if the source is read transposed."""
    return (pair[1], pair[0]) if TRANSPOSES else pair


@triton.jit
def _copy(
    source: tl.tensor,
    target: tl.tensor,
    has_source: tl.tensor,
    firsts: "tuple[tl.tensor, tl.tensor]",
    lengths: "tuple[tl.tensor, tl.tensor]",
    reads: "tuple[tl.tensor, tl.tensor]",
    writes: "tuple[tl.tensor, tl.tensor]",
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TRANSPOSES: tl.constexpr,
    UNIT: tl.constexpr,
) -> None:
    """Copy one tile. `firsts` is its corner; `reads` and `writes` are the two arrays' strides."""
    height, width = _in_source_order(lengths, TRANSPOSES)
    pointers, mask = _block(
        source, _in_source_order(firsts, TRANSPOSES), (height * has_source, width), reads,
        COLUMNS if TRANSPOSES else ROWS, ROWS if TRANSPOSES else COLUMNS, UNIT,
    )  # fmt: skip
    values = tl.load(pointers, mask, 0)
    pointers, mask = _block(target, firsts, lengths, writes, ROWS, COLUMNS, UNIT)
    tl.store(pointers, tl.trans(values) if TRANSPOSES else values, mask)


@triton.jit(do_not_specialize=("source", "target", "has_source"))
def copy_tiles(
    source: tl.tensor,
    target: tl.tensor,
    has_source: tl.int32,
    shape: "tuple[tl.tensor, ...]",
    source_strides: "tuple[tl.tensor, ...]",
    target_strides: "tuple[tl.tensor, ...]",
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TRANSPOSES: tl.constexpr,
) -> None:
    """Copy this program's tile, which spans the first two axes. With no source, write zeros."""
    sides, read, written = revealed(shape), revealed(source_strides), revealed(target_strides)
    down, across = tl.cdiv(sides[0], ROWS).to(tl.int32), tl.cdiv(sides[1], COLUMNS).to(tl.int32)
    tile = tl.program_id(0)
    firsts = (tile // across % down).to(tl.int64) * ROWS, (tile % across).to(tl.int64) * COLUMNS
    outer = tile // across // down
    for axis in tl.static_range(2, len(sides)):
        source += outer % sides[axis].to(tl.int32) * read[axis]
        target += outer % sides[axis].to(tl.int32) * written[axis]
        outer //= sides[axis].to(tl.int32)

    unit: tl.constexpr = 128 // target.dtype.element_ty.primitive_bitwidth
    lengths, writes = (sides[0], sides[1]), (written[0], written[1])
    reads = _in_source_order((read[0], read[1]), TRANSPOSES)
    widths = lengths[1] | _in_source_order(lengths, TRANSPOSES)[1]
    in_units = (reads[0] | writes[0] | widths) % unit == 0
    if is_aligned(source) & is_aligned(target) & (reads[1] == 1) & (writes[1] == 1) & in_units:
        _copy(
            source,
            target,
            has_source,
            firsts,
            lengths,
            reads,
            writes,
            ROWS,
            COLUMNS,
            TRANSPOSES,
            unit,
        )
    else:
        _copy(
            source, target, has_source, firsts, lengths, reads, writes, ROWS, COLUMNS, TRANSPOSES, 1
        )


def _word(dtype: DType) -> DType:
    """The integer dtype in which elements of a dtype are copied."""
    return np.dtype(f"i{min(dtype.itemsize, WIDEST_WORD)}")


def _ordered_axes(
    axes: Sequence[tuple[int, int, int]],
) -> tuple[BatchAxis, BatchAxis, list[BatchAxis]]:
    """Choose a tile's row axis and column axis, and list the other axes.

    Each given axis is a length, a stride in the source and a stride in the target.
    """
    merged = list(merge_axes(*zip(*sorted(axes, key=lambda axis: -axis[2]), strict=True)))
    columns = merged.pop() if merged else BatchAxis(1, (0, 0))
    if not merged:
        return BatchAxis(1, (0, 0)), columns, []
    rows = merged.pop(min(range(len(merged)), key=lambda n: merged[n].strides[READ]))
    return rows, columns, merged


def _launch(
    source: Address | None,
    target: Address,
    axes: Sequence[BatchAxis],
    tile: tuple[int, int],
    transposes: bool,
) -> GridLaunch:
    shape, size = [axis.length for axis in axes], target.dtype.itemsize
    arguments: dict[str, Argument] = {
        "source": source or target,
        "target": target,
        "has_source": int(bool(source)),
        "shape": opaque(shape),
        "source_strides": opaque(axis.strides[READ] // size for axis in axes),
        "target_strides": opaque(axis.strides[WRITE] // size for axis in axes),
        "ROWS": tile[0],
        "COLUMNS": tile[1],
        "TRANSPOSES": transposes,
    }
    programs = ceil_div(shape[0], tile[0]) * ceil_div(shape[1], tile[1]) * math.prod(shape[2:])
    return GridLaunch(copy_tiles, programs, arguments)


def copy_launches(
    source: Address | None,
    target: Address,
    shape: Sequence[int],
    source_strides: Sequence[int],
    target_strides: Sequence[int],
) -> list[GridLaunch]:
    """The launches that copy an array, or with no source zero it. Strides count bytes."""
    word = _word(target.dtype)
    words = target.dtype.itemsize // word.itemsize, word.itemsize, word.itemsize
    rows, columns, outer = _ordered_axes(
        [*zip(shape, source_strides, target_strides, strict=True), words]
    )
    transposes = bool(0 < rows.strides[READ] < columns.strides[READ])
    tile = min(
        TILES[transposes],
        key=lambda t: ceil_div(rows.length, t[0]) * ceil_div(columns.length, t[1]),
    )

    def moved(start: Address, offset: int) -> Address:
        return replace(start, dtype=word, offset=start.offset + offset)

    return [
        _launch(
            source and moved(source, read),
            moved(target, written),
            [rows, columns, *walked[::-1]],
            tile,
            transposes,
        )
        for walked, (read, written) in within_rank(outer, OUTER_AXES, 2)
    ]


def copy_family(dtype: DType) -> tuple[GridLaunch, ...]:
    """A launch of each variant of the copy for a dtype, to compile ahead."""
    return _family(_word(dtype))


@functools.cache
def _family(word: DType) -> tuple[GridLaunch, ...]:
    start, axes = Address("", word), [BatchAxis(1, (0, 0))] * (2 + OUTER_AXES)
    return tuple(_launch(start, start, axes, tile, key) for key in TILES for tile in TILES[key])
