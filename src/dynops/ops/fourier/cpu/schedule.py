"""The schedule of a frame's transform, as plain data.

It depends on the length, the dtype and the machine, and never on the batch, the hop or the threads.
That is why a frame always gets the same bits.
"""

import abc
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from dynops.compiler.simd import VectorType
from dynops.core.device import Device
from dynops.core.errors import show_bytes
from dynops.core.forking import cached_property
from dynops.core.spec import ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.fourier import radices

# Addresses this far apart compete for the same few ways of an L1 set.
CONFLICT_BYTES = 2048
MOVE_CYCLES = 18  # for a point's way into the buffer and out of it
CYCLES_PER_NANOSECOND = 3
LEAST_RADER = 17  # shorter primes are as fast as one butterfly
MAX_FOLDED_FRAMES = 16
MAX_BUNDLE_BYTES = 4 << 20  # about a thread's share of L3


class Method(NamedTuple):
    name: Literal["bundle", "fold", "bluestein"]
    why: str


@dataclass(frozen=True)
class Passes:
    """An in-place FFT over a buffer of points: digit-reversed order in, natural order out."""

    vector: VectorType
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
        """Whether a spare point follows each leg, to keep the legs in different sets of L1."""
        return self.leg_points * self.point_bytes % CONFLICT_BYTES == 0

    @property
    def leg_stride(self) -> int:
        return (self.leg_points + self.padded) * self.point_bytes

    @property
    def nbytes(self) -> int:
        return self.legs * self.leg_stride

    def nanoseconds(self, length: int) -> float:
        """The estimated time for one frame of `length` complex numbers."""
        cycles = radices.cycles_per_point(self.radices) + MOVE_CYCLES
        return length / self.vector.lanes * cycles / CYCLES_PER_NANOSECOND

    def __str__(self) -> str:
        return " x ".join(map(str, self.radices or (1,)))


@dataclass(frozen=True, eq=False)
class Schedule(abc.ABC):
    """A way to transform frames, as the code that cuts them sees it."""

    n: int  # samples in a frame
    is_real: bool  # whether they are real; then only bins 0 to n // 2 are computed
    vector: VectorType
    device: Device
    dense: bool  # whether a spectrum's bins are adjacent. It shapes tiles, never the arithmetic

    if TYPE_CHECKING:

        @property
        def strategy(self) -> str: ...
        @property
        def why(self) -> str: ...
        @property
        def frames_per_tile(self) -> int: ...

    @abc.abstractmethod
    def buffers(self) -> dict[str, int]:
        """The bytes that each thread needs, by name."""

    @abc.abstractmethod
    def frame_nanoseconds(self) -> float:
        """The estimated time for one frame."""

    @abc.abstractmethod
    def describe(self) -> list[str]:
        """The stages in words, as `plan.explain` shows them."""

    @property
    def bins(self) -> int:
        return self.n // 2 + 1 if self.is_real else self.n

    @property
    def entry_bytes(self) -> int:
        """The size of one complex number."""
        return 2 * self.vector.itemsize

    @property
    def takes_reals(self) -> bool:
        """Whether the stages read real samples and weights. If not, those are made complex."""
        return self.is_real

    @property
    def frame_bytes(self) -> int:
        return self.n * (self.vector.itemsize if self.takes_reals else self.entry_bytes)

    @property
    def packed(self) -> bool:
        """Whether pairs of real samples pass as complex points, to be post-processed at the end."""
        return False

    @property
    def bluestein(self) -> bool:
        """Whether the transform is a complex convolution, by two FFTs of a better length."""
        return False

    @property
    def is_bundle(self) -> bool:
        """Whether the spectra end up with one frame in each lane."""
        return False

    @property
    def shared_steps(self) -> tuple[str, ...]:
        """A name for each stage, if threads can share the stages of one signal."""
        return ()

    @property
    def slot_rows(self) -> dict[str, int]:
        """The bytes that such a signal needs between its stages, by name."""
        return {}

    @property
    def via_rows(self) -> bool:
        """Whether spectra wait in the scratch, until enough frames are done to fill cache lines."""
        return False

    @property
    def row_pitch(self) -> int:
        return odd_lines(self.bins * self.entry_bytes)

    @property
    def prefetch_turns(self) -> tuple[float, float]:
        """How many times, for one frame, the stages prefetch a point of output and of input."""
        return math.inf, math.inf

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        rows = {"rows": self.frames_per_tile * self.row_pitch} if self.via_rows else {}
        sizes = self.buffers() | rows
        return tuple(Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items())


@dataclass(frozen=True, eq=False)
class PackingSchedule(Schedule):
    """A complex FFT, which takes a real frame of even length packed."""

    @property
    def packed(self) -> bool:
        return self.is_real and self.n % 2 == 0

    @property
    def takes_reals(self) -> bool:
        return self.packed

    @property
    def points(self) -> int:
        """The length of the complex transform."""
        return self.n // 2 if self.packed else self.n

    @property
    def kept(self) -> int:
        """How many outputs of the complex transform are needed."""
        return min(self.points, self.bins)

    def described_as(self, fft: str) -> list[str]:
        """The lines of `describe`, given the words for the complex transform."""
        lines = [f"complex FFT of length {self.points} on {self.vector}: {fft}"]
        return lines + [f"post-process it into a real FFT of length {self.n}"] * self.packed


@dataclass(frozen=True, eq=False)
class FftSchedule(PackingSchedule):
    """A mixed-radix FFT: as a bundle, a fold, or Bluestein's convolution by two folds."""

    @property
    def strategy(self) -> str:
        return f"fft, {self.method.name}"

    @property
    def why(self) -> str:
        return self.method.why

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
        return self.method.name == "bluestein"

    @property
    def folded(self) -> bool:
        return self.method.name != "bundle"

    @property
    def is_bundle(self) -> bool:
        return not self.folded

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
    def group(self) -> int:
        """How many frames are folded together. Short folds gain, if a share of L1 holds them."""
        if self.bluestein or not self.folded:
            return 1
        return _power_of_two_frames(self.device.l1_bytes // 4 // (self.length * self.entry_bytes))

    @property
    def via_rows(self) -> bool:
        return self.folded and not self.dense

    @cached_property
    def frames_per_tile(self) -> int:
        if not self.folded:
            return self.vector.lanes
        rows = _power_of_two_frames(2 * self.device.l2_bytes // self.row_pitch)
        return max(self.group, rows) if self.via_rows else self.group

    @property
    def prefetch_turns(self) -> tuple[float, float]:
        points = self.length / self.vector.lanes
        return points * (1 + len(self.passes.radices)), points

    def buffers(self) -> dict[str, int]:
        convolution = {"convolution": self.length * self.entry_bytes} if self.bluestein else {}
        return {"points": self.group * self.passes.nbytes, **convolution}

    def frame_nanoseconds(self) -> float:
        return (2 if self.bluestein else 1) * self.passes.nanoseconds(self.length)

    def describe(self) -> list[str]:
        fft = f"radix {self.passes}"
        if self.folded:
            fft = f"fold by {self.vector.lanes}, then {fft}"
        if self.bluestein:
            fft = f"Bluestein's convolution by two FFTs of {self.length}, each a {fft}"
        return self.described_as(fft)


@dataclass(frozen=True, eq=False)
class RaderSchedule(Schedule):
    """Rader's convolution, for real frames of prime length, by two bundled FFTs."""

    strategy = "fft, rader"
    why = "the frames are real and their length is prime"
    is_bundle = True

    @cached_property
    def passes(self) -> Passes:
        """The passes over half the convolution, whose length is n - 1 or over twice that."""
        lengths = [radices.fast_length(self.n - 1), *filter(radices.is_smooth, [self.n // 2])]
        options = [Passes(self.vector, radices.choose_radices(length)) for length in lengths]
        return min(options, key=lambda passes: passes.nanoseconds(passes.length))

    @property
    def frames_per_tile(self) -> int:
        return self.vector.lanes

    @property
    def prefetch_turns(self) -> tuple[float, float]:
        points = self.n / 2 / self.vector.lanes
        return points * (1 + 2 * len(self.passes.radices)), points

    def buffers(self) -> dict[str, int]:
        nbytes = self.passes.nbytes
        return {"points": nbytes + self.passes.point_bytes, "convolution": nbytes}

    def frame_nanoseconds(self) -> float:
        return 2 * self.passes.nanoseconds(self.passes.length)

    def describe(self) -> list[str]:
        fft = f"two FFTs of {self.passes.length} on {self.vector}: radix {self.passes}"
        return [f"Rader's convolution by {fft}"]


def prefetch_steps(schedule: Schedule, early_bytes: int, late_bytes: int) -> dict[str, int]:
    """How many bytes the stages prefetch for each point that they handle.

    A frame's `early_bytes` are spread over all stages but the last, and its `late_bytes` over the
    last. In an STFT they are its results, and its new samples.
    """
    most = schedule.vector.nbytes  # as much as a stage prefetches for a point
    write_turns, read_turns = schedule.prefetch_turns
    return {
        "write_step": min(math.ceil(early_bytes / write_turns), most),
        "read_step": max(0, min(math.ceil(late_bytes / read_turns), most)),
    }


def _power_of_two_frames(limit: int) -> int:
    """The most frames within a limit that are a power of two, and at least one."""
    return 1 << (min(max(limit, 1), MAX_FOLDED_FRAMES).bit_length() - 1)


def fft_schedule(
    n: int, is_real: bool, vector: VectorType, device: Device, dense: bool
) -> Schedule:
    """Rader's schedule for real frames of prime length, if it fits, and otherwise the usual one."""
    if is_real and n >= LEAST_RADER and all(n % factor for factor in range(2, math.isqrt(n) + 1)):
        rader = RaderSchedule(n, is_real, vector, device, dense)
        if 2 * rader.passes.nbytes <= MAX_BUNDLE_BYTES:
            return rader
    return FftSchedule(n, is_real, vector, device, dense)
