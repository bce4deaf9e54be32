"""The first stage of a bundle: weigh each frame's samples and transpose them into its lane.

The points go to the buffer in digit-reversed order, ready for the radix passes.

A row is one frame's samples. `vector.pairs` is how many complex numbers fit in a 128-bit granule.
"""

import functools

from dynops.compiler import Bytes, Int32, Pointer, Value, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.fourier.cpu.complexes import Complex, Pairs, Weighting, store_point
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, look_ahead


class Load(Stage):
    buffer: int  # offset in the scratch
    places: Pointer[Int32]  # where each point goes, in bytes from the buffer's start
    count: int  # points in a frame


def lane_pointers(vector: VectorType, pointers: Pointer[Bytes]) -> tuple[Bytes, ...]:
    """Read each lane's pointer once, so that it can stay in a register."""
    return tuple(pointers[lane] for lane in range(vector.lanes))


def stack_rows(vector: VectorType, count: int, rows: tuple[Bytes, ...], offset: int) -> list[Value]:
    """Load `count` numbers from each lane's row, into vectors that a cheap transpose finishes.

    The loads do the shuffling between granules.
    """
    granule, narrow = vector.granule, vector.with_lanes(count)
    granules = [simd.take(narrow.load(row + offset), 0, granule) for row in rows]
    return [simd.concatenate(granules[lane::granule]) for lane in range(granule)]


def transpose_in(
    vector: VectorType,
    weighting: Weighting,
    count: int,
    rows: tuple[Bytes, ...],
    weights: Bytes,
    buffer: Bytes,
    places: Pointer[Int32],
    first: int,
) -> None:
    """Weigh `count` points, a granule at most, from each lane's row, and put them in the buffer."""
    offset, narrow = first * (2 * vector.itemsize), vector.with_lanes(2 * count)
    window = functools.cache(lambda: simd.take(narrow.load(weights + offset), 0, vector.lanes))
    stacked = stack_rows(vector, 2 * count, rows, offset)
    parts = simd.transpose([Pairs(vector, z).weighed(weighting, window).value for z in stacked])
    for index in range(count):
        z = Complex(parts[2 * index], parts[2 * index + 1])
        store_point(vector, buffer + places[first + index], z)


@kernel
def load_rows(stage: Load, tile: FrameTile, *, vector: VectorType, weighting: Weighting) -> None:
    """Fill a bundle's buffer. Each lane reads its own row, at `tile.sources[lane]`."""
    rows, weights = lane_pointers(vector, tile.sources), tile.weights
    buffer, places, count = tile.scratch + stage.buffer, stage.places, stage.count
    first, ahead, step = 0, tile.next_write, tile.write_step
    while first + vector.pairs <= count:
        transpose_in(vector, weighting, vector.pairs, rows, weights, buffer, places, first)
        ahead = look_ahead(vector, vector.pairs, ahead, step, True)  # for writing
        first += vector.pairs
    tile.next_write = ahead
    if first < count:  # a granule holds two points at most, so only one can be left
        transpose_in(vector, weighting, 1, rows, weights, buffer, places, first)
