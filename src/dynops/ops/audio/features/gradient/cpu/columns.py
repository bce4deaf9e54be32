"""The stages from a gradient for a tile's rows to one for its levels.

They undo those of `features/cpu/epilogue.py`, which defines levels, rows and columns. A tile's
targets are here the places of its frames in the given gradient.
"""

from dynops.compiler import kernel, simd
from dynops.compiler.pointers import address_of, as_int64
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.audio.features.cpu.epilogue import (
    Emit,
    Filter,
    Transpose,
    emit_square,
    transpose_square,
)
from dynops.ops.audio.features.cpu.filterbank import BAND_BYTES
from dynops.ops.fourier.cpu.stages import FrameTile
from dynops.ops.fourier.cpu.stores import are_adjacent


@kernel
def load_columns(stage: Emit, tile: FrameTile, *, vector: VectorType) -> None:
    """Load the gradient for a tile's rows as columns, in whole vectors where the layout allows."""
    columns, targets, done = tile.scratch + stage.columns, tile.targets, stage.count
    if stage.stride == vector.itemsize:
        done -= done % vector.lanes
        for k in range(0, done, vector.lanes):
            transpose_square(vector, targets, columns, k)
    elif are_adjacent(targets, vector.lanes, vector.itemsize):
        for k in range(done):
            at = targets[0] + k * stage.stride
            simd.store(columns + k * vector.nbytes, vector.load(at))
            prefetch(at + (vector.nbytes + CACHE_LINE), False)  # for the next tile to read
    elif are_adjacent(targets, vector.lanes, 0):  # as the gradient of a sum is
        for k in range(done):
            simd.store(columns + k * vector.nbytes, vector.broadcast(targets[0] + k * stage.stride))
    else:
        done = 0
    single = vector.with_lanes(1)
    for k in range(done, stage.count):
        for lane in range(vector.lanes):
            value = single.load(targets[lane] + k * stage.stride)
            simd.store(columns + (k * vector.nbytes + lane * vector.itemsize), value)


class Spread(Filter):
    by_results: int  # where in the scratch the gradient for the filters' rows is
    bins: int


@kernel
def spread_filters(stage: Spread, tile: FrameTile, *, vector: VectorType) -> None:
    """Go back through any logarithm and the filters. The levels give way to their gradient.

    The filters have left their results without the logarithm.
    """
    bank = stage.bank if address_of(stage.bank) else tile.weights + stage.own_bank
    extents, weights = as_int64(bank), bank + stage.filters * BAND_BYTES
    columns, by_results = tile.scratch + stage.columns, tile.scratch + stage.by_results
    for row in range(stage.filters if stage.log_factor else 0):
        shifted = vector.load(tile.scratch + (stage.results + row * vector.nbytes)) + stage.offset
        at = by_results + row * vector.nbytes
        slope = vector.load(at) * stage.log_factor / shifted
        simd.store(at, simd.select(shifted <= stage.floor, 0, slope))
    simd.fill(vector, columns, stage.bins * vector.nbytes, 0)
    for row in range(stage.filters):
        grad = vector.load(by_results + row * vector.nbytes)
        column = columns + extents[2 * row] * vector.nbytes
        for _ in range(extents[2 * row + 1]):
            simd.store(column, simd.fma(grad, vector.broadcast(weights), vector.load(column)))
            column += vector.nbytes
            weights += vector.itemsize


@kernel
def columns_to_rows(stage: Transpose, tile: FrameTile, *, vector: VectorType) -> None:
    """Transpose the gradient for a tile's levels into a row for each frame, and point at those."""
    rows = tile.targets
    for lane in range(vector.lanes):
        rows[lane] = tile.scratch + (stage.levels_by_frame + lane * stage.row_pitch)
    for k in range(0, stage.bins, vector.lanes):
        emit_square(vector, tile.scratch + stage.levels, rows, k)
