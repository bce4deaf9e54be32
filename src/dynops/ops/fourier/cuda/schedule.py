"""The radices and tables of a transform in registers. Only the length and the dtype decide them."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array, DType, complex_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.tables import table
from dynops.ops.fourier import roots
from dynops.ops.fourier.radices import prime_factors
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GridLaunch,
    JitFunction,
    power_of_two,
)

# Bytes of one part, real or imaginary, of the points that a thread and a program can hold.
THREAD_BYTES, PROGRAM_BYTES = 128, 32 << 10
LEAST_THREADS = 128
REGISTER_FILE, BLUESTEIN_REGISTERS = 65536, 255
CHOICES = {"registers": (128, 96, 168, 255)}  # for a thread; fewer let more programs run at once
LONGEST_FRAME, MOST_FRAMES = 1 << 20, 1 << 30  # kernels count frames in 32 bits
LEAST_RUN = 8  # threads to a frame, below which their accesses waste much of each sector
EXCHANGE_COST = 12  # in instructions for each point, with its twiddle
MOST_PADDING = 2.7  # beyond it, Bluestein's two transforms of twice the length are cheaper


class ThreadGrid(NamedTuple):
    """Programs that stay on the GPU and take tiles of `frames` in turn."""

    programs: int
    frames: int
    warps: int
    registers: int  # the most that a thread may use

    def at_most(self, programs: int) -> "ThreadGrid":
        return self._replace(programs=min(self.programs, programs))

    def launch(self, kernel: JitFunction, arguments: Mapping[str, Argument]) -> GridLaunch:
        return GridLaunch(kernel, self.programs, arguments, self.warps, registers=self.registers)


class RegisterSchedule(NamedTuple):
    """The radices and method of a transform in registers, for which the kernels are compiled."""

    radices: tuple[int, ...]
    is_packed: bool  # a real frame goes in as a complex one of half the length
    is_bluestein: bool  # the radices are those of a convolution

    @property
    def threads(self) -> int:
        """How many threads one frame has, at the stage that has the fewest."""
        sides = [power_of_two(radix) for radix in self.radices]
        return math.prod(sides) // max(sides)

    @property
    def words(self) -> str:
        """The reason for this strategy, as `explain` shows it."""
        method = "Bluestein's convolution" if self.is_bluestein else "a frame"
        return f"{method} fits in registers, as {' x '.join(map(str, self.radices))} points"

    def grid(self, gpu: GpuProperties, registers: int) -> ThreadGrid:
        """A grid of as many programs as the GPU runs at once."""
        threads = max(LEAST_THREADS, self.threads)
        wanted = BLUESTEIN_REGISTERS if self.is_bluestein else registers
        registers = min(wanted, REGISTER_FILE // threads)
        programs = gpu.multiprocessors * (REGISTER_FILE // (threads * registers))
        return ThreadGrid(programs, threads // self.threads, threads // gpu.warp_size, registers)


class Tables(NamedTuple):
    """The constant tables of a transform. In a kernel, they are pointers."""

    twiddles: tuple[Array, ...]  # a table for each stage but the last
    real_twiddles: Array | None = None  # None unless real frames are packed
    chirp: Array | None = None  # this and the next two are None without Bluestein's convolution
    chirp_spectrum: Array | None = None
    return_twiddles: tuple[Array, ...] | None = None  # of the convolution's second transform


def check_limits(operator: str, n_fft: int, frames: int) -> None:
    """Refuse frames that are too long, or too many, for the kernels' 32-bit indices."""
    if n_fft > LONGEST_FRAME:
        raise InvalidValueError(
            f"{operator}: n_fft={n_fft} must be at most {LONGEST_FRAME} on a GPU."
        )
    if frames > MOST_FRAMES:
        raise InvalidValueError(
            f"{operator}: this call has {frames} frames, but a GPU takes {MOST_FRAMES}. Split it."
        )


def _butterfly_cost(radix: int) -> float:
    """The estimated instructions for each point of a butterfly."""
    return sum(3 if prime == 2 else prime + 2 for prime in prime_factors(radix))


def _padded_length(radices: tuple[int, ...]) -> int:
    return math.prod(map(power_of_two, radices))


def _cost(radices: tuple[int, ...]) -> tuple[float, int]:
    """The key that ranks radices. Padding idles threads, but a thread's own digit has none."""
    stages = ((_butterfly_cost(r) + EXCHANGE_COST) * r / power_of_two(r) for r in radices)
    scattering = EXCHANGE_COST * max(0, LEAST_RUN * radices[0] / math.prod(radices) - 1)
    return _padded_length(radices) * (sum(stages) + scattering), max(radices)


@functools.lru_cache(1024)
def _factorisations(n: int, largest: int) -> tuple[tuple[int, ...], ...]:
    """Every way to factor `n` into radices up to `largest`, each in falling order."""
    if n == 1:
        return ((),)
    radices = [radix for radix in range(2, largest + 1) if n % radix == 0]
    return tuple((radix, *rest) for radix in radices for rest in _factorisations(n // radix, radix))


def choose_radices(n: int, real: DType) -> tuple[int, ...] | None:
    """The cheapest radices for a transform in registers, or None if it does not fit."""
    longest = min(PROGRAM_BYTES // real.itemsize, MOST_PADDING * n)
    if n > longest:
        return None
    options = [radices or (1,) for radices in _factorisations(n, THREAD_BYTES // real.itemsize)]
    return min((r for r in options if _padded_length(r) <= longest), key=_cost, default=None)


def choose_schedule(n: int, real: DType, is_real: bool) -> RegisterSchedule | None:
    """A direct transform, or else Bluestein's; None if neither fits in registers."""
    is_packed = is_real and n % 2 == 0
    if radices := choose_radices(n // 2 if is_packed else n, real):
        return RegisterSchedule(radices, is_packed, is_bluestein=False)
    if radices := choose_radices(power_of_two(2 * n - 1), real):
        return RegisterSchedule(radices, is_packed=False, is_bluestein=True)
    return None


@table
def real_twiddles(n: int, real: DType) -> Array:
    """The twiddles of the real FFT's pre- and post-processing: -i exp(-2 pi i k / n)."""
    return (-1j * roots.unit_roots(np.arange(n // 2 + 1), n)).astype(complex_dtype(real))


def _twiddles(radices: tuple[int, ...], real: DType) -> tuple[Array, ...]:
    stages = enumerate(radices[:-1], 1)
    return tuple(roots.twiddles(radix, math.prod(radices[i:]), real) for i, radix in stages)


def tables_for(schedule: RegisterSchedule, n: int, real: DType) -> Tables:
    """The tables that a schedule needs for frames of `n` samples."""
    twiddles, length = _twiddles(schedule.radices, real), math.prod(schedule.radices)
    if not schedule.is_bluestein:
        return Tables(twiddles, real_twiddles(n, real) if schedule.is_packed else None)
    return Tables(
        twiddles,
        chirp=roots.chirp(n, length, real),
        chirp_spectrum=roots.chirp_spectrum(n, n, length, real),
        return_twiddles=_twiddles(schedule.radices[::-1], real),
    )
