"""The four-step FFT: one signal over all the lanes, at any length that has two large factors.

Read the signal as a matrix of `height` rows and `width` columns. Transform its columns, twiddle,
transpose, and transform the columns of that. Both transforms are bundles of adjacent columns, so
they stay in cache, and threads can share them. A ragged last bundle overlaps the one before it.

Between the two, the *middle* holds a buffer for each bundle of the second. For a packed real
signal those come in pairs: some rows, and the rows that hold their bins' mirror images. Row
`height`, which mirrors row 0, is row 0 again with the next twiddles.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from dynops.compiler import Bytes, Int32, Packed, Pointer, inline, kernel, simd
from dynops.compiler.pointers import local_record
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.device import Device
from dynops.core.dtypes import Array, complex_dtype
from dynops.core.spec import ceil_div
from dynops.core.tables import table
from dynops.ops.fourier import radices
from dynops.ops.fourier.cpu.complexes import (
    UNSCALED,
    Complex,
    Scale,
    Weighting,
    broadcast_entry,
    load_point,
    load_scrambled,
    postprocess,
    store_point,
    store_scrambled,
)
from dynops.ops.fourier.cpu.fold import as_points, lane_order
from dynops.ops.fourier.cpu.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.cpu.right_angle import transposed
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.schedule import PackingSchedule, Passes
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, run_stages, stage
from dynops.ops.fourier.fft.cpu.signals import Signals, share
from dynops.ops.fourier.roots import unit_roots

MOST_AT_ONCE = 4  # bundles, so that each visit to a row of memory takes a few cache lines
ROWS_AHEAD = 4  # how far down the columns memory is prefetched
BEYOND_L1, BEYOND_L2 = 1.3, 2.0  # how much longer the passes take on a buffer that large


@dataclass(frozen=True, eq=False)
class FourStepSchedule(PackingSchedule):
    """A signal as a matrix of `height` rows, whose two axes are transformed in turn."""

    height: int

    strategy = "fft, four-step"
    why = "a signal fills the lanes best as a matrix"
    frames_per_tile = 1
    shared_steps = "columns", "rows"

    @property
    def width(self) -> int:
        return self.points // self.height

    @property
    def rows(self) -> int:
        """How many rows the second transform takes, without their mirrors."""
        return self.height // 2 + 1 if self.packed else self.height

    @property
    def passes(self) -> tuple[Passes, ...]:
        """The passes of the first transform, down the columns, and of the second."""
        lengths = self.height, self.width
        return tuple(Passes(self.vector, radices.choose_radices(n)) for n in lengths)

    @property
    def bundles(self) -> tuple[int, int]:
        """How many bundles the first transform has, and the second with its mirrors."""
        lanes = self.vector.lanes
        return ceil_div(self.width, lanes), ceil_div(self.rows, lanes) * (1 + self.packed)

    @property
    def is_near(self) -> bool:
        """Whether a signal stays in L2, with its middle, its spectrum and the next signal."""
        return self.points * self.entry_bytes <= self.device.l2_bytes // 4

    @property
    def prefetch_turns(self) -> tuple[float, float]:
        first, second = (
            passes.length * bundles * len(passes.radices) if self.is_near else math.inf
            for passes, bundles in zip(self.passes, self.bundles, strict=True)
        )
        return first, second

    def at_once(self, passes: Passes) -> int:
        """How many bundles pass through their stages together."""
        room = self.device.l1_bytes // 2 if self.is_near else self.device.l2_bytes // 2
        return min(max(room // passes.nbytes, 1), MOST_AT_ONCE)

    @property
    def slot_rows(self) -> dict[str, int]:
        return {"middle": self.bundles[1] * self.passes[1].nbytes}

    def buffers(self) -> dict[str, int]:
        return {"points": self.at_once(self.passes[0]) * self.passes[0].nbytes}

    def frame_nanoseconds(self) -> float:
        total, device = 0.0, self.device
        for passes, bundles in zip(self.passes, self.bundles, strict=True):
            slowing = BEYOND_L1 if passes.nbytes > device.l1_bytes // 2 else 1
            slowing = BEYOND_L2 if passes.nbytes > device.l2_bytes // 2 else slowing
            total += slowing * passes.nanoseconds(passes.length * bundles * self.vector.lanes)
        return total

    def describe(self) -> list[str]:
        first, second = self.passes
        fft = f"{self.height} rows of {self.width}, radix {first} down and radix {second} across"
        return self.described_as(fft)


@functools.lru_cache(256)
def four_step_schedule(
    n: int, is_real: bool, vector: VectorType, device: Device
) -> FourStepSchedule | None:
    """The cheapest shape for the matrix, if the length is smooth and there is one."""
    points = n // 2 if is_real and n % 2 == 0 else n
    small = [each for each in range(1, math.isqrt(points) + 1) if points % each == 0]
    heights = [*small, *(points // each for each in small)] * radices.is_smooth(points)
    options = (FourStepSchedule(n, is_real, vector, device, True, height) for height in heights)
    fitting = (each for each in options if min(each.rows, each.width) >= vector.lanes)
    return min(fitting, key=FourStepSchedule.frame_nanoseconds, default=None)


def _lanes(count: int, vector: VectorType) -> Array:
    """Which of `count` columns each lane holds, with a row for each bundle."""
    starts = np.arange(0, count, vector.lanes).clip(max=count - vector.lanes)
    return np.asarray(np.add.outer(starts, lane_order(vector)))


def _row_numbers(f: FourStepSchedule) -> Array:
    """The row in each lane of each bundle of the second transform, in one list."""
    rows = _lanes(f.rows, f.vector)
    return np.asarray(np.hstack([rows, f.height - rows] if f.packed else [rows]).ravel())


@table
def _row_places(f: FourStepSchedule) -> Array:
    """Where the first transform leaves each row of `_row_numbers`."""
    return np.asarray(output_places(f.passes[0], f.height)[_row_numbers(f)])


# One table of twiddles would be as large as the signal. So each is the product of two factors: one
# for the bundle's first column, and one for the lane's distance from it.
@table
def _lane_twiddles(f: FourStepSchedule) -> Array:
    exponents = np.outer(_row_numbers(f), lane_order(f.vector))
    return as_points(unit_roots(exponents, f.points), f.vector)


@table
def _bundle_twiddles(f: FourStepSchedule) -> Array:
    exponents = np.outer(_lanes(f.width, f.vector)[:, 0], _row_numbers(f))
    return unit_roots(exponents, f.points).astype(complex_dtype(f.vector.dtype))


@table
def _real_lane_twiddles(count: int, points: int, vector: VectorType) -> Array:
    return as_points(unit_roots(_lanes(count, vector), 2 * points), vector)


@table
def _real_row_twiddles(rows: int, vector: VectorType) -> Array:
    return unit_roots(np.arange(rows), 2 * rows).astype(complex_dtype(vector.dtype))


class Columns(Stage):
    """One of the two transforms, down the columns of a matrix in the signal or in the spectrum."""

    passes: Pointer[Stage]
    places: Pointer[Int32]  # of each row's point in a buffer
    pitch: int  # bytes from one bundle's buffer to the next
    height: int
    width: int
    columns: int  # how many are transformed, without their mirrors
    bundles: int
    at_once: int
    middle: int  # offset in the slot
    row: int  # that of the matrix, or OF_THE_TILE
    weights: Bytes  # laid out like the matrix, if the first transform multiplies by any
    # A real FFT's twiddle is the product of a point for the bundle and a number for the row.
    real_lane_twiddles: Bytes
    real_row_twiddles: Bytes


class FirstColumns(Columns):
    buffer: int  # offset in the scratch
    row_places: Pointer[Int32]  # in it, of the row for each lane of each of the middle's bundles
    rows: int  # the length of that table
    lane_twiddles: Bytes  # a point for each of those rows
    bundle_twiddles: Bytes  # for each bundle, a number for each of them
    middle_places: Pointer[Int32]  # of each column's point in a buffer of the middle
    middle_pitch: int


@inline
def run_passes(s: Columns, buffers: Bytes, count: int, ahead: Bytes, step: int) -> Bytes:
    """Transform some buffers, while prefetching from `ahead` on. Returns where that ended."""
    inner = local_record(FrameTile)
    inner.frames, inner.scratch, inner.next_write, inner.write_step = count, buffers, ahead, step
    run_stages(s.passes, inner)
    return inner.next_write


def first_column(vector: VectorType, s: Columns, bundle: int) -> int:
    """The first column of a bundle. A ragged last bundle overlaps the one before it."""
    return simd.minimum(bundle * vector.lanes, s.columns - vector.lanes)  # type: ignore[no-any-return]


def real_twiddle(vector: VectorType, s: Columns, bundle: int, row: int) -> Complex:
    """The twiddles of the real FFT's pre- or post-processing, for a bundle's point in a row."""
    lanes = load_point(vector, s.real_lane_twiddles + bundle * (2 * vector.nbytes))
    return lanes * broadcast_entry(vector, s.real_row_twiddles, row)


def both_ends(vector: VectorType, s: Columns, start: Bytes, bundle: int, row: int) -> list[Bytes]:
    """The address of a bundle's entries in a row, and that of their mirror images."""
    index = row * s.width + first_column(vector, s, bundle)
    mirrored = s.height * s.width - index - (vector.lanes - 1)
    return [start + each * (2 * vector.itemsize) for each in (index, mirrored)]


def prefetch_below(vector: VectorType, s: Columns, at: Bytes, rows: int, for_writing: bool) -> None:
    """Prefetch the point that is some rows further down. Hardware does not follow such strides."""
    for line in range(0, 2 * vector.nbytes, CACHE_LINE):
        prefetch(at + (rows * 2 * vector.itemsize * s.width + line), for_writing)


def load_entries(
    vector: VectorType, weighting: Weighting | None, s: Columns, x: Bytes, bundle: int, row: int
) -> Complex:
    """Load a bundle's point. With no weighting, `x` holds a real signal's bins to pre-process."""
    low, high = both_ends(vector, s, x, bundle, row)
    z = load_scrambled(vector, low)
    prefetch_below(vector, s, low, ROWS_AHEAD, False)
    if weighting is None:
        prefetch_below(vector, s, high, -ROWS_AHEAD, False)
        partners = load_scrambled(vector, high).reversed().conjugate()
        return postprocess(z.conjugate(), partners, real_twiddle(vector, s, bundle, row))[0]
    if weighting is Weighting.CONJUGATE:
        weights = both_ends(vector, s, s.weights, bundle, row)[0]
        prefetch_below(vector, s, weights, ROWS_AHEAD, False)
        return z.conjugate() * load_scrambled(vector, weights)
    real_factor, imag_factor = weighting.factors or UNSCALED
    return Complex(z.re * real_factor, z.im * imag_factor)


def transpose_square(
    vector: VectorType, s: FirstColumns, middle: Bytes, buffer: Bytes, bundle: int, first: int
) -> None:
    """Twiddle a bundle's points for one buffer of the middle, and transpose them into it."""

    def twiddled(row: int) -> Complex:
        z = load_point(vector, buffer + s.row_places[row])
        z *= load_point(vector, s.lane_twiddles + row * (2 * vector.nbytes))
        return z * broadcast_entry(vector, s.bundle_twiddles, bundle * s.rows + row)

    places = s.middle_places + first_column(vector, s, bundle)
    points = transposed([twiddled(first + lane) for lane in range(vector.lanes)])
    for column, z in zip(lane_order(vector), points, strict=True):
        store_point(vector, middle + places[column], z)


@kernel
def transform_first(
    s: FirstColumns, tile: Signals, *, vector: VectorType, weighting: Weighting | None
) -> None:
    """Transform the signal's columns, and leave them twiddled and transposed in the middle."""
    (low, high), buffers = share(s.bundles, tile), tile.scratch + s.buffer
    x = tile.sources[0] if s.row == OF_THE_TILE else tile.slots + s.row
    for first in range(low, high, s.at_once):
        count = min(s.at_once, high - first)
        for row in range(s.height):
            for own in range(count):
                z = load_entries(vector, weighting, s, x, first + own, row)
                store_point(vector, buffers + (own * s.pitch + s.places[row]), z)
        if weighting is None:  # noqa: SIM102, since this test is made while compiling
            if first == 0:  # the first and the last bin are real, whatever is stored
                single = vector.with_lanes(1)
                zeroth = single.load(x)
                last = single.load(x + s.height * s.width * 2 * single.nbytes)
                simd.store(buffers, zeroth + last)
                simd.store(buffers + vector.nbytes, last - zeroth)
        tile.next_write = run_passes(s, buffers, count, tile.next_write, tile.write_step)
        for own in range(count):
            middle = tile.slots + s.middle
            for row in range(0, s.rows, vector.lanes):
                transpose_square(vector, s, middle, buffers + own * s.pitch, first + own, row)
                middle += s.middle_pitch


class SecondColumns(Columns):
    step: int  # bytes of the next buffers to prefetch, for each point of each pass
    real_scale: float  # these two are a `Scale`, which is not used if packed
    imag_scale: float


def store_entries(
    vector: VectorType, packed: bool, s: SecondColumns, out: Bytes, at: Bytes, bundle: int, row: int
) -> None:
    """Store a bundle's bins of one row, from its buffer `at`, and if packed their mirrors."""
    (low, high), z = both_ends(vector, s, out, bundle, row), load_point(vector, at + s.places[row])
    prefetch_below(vector, s, low, ROWS_AHEAD, True)
    if not packed:
        return store_scrambled(vector, low, z.rescaled(s.real_scale, s.imag_scale))
    prefetch_below(vector, s, high, -ROWS_AHEAD, True)
    partners = load_point(vector, at + (s.pitch + s.places[s.height - 1 - row]))
    rising, falling = postprocess(z, partners, real_twiddle(vector, s, bundle, row))
    store_scrambled(vector, low, rising)
    return store_scrambled(vector, high, falling.reversed())


@kernel
def transform_second(s: SecondColumns, tile: Signals, *, vector: VectorType, packed: bool) -> None:
    """Transform the middle's buffers where they lie, and store them as the spectrum's columns."""
    (low, high), each = share(s.bundles, tile), 2 if packed else 1
    out = tile.targets[0] if s.row == OF_THE_TILE else tile.slots + s.row
    for first in range(low, high, s.at_once):
        count = min(s.at_once, high - first)
        buffers = tile.slots + (s.middle + first * each * s.pitch)
        if tile.read_step:  # the middle is in L2, so the next signal is prefetched instead
            tile.next_read = run_passes(s, buffers, each * count, tile.next_read, tile.read_step)
        else:
            run_passes(s, buffers, each * count, buffers + each * count * s.pitch, s.step)
        for row in range(s.height):
            for own in range(count):
                at = buffers + own * each * s.pitch
                store_entries(vector, packed, s, out, at, first + own, row)
        if packed:  # noqa: SIM102, since this test is made while compiling
            if first == 0:  # the first and the last bin come from point 0 alone, and are real
                single, last = vector.with_lanes(1), out + s.height * s.width * 2 * vector.itemsize
                re, im = single.load(buffers), single.load(buffers + vector.nbytes)
                simd.store(out, simd.interleave(2 * (re + im), single.splat(0)))
                simd.store(last, simd.interleave(2 * (re - im), single.splat(0)))


def four_step_stages(
    f: FourStepSchedule,
    buffer: int,
    middle: int,
    row: int,
    weighting: Weighting | None,
    scale: Scale,
    weights: Array | None = None,
) -> list[Packed]:
    """The two stages. With no weighting, the first pre-processes a real signal's bins."""
    vector, (down, across) = f.vector, f.passes

    def matrix(passes: Passes, columns: int, is_real: bool) -> dict[str, object]:
        """The fields that both kinds of `Columns` have."""
        lane_twiddles = _real_lane_twiddles(columns, f.points, vector) if is_real else None
        return {
            "pitch": passes.nbytes,
            "height": passes.length,
            "width": f.points // passes.length,
            "columns": columns,
            "bundles": ceil_div(columns, vector.lanes),
            "at_once": f.at_once(passes),
            "middle": middle,
            "row": row,
            "weights": weights,
            "real_lane_twiddles": lane_twiddles,
            "real_row_twiddles": _real_row_twiddles(passes.length, vector) if is_real else None,
            "vector": vector,
        }

    first = stage(
        transform_first,
        FirstColumns,
        passes=pass_stages(down, 0, 1),
        places=input_places(down),
        buffer=buffer,
        row_places=_row_places(f),
        rows=f.bundles[1] * vector.lanes,
        lane_twiddles=_lane_twiddles(f),
        bundle_twiddles=_bundle_twiddles(f),
        middle_places=output_places(across, across.length),
        middle_pitch=across.nbytes,
        weighting=weighting,
        **matrix(down, f.width, weighting is None),
    )
    second = stage(
        transform_second,
        SecondColumns,
        passes=pass_stages(across, 0, 1, is_transposed=True),
        places=input_places(across),
        **scale._asdict(),
        packed=f.packed,
        step=min(across.point_bytes // max(len(across.radices), 1), vector.nbytes),
        **matrix(across, f.rows, f.packed),
    )
    return [first, second]
