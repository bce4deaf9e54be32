"""Copying bfloat16 matrices into pairs along K, the form that the dot instruction reads.

A pair is a 32-bit word with the earlier k in its top half, which the instruction adds first.
"""

import numpy as np

from dynops.compiler import Bytes, Packed, Value, kernel, pack_record, simd
from dynops.compiler.microkernel import Microkernel
from dynops.compiler.simd import VectorType
from dynops.compiler.system import prefetch
from dynops.ops.matmul.cpu.packing import (
    PREFETCH_ROWS,
    Copier,
    load_transposed,
    pad_last_panel,
    place,
    prefetch_square,
    store_rows,
)
from dynops.ops.matmul.settings import Matrix

HALF, WORD = np.dtype(np.uint16), np.dtype(np.uint32)
HALF_BYTES, PAIR_BYTES = 2, 4


class PairCopier(Copier):
    """Its strides, rows and columns count pairs."""

    gap: int  # from the earlier number of a pair to the later, in the matrix


def numbers_per_step(tile: Microkernel) -> int:
    return 1 + tile.paired


def load_earlier(vector: VectorType, source: Bytes) -> Value:
    """Pairs whose later number is zero."""
    return VectorType(HALF, vector.lanes).load(source).astype(WORD) << 16


def load_pairs(vector: VectorType, adjacent: bool, source: Bytes, gap: int) -> Value:
    """From one run of numbers if a pair's two are adjacent, else from two runs."""
    if adjacent:
        return _swap_halves(VectorType(WORD, vector.lanes).load(source))
    return load_earlier(vector, source) | VectorType(HALF, vector.lanes).load(source + gap).astype(
        WORD
    )


def load_two_runs(tile: Microkernel, source: Bytes, gap: int) -> tuple[Value, ...]:
    """A row of the microkernel, from the run of its earlier numbers and that of its later."""
    lanes, found = tile.vector.lanes, []
    for offset in range(0, tile.columns * HALF_BYTES, tile.vector.nbytes):
        earlier, later = (
            VectorType(HALF, 2 * lanes).load(source + offset + run) for run in (0, gap)
        )
        words = simd.interleave(later, earlier).view(tile.vector.dtype)
        found += [simd.take(words, start, lanes) for start in (0, lanes)]
    return tuple(found)


def _swap_halves(words: Value) -> Value:
    return words << 16 | words >> 16


def load_square(
    vector: VectorType, adjacent: bool, source: Bytes, stride: int, gap: int
) -> tuple[Value, ...]:
    if adjacent:
        words = load_transposed(VectorType(WORD, vector.lanes), WORD, source, stride)
        return tuple(map(_swap_halves, words))
    starts = (source + lane * stride for lane in range(vector.lanes))
    return simd.transpose([load_pairs(vector, False, start, gap) for start in starts])


@kernel
def copy_pairs(
    copier: PairCopier,
    buffer: Bytes,
    matrix: Bytes,
    rows: int,
    columns: int,
    *,
    tile: Microkernel,
    adjacent: bool,
) -> None:
    vector, lanes, dense = tile.vector, tile.vector.lanes, PAIR_BYTES if adjacent else HALF_BYTES
    across, down, gap = copier.column_stride, copier.row_stride, copier.gap
    pad_last_panel(copier, tile, buffer, rows, columns)
    done = 0
    if across == dense:
        done = columns - columns % lanes
        for row in range(rows):
            for column in range(0, done, lanes):
                source = matrix + (row * down + column * dense)
                prefetch(source + PREFETCH_ROWS * down)
                if not adjacent:
                    prefetch(source + (PREFETCH_ROWS * down + gap))
                words = load_pairs(vector, adjacent, source, gap)
                simd.store(place(copier, tile, buffer, row, column), words)
    elif down == dense and rows >= lanes:
        done = columns - columns % lanes
        for column in range(0, done, lanes):
            source = matrix + column * across
            for number in range((rows + lanes - 1) // lanes):
                row = min(number * lanes, rows - lanes)
                prefetch_square(vector, vector.dtype, source + lanes * across, across, number)
                square = load_square(vector, adjacent, source + row * dense, across, gap)
                store_rows(place(copier, tile, buffer, row, column), copier.row_pitch, square)
    for column in range(done, columns):
        for row in range(rows):
            source = matrix + (row * down + column * across)
            word = load_pairs(vector.with_lanes(1), False, source, gap)
            simd.store(place(copier, tile, buffer, row, column), word)


def to_pairs(
    matrix: Matrix, tile: Microkernel, row_pitch: int, panel_pitch: int, *, k_runs_down: bool
) -> Packed:
    down, across = matrix.row_stride, matrix.column_stride
    gap = down if k_runs_down else across
    return pack_record(
        PairCopier,
        routine=copy_pairs.compile(tile=tile, adjacent=gap == HALF_BYTES),
        row_stride=down + gap * k_runs_down,
        column_stride=across + gap * (not k_runs_down),
        row_pitch=row_pitch,
        panel_pitch=panel_pitch,
        gap=gap,
    )
