"""Packing bfloat16 matrices into pairs along K, the form that the dot instruction reads.

A pair is a 32-bit word with the earlier number in its top half. The panels are otherwise those of
`packing.py`. An odd K ends in a pair whose later number is zero.
"""

import numpy as np

from dynops.compiler import Bytes, Packed, Value, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import PAIRS, Microkernel, store_vectors
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import Entries
from dynops.ops.matmul.cpu.packing import Copier, Panel, pad_last_panel, store_rows
from dynops.ops.matmul.cpu.subnormals import initial_least, least_exponent, lower_least
from dynops.ops.matmul.settings import Matrix

HALF = np.dtype(np.uint16)  # the bits of one bfloat16, which is half of a pair
HALF_BYTES, PAIR_BYTES = 2, 4


class PairCopier(Copier):
    """A copier whose strides go from pair to pair. Its routine returns the least exponent."""

    gap: int  # bytes from the earlier number of a pair to the later, in the matrix
    k_runs_down: int  # whether K is the row index: true for `b`, and false for `a`


def numbers_per_step(tile: Microkernel) -> int:
    return 1 + tile.paired


def panel_of(tile: Microkernel) -> Panel:
    return Panel(Entries(tile.vector, PAIRS), tile.vectors)


def load_earlier(vector: VectorType, source: Bytes) -> Value:
    """Load adjacent numbers as pairs whose later number is zero."""
    return VectorType(HALF, vector.lanes).load(source).astype(PAIRS) << 16


def load_adjacent(vector: VectorType, source: Bytes) -> Value:
    """Load a vector of pairs from one run of numbers."""
    words = VectorType(PAIRS, vector.lanes).load(source)
    return words << 16 | words >> 16  # the earlier number goes to the top half


def load_pairs(vector: VectorType, adjacent: bool, source: Bytes, gap: int) -> Value:
    """Load a vector of pairs: from one run of numbers, or from two that are `gap` bytes apart."""
    if adjacent:
        return load_adjacent(vector, source)
    earlier = load_earlier(vector, source)
    return earlier | VectorType(HALF, vector.lanes).load(source + gap).astype(PAIRS)


def load_panel_row(tile: Microkernel, adjacent: bool, source: Bytes, gap: int) -> list[Value]:
    """Load a whole row of a panel, as `load_pairs` would. Two runs are loaded in whole vectors."""
    vector, lanes, found = tile.vector, tile.vector.lanes, []
    if adjacent:
        return [load_adjacent(vector, source + v * vector.nbytes) for v in range(tile.vectors)]
    halves = VectorType(HALF, 2 * lanes)
    for offset in range(0, tile.columns * HALF_BYTES, vector.nbytes):
        earlier, later = halves.load(source + offset), halves.load(source + offset + gap)
        words = simd.interleave(later, earlier).view(PAIRS)
        found += [simd.take(words, start, lanes) for start in (0, lanes)]
    return found


def load_square(
    vector: VectorType, adjacent: bool, source: Bytes, stride: int, gap: int
) -> tuple[Value, ...]:
    """Load and transpose a square of pairs, whose lines are `stride` bytes apart."""
    starts = (source + lane * stride for lane in range(vector.lanes))
    return simd.transpose([load_pairs(vector, adjacent, start, gap) for start in starts])


@inline
def _copy_odd_end(
    copier: PairCopier, tile: Microkernel, buffer: Bytes, matrix: Bytes, rows: int, columns: int
) -> Value:
    """Copy the last numbers of an odd K, which have no partners. Return their least magnitudes.

    Here `rows` and `columns` count numbers, not pairs.
    """
    least, is_down = initial_least(tile.vector), copier.k_runs_down
    if is_down:
        pad_last_panel(copier, panel_of(tile), buffer + rows // 2 * copier.row_pitch, 1, columns)
    for index in range(columns if is_down else rows):
        row, column = (rows // 2, index) if is_down else (index, columns // 2)
        source = matrix + (row * copier.row_stride + column * copier.column_stride)
        word = load_earlier(tile.vector.with_lanes(1), source)
        simd.store(panel_of(tile).find(copier, buffer, row, column), word)
        least = lower_least(least, [simd.take(word, 0, tile.vector.lanes)])
    return least


@kernel
def copy_pairs(
    copier: PairCopier,
    buffer: Bytes,
    matrix: Bytes,
    height: int,
    width: int,
    *,
    tile: Microkernel,
    adjacent: bool,
) -> int:
    """Copy `height` by `width` numbers into pairs, and return their least exponent.

    `adjacent` says whether the two numbers of a pair are neighbours in the matrix. `subnormals.py`
    says what the exponent is for.
    """
    vector, lanes, dense = tile.vector, tile.vector.lanes, PAIR_BYTES if adjacent else HALF_BYTES
    across, down, gap = copier.column_stride, copier.row_stride, copier.gap
    rows, columns = (height // 2, width) if copier.k_runs_down else (height, width // 2)
    pad_last_panel(copier, panel_of(tile), buffer, rows, columns)
    done, least = 0, initial_least(vector)
    if (height if copier.k_runs_down else width) % 2:
        least = _copy_odd_end(copier, tile, buffer, matrix, height, width)
    if across == dense:
        done = columns - columns % lanes
        for row in range(rows):
            source, target = matrix + row * down, buffer + row * copier.row_pitch
            for _ in range(columns // tile.columns):
                words = load_panel_row(tile, adjacent, source, gap)
                store_vectors(vector, target, words)
                least = lower_least(least, words)
                source += tile.columns * dense
                target += copier.panel_pitch
            for v in range(columns % tile.columns // lanes):
                last = load_pairs(vector, adjacent, source + v * lanes * dense, gap)
                simd.store(target + v * vector.nbytes, last)
                least = lower_least(least, [last])
    elif down == dense and rows >= lanes:
        done = columns - columns % lanes
        for column in range(0, done, lanes):
            source = matrix + column * across
            for number in range((rows + lanes - 1) // lanes):
                row = min(number * lanes, rows - lanes)
                square = load_square(vector, adjacent, source + row * dense, across, gap)
                target = panel_of(tile).find(copier, buffer, row, column)
                store_rows(target, copier.row_pitch, square)
                least = lower_least(least, square)
    for column in range(done, columns):
        for row in range(rows):
            source = matrix + (row * down + column * across)
            word = load_pairs(vector.with_lanes(1), False, source, gap)
            simd.store(panel_of(tile).find(copier, buffer, row, column), word)
            least = lower_least(least, [simd.take(word, 0, lanes)])
    return least_exponent(least)


def to_pairs(
    matrix: Matrix, tile: Microkernel, row_pitch: int, panel_pitch: int, *, k_runs_down: bool
) -> Packed:
    """A copier into panels of pairs."""
    down, across = matrix.row_stride, matrix.column_stride
    gap = down if k_runs_down else across
    panel = Microkernel(tile.vector, tile.vectors, PAIRS)
    return pack_record(
        PairCopier,
        routine=copy_pairs.compile(tile=panel, adjacent=gap == HALF_BYTES),
        # The stride along K is doubled, to go from pair to pair.
        row_stride=down + gap * k_runs_down,
        column_stride=across + gap * (not k_runs_down),
        row_pitch=row_pitch,
        panel_pitch=panel_pitch,
        gap=gap,
        k_runs_down=k_runs_down,
    )
