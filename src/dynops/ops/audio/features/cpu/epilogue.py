"""The stages that follow the transform.

Levels are held in one of two ways: as *rows*, one for each frame; or as *columns*, one vector for
each bin with a frame in each lane. Filters work on columns, where a weight is a single number.
"""

from dynops.compiler import Bytes, Pointer, Record, Value, inline, kernel, maths, simd
from dynops.compiler.pointers import address_of, as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.audio.features.cpu.filterbank import BAND_BYTES
from dynops.ops.audio.framing.cpu.batch import Batch, find_clip
from dynops.ops.fourier.cpu.complexes import Level, load_interleaved
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.ops.fourier.cpu.stores import are_adjacent


class ByRows(Stage):
    stages: Pointer[Stage]  # which write complex spectra
    group: int  # how many frames they take at once
    spectra: int
    spectrum_pitch: int
    bins: int
    power: float
    rows: int  # in the scratch, or OF_THE_TILE
    row_pitch: int


def convert(
    vector: VectorType, level: Level, power: float, row: Bytes, spectrum: Bytes, k: int
) -> None:
    z = load_interleaved(vector, spectrum + k * (2 * vector.itemsize))
    simd.store(row + k * vector.itemsize, level.of(z, power))


@kernel
def levels_by_rows(stage: ByRows, tile: FrameTile, *, vector: VectorType, level: Level) -> None:
    part, spectra = local_record(FrameTile), local_pointers(MAX_FRAMES)
    single = vector.with_lanes(1)
    for frame in range(stage.group):
        spectra[frame] = tile.scratch + (stage.spectra + frame * stage.spectrum_pitch)
    part.weights, part.scratch, part.targets = tile.weights, tile.scratch, spectra
    part.next_write, part.write_step = tile.next_write, tile.write_step
    part.next_read, part.read_step = tile.next_read, tile.read_step
    bins, power = stage.bins, stage.power
    for first in range(0, tile.frames, stage.group):
        part.frames, part.sources = min(stage.group, tile.frames - first), tile.sources + first
        run_stages(stage.stages, part)
        for frame in range(part.frames):
            row = tile.scratch + (stage.rows + (first + frame) * stage.row_pitch)
            spectrum = spectra[frame]
            if stage.rows == OF_THE_TILE:
                row = tile.targets[first + frame]
            for k in range(0, bins - vector.lanes + 1, vector.lanes):
                convert(vector, level, power, row, spectrum, k)
            for k in range(bins - bins % vector.lanes, bins):
                convert(single, level, power, row, spectrum, k)


class Turn(Stage):
    rows: int
    row_pitch: int
    columns: int
    bins: int


def turn_square(vector: VectorType, rows: Pointer[Bytes], columns: Bytes, k: int) -> None:
    square = [vector.load(rows[lane] + k * vector.itemsize) for lane in range(vector.lanes)]
    for index, column in enumerate(simd.transpose(square)):
        simd.store(columns + (k + index) * vector.nbytes, column)


@kernel
def rows_to_columns(stage: Turn, tile: FrameTile, *, vector: VectorType) -> None:
    """Both have room for whole squares. Spare lanes repeat a frame, as the tile's targets do."""
    rows = local_pointers(vector.lanes)
    for lane in range(vector.lanes):
        rows[lane] = tile.scratch + (
            stage.rows + (lane if lane < tile.frames else 0) * stage.row_pitch
        )
    for k in range(0, stage.bins, vector.lanes):
        turn_square(vector, rows, tile.scratch + stage.columns, k)


class Root(Stage):
    columns: int
    bins: int
    epsilon: float


@kernel
def take_roots(stage: Root, tile: FrameTile, *, vector: VectorType) -> None:
    for k in range(stage.bins):
        at = tile.scratch + (stage.columns + k * vector.nbytes)
        simd.store(at, maths.sqrt(vector.load(at) + stage.epsilon))


class Filter(Stage):
    bank: Bytes  # null for the caller's own, which is in the workspace
    own_bank: int  # from the window's weights
    filters: int
    columns: int
    results: int
    offset: float
    floor: float
    log_factor: float  # 0 for no logarithm
    floor_result: float  # rounded once, so that silence comes out exact


def compressed(stage: Filter, total: Value) -> Value:
    shifted = total + stage.offset
    return simd.select(
        shifted <= stage.floor, stage.floor_result, maths.log(shifted) * stage.log_factor
    )


@kernel
def apply_filters(stage: Filter, tile: FrameTile, *, vector: VectorType) -> None:
    bank = stage.bank if address_of(stage.bank) else tile.weights + stage.own_bank
    places, weights = as_int64(bank), bank + stage.filters * BAND_BYTES
    columns, results = tile.scratch + stage.columns, tile.scratch + stage.results
    for row in range(stage.filters):
        total, column = vector.splat(0), columns + places[2 * row] * vector.nbytes
        for _ in range(places[2 * row + 1]):
            total = simd.fma(vector.load(column), vector.broadcast(weights), total)
            column += vector.nbytes
            weights += vector.itemsize
        simd.store(results + row * vector.nbytes, total)
    # A loop of its own, so that the logarithms overlap.
    for row in range(stage.filters if stage.log_factor else 0):
        at = results + row * vector.nbytes
        simd.store(at, compressed(stage, vector.load(at)))


class Emit(Stage):
    columns: int
    count: int
    stride: int  # in the output, from one to the next


def emit_square(vector: VectorType, columns: Bytes, targets: Pointer[Bytes], k: int) -> None:
    square = [vector.load(columns + (k + index) * vector.nbytes) for index in range(vector.lanes)]
    for lane, row in enumerate(simd.transpose(square)):
        simd.store(targets[lane] + k * vector.itemsize, row)


@inline
def emit_one_by_one(stage: Emit, tile: FrameTile, vector: VectorType, first: int) -> None:
    single, columns = vector.with_lanes(1), tile.scratch + stage.columns
    for k in range(first, stage.count):
        for frame in range(tile.frames):
            value = single.load(columns + (k * vector.nbytes + frame * vector.itemsize))
            simd.store(tile.targets[frame] + k * stage.stride, value)


@kernel
def emit_columns(stage: Emit, tile: FrameTile, *, vector: VectorType) -> None:
    columns, targets, done = tile.scratch + stage.columns, tile.targets, stage.count
    if stage.stride == vector.itemsize:
        done -= done % vector.lanes
        for k in range(0, done, vector.lanes):
            emit_square(vector, columns, targets, k)
    elif are_adjacent(targets, vector.lanes, vector.itemsize):
        for k in range(done):
            at = targets[0] + k * stage.stride
            simd.store(at, vector.load(columns + k * vector.nbytes))
            prefetch(at + (vector.nbytes + CACHE_LINE), True)  # for the next tile
    else:
        done = 0
    emit_one_by_one(stage, tile, vector, done)


class Revisit(Record):
    """Runs stages on columns of features that have waited in the workspace, frame by frame."""

    waiting: Batch
    results: Batch
    shares: int  # a tile is one of so many in a clip
    rows: int
    columns: int  # in the scratch
    stages: Pointer[Stage]


@kernel
def revisit(
    r: Revisit,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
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
            for k in range(0, r.rows, lanes):
                turn_square(vector, rows, scratch + r.columns, k)
            run_stages(r.stages, tile)
