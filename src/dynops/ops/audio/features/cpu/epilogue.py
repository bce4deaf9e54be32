"""The stages that follow the transform: levels, filters, logarithms and the final store.

A bin's level is its magnitude to some power. A tile's levels are held either as rows, one for each
frame, or as columns: one vector for each bin, with a frame in each lane. Filters are a banded
matrix product on columns, where a weight is a single number.

A tile is the group of frames that the stages take at once. Pitches, strides and offsets are in
bytes, and an `Offset` is into the thread's scratch.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, maths, simd
from dynops.compiler.pointers import address_of, as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.audio.features.cpu.filterbank import BAND_BYTES
from dynops.ops.audio.framing.cpu.batch import ABSENT, Batch, find_clip
from dynops.ops.fourier.cpu.complexes import Level, load_interleaved
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.ops.fourier.cpu.stores import are_adjacent


class LevelsByRows(Stage):
    stages: Pointer[Stage]  # the transform, which writes complex spectra
    group: int  # how many frames those stages take at once
    spectra: Offset  # a group's complex spectra, `spectrum_pitch` apart
    spectrum_pitch: int
    keeps_spectra: int  # 1 if a group's spectra follow the last group's, 0 if they replace them
    bins: int
    power: float  # or with no `level`, the epsilon under the root
    levels_by_frame: Offset  # the rows, `row_pitch` apart; ABSENT if they go straight to the output
    row_pitch: int


def store_levels(
    vector: VectorType, level: Level | None, power: float, row: Bytes, spectrum: Bytes, k: int
) -> None:
    """Store the levels of a vector of bins, from bin `k` on."""
    z = load_interleaved(vector, spectrum + k * (2 * vector.itemsize))
    value = level.of(z, power) if level else maths.sqrt(Level.POWER.of(z, 2) + power)
    simd.store(row + k * vector.itemsize, value)


@kernel
def levels_by_rows(
    stage: LevelsByRows, tile: FrameTile, *, vector: VectorType, level: Level | None
) -> None:
    """Transform a tile's frames a group at a time, and store each one's levels as a row."""
    part, spectra = local_record(FrameTile), local_pointers(MAX_FRAMES)
    single = vector.with_lanes(1)
    part.weights, part.scratch, part.targets = tile.weights, tile.scratch, spectra
    part.next_write, part.write_step = tile.next_write, tile.write_step
    part.next_read, part.read_step = tile.next_read, tile.read_step
    bins, power = stage.bins, stage.power
    for first in range(0, tile.frames, stage.group):
        part.frames, part.sources = min(stage.group, tile.frames - first), tile.sources + first
        for frame in range(stage.group):
            place = first * stage.keeps_spectra + frame
            spectra[frame] = tile.scratch + (stage.spectra + place * stage.spectrum_pitch)
        run_stages(stage.stages, part)
        for frame in range(part.frames):
            row = tile.scratch + (stage.levels_by_frame + (first + frame) * stage.row_pitch)
            spectrum = spectra[frame]
            if stage.levels_by_frame == ABSENT:
                row = tile.targets[first + frame]
            for k in range(0, bins - vector.lanes + 1, vector.lanes):
                store_levels(vector, level, power, row, spectrum, k)
            for k in range(bins - bins % vector.lanes, bins):
                store_levels(single, level, power, row, spectrum, k)


class Transpose(Stage):
    levels_by_frame: Offset  # the rows that are read
    row_pitch: int
    levels: Offset  # the columns that are written
    bins: int


def transpose_square(vector: VectorType, rows: Pointer[Bytes], columns: Bytes, k: int) -> None:
    """Turn a vector from each row, from entry `k` on, into as many columns."""
    square = [vector.load(rows[lane] + k * vector.itemsize) for lane in range(vector.lanes)]
    for index, column in enumerate(simd.transpose(square)):
        simd.store(columns + (k + index) * vector.nbytes, column)


@kernel
def rows_to_columns(stage: Transpose, tile: FrameTile, *, vector: VectorType) -> None:
    """Transpose a tile's levels. Rows and columns both have room for whole squares of vectors.

    Spare lanes repeat a frame, as the tile's targets do.
    """
    rows = local_pointers(vector.lanes)
    for lane in range(vector.lanes):
        frame = lane if lane < tile.frames else 0
        rows[lane] = tile.scratch + (stage.levels_by_frame + frame * stage.row_pitch)
    for k in range(0, stage.bins, vector.lanes):
        transpose_square(vector, rows, tile.scratch + stage.levels, k)


class Roots(Stage):
    levels: Offset  # the columns, which are changed in place
    bins: int
    epsilon: float


@kernel
def take_roots(stage: Roots, tile: FrameTile, *, vector: VectorType) -> None:
    """Turn columns of squared magnitudes into `sqrt(square + epsilon)`."""
    for k in range(stage.bins):
        at = tile.scratch + (stage.levels + k * vector.nbytes)
        simd.store(at, maths.sqrt(vector.load(at) + stage.epsilon))


# A long filter is summed in runs of so many terms. One sum of equal terms, as the cosine transform
# of silence is, would round the same way at every step.
SUM_RUN = 16


class Filter(Stage):
    bank: Bytes  # null for the caller's own filters, whose bank is in the workspace
    own_bank: int  # the bytes from the window, which is also in the workspace, to that bank
    filters: int  # the number of filters
    columns: int  # where in the scratch the input is
    results: int  # and where the output goes
    offset: float  # a number that is added to each output before its logarithm
    floor: float  # the least value whose logarithm is taken
    log_factor: float  # multiplies the natural logarithm; 0 for no logarithm
    floor_result: float  # the result at the floor, rounded once so that silence comes out exact


def compressed(stage: Filter, total: Value) -> Value:
    """The scaled logarithm of a filter's output, after its offset and floor."""
    shifted = total + stage.offset
    return simd.select(
        shifted <= stage.floor, stage.floor_result, maths.log(shifted) * stage.log_factor
    )


@inline
def weighted_sum(vector: VectorType, column: Bytes, weights: Bytes, count: int) -> Value:
    """Sum `count` adjacent columns, each times its weight."""
    total = vector.splat(0)
    for _ in range(count):
        total = simd.fma(vector.load(column), vector.broadcast(weights), total)
        column += vector.nbytes
        weights += vector.itemsize
    return total


@kernel
def apply_filters(stage: Filter, tile: FrameTile, *, vector: VectorType) -> None:
    """Multiply columns by a bank of filters, and take any logarithm."""
    bank = stage.bank if address_of(stage.bank) else tile.weights + stage.own_bank
    extents, weights = as_int64(bank), bank + stage.filters * BAND_BYTES
    columns, results = tile.scratch + stage.columns, tile.scratch + stage.results
    for row in range(stage.filters):
        column, count = columns + extents[2 * row] * vector.nbytes, extents[2 * row + 1]
        total = weighted_sum(vector, column, weights, count % SUM_RUN)
        for k in range(count % SUM_RUN, count, SUM_RUN):
            run = column + k * vector.nbytes, weights + k * vector.itemsize
            total += weighted_sum(vector, *run, SUM_RUN)
        simd.store(results + row * vector.nbytes, total)
        weights += count * vector.itemsize
    # A loop of its own, so that the logarithms overlap. Its range is empty if there are none.
    for row in range(stage.filters if stage.log_factor else 0):
        at = results + row * vector.nbytes
        simd.store(at, compressed(stage, vector.load(at)))


class Emit(Stage):
    columns: int  # where in the scratch the columns are
    count: int  # the number of columns
    stride: int  # in the output, from one feature of a frame to the next


def emit_square(vector: VectorType, columns: Bytes, targets: Pointer[Bytes], k: int) -> None:
    """Transpose a square of columns, from column `k` on, into the frames' results."""
    square = [vector.load(columns + (k + index) * vector.nbytes) for index in range(vector.lanes)]
    for lane, row in enumerate(simd.transpose(square)):
        simd.store(targets[lane] + k * vector.itemsize, row)


@kernel
def emit_columns(stage: Emit, tile: FrameTile, *, vector: VectorType) -> None:
    """Store a tile's columns in the results, as whole vectors where the layout allows."""
    columns, targets, done = tile.scratch + stage.columns, tile.targets, stage.count
    if stage.stride == vector.itemsize:
        done -= done % vector.lanes
        for k in range(0, done, vector.lanes):
            emit_square(vector, columns, targets, k)
    elif are_adjacent(targets, vector.lanes, vector.itemsize):
        for k in range(done):
            at = targets[0] + k * stage.stride
            simd.store(at, vector.load(columns + k * vector.nbytes))
            prefetch(at + (vector.nbytes + CACHE_LINE), True)  # for the next tile to write
    else:
        done = 0
    single = vector.with_lanes(1)
    for k in range(done, stage.count):
        for frame in range(tile.frames):
            value = single.load(columns + (k * vector.nbytes + frame * vector.itemsize))
            simd.store(targets[frame] + k * stage.stride, value)


class SecondPass(Record):
    """The arguments of `second_pass`."""

    waiting: Batch  # the clamped log-mels, in the workspace
    results: Batch  # the output
    shares: int  # how many runs of frames each clip is cut into
    filtered: Offset  # where the log-mels go as columns
    stages: Pointer[Stage]  # the cosine transform and the final store


@kernel
def second_pass(
    r: SecondPass,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    """Read the clamped log-mels back from the workspace as columns, and run stages on them.

    MFCCs with a dynamic range need this, since the clamp waits for a whole clip's peak. `first` and
    `stop` count runs of frames.
    """
    tile, lanes = local_record(FrameTile), vector.lanes
    rows, targets = local_pointers(lanes), local_pointers(lanes)
    tile.targets, tile.scratch = targets, scratch
    for number in range(first, stop):
        index, share = divmod(number, r.shares)
        waiting, clip = find_clip(r.waiting, operands, index), find_clip(r.results, operands, index)
        blocks = (clip.live + lanes - 1) // lanes
        for block in range(share * blocks // r.shares, (share + 1) * blocks // r.shares):
            tile.frames = min(lanes, clip.live - block * lanes)
            for lane in range(lanes):
                frame = block * lanes + (lane if lane < tile.frames else 0)
                rows[lane] = waiting.results + frame * r.waiting.frame_stride
                targets[lane] = clip.results + frame * r.results.frame_stride
            for k in range(0, r.waiting.rows, lanes):
                transpose_square(vector, rows, scratch + r.filtered, k)
            run_stages(r.stages, tile)
