"""How a frame is transformed, as plain data. It depends on the length, the dtype and the machine.

Never on the batch, the hop or the threads: that is why a frame always gets the same bits.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.errors import show_bytes
from dynops.core.forking import cached_property
from dynops.core.tiling import Region, ceil_div
from dynops.lang.simd import Vector
from dynops.lang.system import CACHE_LINE
from dynops.ops.fourier import radices
from dynops.ops.fourier.stages import MAX_FRAMES

MAX_LENGTH = 1 << 24  # keeps every offset into a buffer within 32 bits

# Addresses this far apart compete for the same few ways of an L1 set.
CONFLICT_BYTES = 2048
MOVE_CYCLES = 18  # for a point's way into the buffer and out of it
CYCLES_PER_NANOSECOND = 3
MAX_BUNDLE_BYTES = 4 << 20  # about a thread's share of L3


class Method(NamedTuple):
    name: Literal["bundle", "fold", "bluestein"]
    why: str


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


@dataclass(frozen=True, eq=False)
class Schedule:
    n: int  # samples in a frame
    real: bool  # whether they are real; then only bins 0 to n // 2 are computed
    vector: Vector
    device: Device
    dense: bool  # whether a spectrum's bins are adjacent. It shapes tiles, never the arithmetic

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

    @property
    def entry_bytes(self) -> int:
        """The size of one complex number."""
        return 2 * self.vector.itemsize

    @cached_property
    def method(self) -> Method:
        points, lanes, l1 = self.points, self.vector.lanes, self.device.l1_bytes
        if not radices.is_smooth(points):
            return Method("bluestein", f"{points} has a prime factor above {radices.LARGEST_PRIME}")
        nbytes = points * 2 * self.vector.nbytes
        bundle = f"{lanes} frames, one in each lane, take {show_bytes(nbytes)}"
        # A fold makes lanes / 2 points at a time. With a ragged end it takes longer to pay off.
        is_ragged = points % (lanes * lanes // 2) != 0
        if points % lanes == 0 and nbytes >= (2 * l1 if is_ragged else l1 // 2):
            return Method("fold", f"{bundle}, which crowds L1, and the lanes divide {points}")
        if nbytes > MAX_BUNDLE_BYTES:
            return Method("bluestein", f"{bundle}, and the lanes do not divide {points}")
        return Method("bundle", f"{bundle}, which stays in cache")

    @property
    def bluestein(self) -> bool:
        """Whether the transform is done as a convolution, by two FFTs of a better length."""
        return self.method.name == "bluestein"

    @property
    def folded(self) -> bool:
        return self.method.name != "bundle"

    @cached_property
    def length(self) -> int:
        """The length of the FFTs that are really run."""
        if not self.bluestein:
            return self.points
        lanes = self.vector.lanes
        least = ceil_div(self.points + self.kept - 1, lanes)
        return lanes * radices.fast_length(max(least, lanes // 2))

    @cached_property
    def passes(self) -> Passes:
        length = self.length // self.vector.lanes if self.folded else self.length
        return Passes(self.vector, radices.choose_radices(length))

    @cached_property
    def buffers(self) -> int:
        """Short loops run better over several frames, if a share of L1 holds their buffers."""
        if self.bluestein or not self.folded:
            return 1
        return _power_of_two_frames(self.device.l1_bytes // 4 // (self.length * self.entry_bytes))

    @property
    def via_rows(self) -> bool:
        """Whether spectra wait in the scratch, until enough frames are done to fill cache lines."""
        return self.folded and not self.dense

    @property
    def row_pitch(self) -> int:
        """An odd number of cache lines, so that those rows do not compete for the same sets."""
        return (ceil_div(self.bins * self.entry_bytes, CACHE_LINE) | 1) * CACHE_LINE

    @cached_property
    def frames_per_tile(self) -> int:
        if not self.folded:
            return self.vector.lanes
        rows = _power_of_two_frames(2 * self.device.l2_bytes // self.row_pitch)
        return max(self.buffers, rows) if self.via_rows else self.buffers

    @property
    def points_per_frame(self) -> float:
        """A frame's share of the points that each stage handles."""
        return self.length / self.vector.lanes

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        sizes = {"points": self.buffers * self.passes.nbytes}
        if self.bluestein:
            sizes["convolution"] = self.length * self.entry_bytes
        if self.via_rows:
            sizes["rows"] = self.frames_per_tile * self.row_pitch
        return tuple(Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items())

    @cached_property
    def tile_nanoseconds(self) -> float:
        ffts = 2 if self.bluestein else 1
        cycles = ffts * (radices.cycles_per_point(self.passes.radices) + MOVE_CYCLES)
        return self.frames_per_tile * self.points_per_frame * cycles / CYCLES_PER_NANOSECOND

    @cached_property
    def description(self) -> list[str]:
        fft = f"radix {self.passes}"
        if self.folded:
            fft = f"fold by {self.vector.lanes}, then {fft}"
        if self.bluestein:
            fft = f"Bluestein's convolution by two FFTs of {self.length}, each a {fft}"
        lines = [f"complex FFT of length {self.points} on {self.vector}: {fft}"]
        return lines + [f"untangle it into a real FFT of length {self.n}"] * self.packed


def _power_of_two_frames(limit: int) -> int:
    return 1 << (min(max(limit, 1), MAX_FRAMES).bit_length() - 1)


@functools.lru_cache(256)
def schedule_for(n: int, real: bool, dtype: DType, device: Device, dense: bool) -> Schedule:
    """Shared by every shape that has these frames."""
    return Schedule(n, real, Vector(dtype, device.lanes(dtype.itemsize)), device, dense)
