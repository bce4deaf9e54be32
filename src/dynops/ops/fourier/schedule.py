"""How a frame is transformed, as plain data. It depends on the length, the dtype and the machine.

Never on the batch, the hop or the threads: that is why a frame always gets the same bits.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.errors import show_bytes
from dynops.core.tiling import Region, aligned
from dynops.lang.simd import Vector
from dynops.ops.fourier import radices

# Addresses this far apart compete for the same few ways of an L1 set.
CONFLICT_BYTES = 2048
MOVE_CYCLES = 8  # for a point's way into the buffer and out of it
MULTIPLY_CYCLES = 3
CYCLES_PER_NANOSECOND = 3
MIN_SPLIT_LENGTH = 1024  # from here on, both sides of the split fill the widest vector


@dataclass(frozen=True)
class Passes:
    """An in-place FFT over a buffer of points: digit-reversed order in, natural order out."""

    vector: Vector
    radices: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def point_bytes(self) -> int:
        return 2 * self.vector.nbytes

    @property
    def legs(self) -> int:
        """How many smaller transforms the last pass joins."""
        return self.radices[-1] if self.radices else 1

    @property
    def leg_points(self) -> int:
        return self.length // self.legs

    @property
    def padded(self) -> bool:
        return self.leg_points * self.point_bytes % CONFLICT_BYTES == 0

    @property
    def leg_stride(self) -> int:
        return (self.leg_points + self.padded) * self.point_bytes

    @property
    def nbytes(self) -> int:
        return self.legs * self.leg_stride

    def __str__(self) -> str:
        return " x ".join(map(str, self.radices or (1,)))


@dataclass(frozen=True)
class Schedule:
    n: int  # samples in a frame
    real: bool  # whether they are real; then only bins 0 to n // 2 are computed
    vector: Vector
    cache_bytes: int  # what one thread's buffers may take

    @property
    def packed(self) -> bool:
        """Whether pairs of real samples pass as complex points, which halves the work."""
        return self.real and self.n % 2 == 0

    @property
    def points(self) -> int:
        """The length of the complex transform."""
        return self.n // 2 if self.packed else self.n

    @property
    def bins(self) -> int:
        return self.n // 2 + 1 if self.real else self.n

    @property
    def kept(self) -> int:
        """How many outputs of the complex transform are needed."""
        return min(self.points, self.bins)

    @cached_property
    def bluestein(self) -> bool:
        """Whether a large prime factor turns the transform into a convolution by two FFTs."""
        return not radices.is_smooth(self.points)

    @cached_property
    def length(self) -> int:
        """The length of the FFTs that are really run."""
        return radices.fast_length(self.points + self.kept - 1) if self.bluestein else self.points

    @property
    def ffts(self) -> int:
        return 2 if self.bluestein else 1

    @property
    def bundle_bytes(self) -> int:
        return self.ffts * self.length * 2 * self.vector.nbytes

    @property
    def split(self) -> bool:
        return self.bundle_bytes > self.cache_bytes and self.length >= MIN_SPLIT_LENGTH

    @cached_property
    def passes(self) -> tuple[Passes, ...]:
        """One for a bundle; for a split, one for each side of the matrix."""
        lengths = radices.near_square(self.length) if self.split else (self.length,)
        return tuple(Passes(self.vector, radices.choose_radices(n)) for n in lengths)

    @property
    def frames_per_tile(self) -> int:
        return 1 if self.split else self.vector.lanes

    @property
    def entry_bytes(self) -> int:
        """The size of one complex number."""
        return 2 * self.vector.itemsize

    @property
    def transposed_pitch(self) -> int:
        """Bytes between the rows of a split's intermediate matrix."""
        pitch = aligned(self.passes[0].length * self.entry_bytes)
        return pitch + aligned(1) * (pitch % 512 == 0)

    def regions(self) -> tuple[Region, ...]:
        sizes = {"points": max(passes.nbytes for passes in self.passes)}
        if self.split:
            sizes["transposed"] = self.passes[1].length * self.transposed_pitch
            sizes["spectrum"] = (self.length + 1) * self.entry_bytes
        elif self.bluestein:
            sizes["convolution"] = self.passes[0].nbytes
        return tuple(Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items())

    def tile_nanoseconds(self) -> float:
        fft = sum(radices.cycles_per_point(p.radices) + MOVE_CYCLES for p in self.passes)
        cycles = self.ffts * (fft + MULTIPLY_CYCLES * self.bluestein)
        vectors = self.length * self.frames_per_tile / self.vector.lanes
        return vectors * cycles / CYCLES_PER_NANOSECOND

    def why(self) -> str:
        bundle = (
            f"{self.vector.lanes} frames, one in each lane, take {show_bytes(self.bundle_bytes)}"
        )
        if self.split:
            return f"{bundle}, more than the {show_bytes(self.cache_bytes)} that stay in cache"
        return f"{bundle} and stay in cache"

    def describe(self) -> list[str]:
        fft = f"radix {self.passes[0]}"
        if self.split:
            fft = f"columns by {fft}, then rows by radix {self.passes[1]}"
        if self.bluestein:
            fft = f"Bluestein's convolution, by two FFTs of {self.length}: {fft}"
        lines = [f"complex FFT of length {self.points} on {self.vector}: {fft}"]
        return lines + [f"untangle it into a real FFT of length {self.n}"] * self.packed


def schedule_for(n: int, real: bool, dtype: DType, device: Device) -> Schedule:
    return Schedule(n, real, Vector(dtype, device.lanes(dtype.itemsize)), device.l2_bytes)
