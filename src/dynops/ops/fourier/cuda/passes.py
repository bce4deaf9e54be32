"""The DFT of frames that do not fit in registers, in passes through the workspace.

Each pass is one large radix of a Stockham FFT, and its butterflies are whole register FFTs.
A length with a prime factor that has no butterfly becomes Bluestein's convolution.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from dynops.core.dtypes import Array, DType
from dynops.core.spec import ceil_div
from dynops.ops.fourier import roots
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows, product
from dynops.ops.fourier.cuda.schedule import (
    LEAST_THREADS,
    RegisterSchedule,
    Tables,
    choose_radices,
    stage_twiddles,
    tables_for,
    untangling,
)
from dynops.ops.fourier.cuda.transform import complex_dft
from dynops.runtime.cuda.launch import Argument, Gpu, GridLaunch, Scratch, power_of_two
from dynops.runtime.cuda.tuples import conjugate, load_number, store_number, times

RADIX_BYTES = 2048  # of one part of a pass's longest butterfly
LEAST_COLUMNS = 8  # of one program: its accesses are runs of so many points
CHUNK_BYTES = 16 << 20  # of the frames in the workspace, so that both buffers stay in L2


@triton.jit(do_not_specialize=("count", "columns", "span"))
def fft_pass(
    source: tl.tensor,
    target: tl.tensor,
    factors: "tl.tensor | None",
    twiddles: "tl.tensor | None",
    tables: Tables,
    count: tl.int32,
    columns: tl.int32,
    span: tl.int32,
    RADICES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Join transforms of length `span`, in `count` frames that have `columns` butterflies each.

    With `factors`, the source is first conjugated and multiplied by them.
    """
    radix: tl.constexpr = product(RADICES, 0, len(RADICES))
    lanes, first = input_lanes(RADICES, COLUMNS, True), tl.program_id(0) * COLUMNS
    flat = tl.minimum(first + lanes.frame, count * columns - 1)
    column, leg = flat % columns, lanes.column + input_rows(RADICES)
    z = load_number(source, (flat - column) * radix + leg * columns + column, 2)
    if factors is not None:
        z = times(conjugate(z), load_number(factors, leg * columns + column, 2))
    if twiddles is not None:
        z = times(z, load_number(twiddles, leg * span + column % span, 2))

    # In the first pass a butterfly's results are adjacent in memory, and later its neighbours' are.
    p = complex_dft(z, tables, RADICES, COLUMNS, 1 if twiddles is None else len(RADICES))
    own = first + p.frame
    index = (own // span * radix + p.column + p.row) * span + own % span
    store_number(target, index, p.value, p.is_used & (own < count * columns))


def _pass_radices(n: int, real: DType) -> list[tuple[int, ...]] | None:
    """For each pass, the radices of its butterfly."""
    passes = []
    while n > 1:
        divisors = (d for d in range(RADIX_BYTES // real.itemsize, 1, -1) if n % d == 0)
        radices = next(filter(None, (choose_radices(d, real) for d in divisors)), None)
        if not radices:
            return None
        passes.append(radices)
        n //= math.prod(radices)
    return passes


class StagedPasses(NamedTuple):
    """The transform of `frames` frames of `points` complex points, which lie `length` apart.

    With a chirp, the frames are multiplied by it and padded with zeros before the passes. After
    them, they are conjugated and multiplied by it again.
    """

    points: int
    length: int
    real: DType
    frames: int
    is_packed: bool  # a real frame goes in as a complex one of half the length

    @classmethod
    def of(cls, n: int, real: DType, frames: int, is_real: bool) -> "StagedPasses":
        is_packed = is_real and n % 2 == 0
        points = n // 2 if is_packed else n
        length = points if _pass_radices(points, real) else power_of_two(2 * points - 1)
        return cls(points, length, real, frames, is_packed)

    @property
    def arguments(self) -> dict[str, Argument]:
        """For the kernels before and after the passes."""
        points, real = self.points, self.real
        return {
            "chirp": None if self.length == points else roots.chirp(points, self.length, real),
            "untangling": untangling(2 * points, real) if self.is_packed else None,
            "IS_PACKED": self.is_packed,
            "points": points,
            "pitch": self.length,
            "target": self._buffers[0],
        }

    @property
    def _chunk(self) -> int:
        """How many frames are in the workspace at once."""
        return max(1, min(self.frames, CHUNK_BYTES // (2 * self.real.itemsize * self.length)))

    def chunks(self) -> list[tuple[int, int]]:
        """The first frame of each, and its number of frames."""
        starts = range(0, self.frames, self._chunk)
        return [(first, min(self._chunk, self.frames - first)) for first in starts]

    @property
    def _buffers(self) -> tuple[Scratch, Scratch]:
        size = 2 * self._chunk * self.length
        return Scratch("frames", self.real, size), Scratch("other frames", self.real, size)

    def launches(self, count: int, gpu: Gpu) -> tuple[list[GridLaunch], Scratch]:
        """For a chunk of `count` frames. Also returns the buffer that the last pass writes."""
        launches, (source, target) = [], self._buffers
        spectra: list[Array | None] = [None]
        if self.length != self.points:
            spectra.append(roots.chirp_spectrum(self.points, self.points, self.length, self.real))
        for spectrum in spectra:
            span = 1
            for radices in _pass_radices(self.length, self.real) or []:
                radix, schedule = math.prod(radices), RegisterSchedule(radices, False, False)
                threads = max(LEAST_THREADS, LEAST_COLUMNS * schedule.threads)
                arguments: dict[str, Argument] = {
                    "source": source,
                    "target": target,
                    "factors": spectrum if span == 1 else None,
                    "twiddles": None if span == 1 else stage_twiddles(radix, span, self.real),
                    "tables": tables_for(schedule, radix, self.real),
                    "count": count,
                    "columns": self.length // radix,
                    "span": span,
                    "RADICES": radices,
                    "COLUMNS": threads // schedule.threads,
                }
                programs = ceil_div(count * self.length // radix, threads // schedule.threads)
                launches.append(GridLaunch(fft_pass, programs, arguments, threads // gpu.warp_size))
                source, target, span = target, source, span * radix
        return launches, source
