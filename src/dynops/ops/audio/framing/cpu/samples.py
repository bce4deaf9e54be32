"""Copying samples of any dtype, byte order and stride into the form that the FFT reads."""

import enum
from dataclasses import dataclass

from dynops.compiler import Bytes, Value, inline, simd
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import DType, part_dtype, parts

Scale = Value | float | None


class Widening(enum.Enum):
    """How a real number fills a complex entry."""

    NONE = enum.auto()
    ZERO = enum.auto()  # as its real part
    BOTH = enum.auto()  # as both parts: a real weight for a complex sample


@dataclass(frozen=True)
class SampleFormat:
    """How samples are stored, and what they are converted to."""

    stored: DType
    vector: VectorType
    widening: Widening

    def __repr__(self) -> str:
        widened = "" if self.widening is Widening.NONE else f", {self.widening.name.lower()}"
        return f"{self.stored} as {self.vector}{widened}"

    @property
    def nbytes(self) -> int:
        """The size of one converted sample."""
        is_pair = self.stored.kind == "c" or self.widening is not Widening.NONE
        return self.vector.itemsize * (2 if is_pair else 1)

    @property
    def unchanged(self) -> bool:
        """Whether the stored samples need no conversion."""
        return part_dtype(self.stored) == self.vector.dtype and self.widening is Widening.NONE

    @property
    def per_vector(self) -> int:
        return self.vector.nbytes // self.nbytes


def convert(
    samples: SampleFormat, count: int, target: Bytes, source: Bytes, scale: Scale, adds: bool
) -> None:
    """Convert a constant number of adjacent samples, and store them or add them to the target."""
    numbers = samples.vector.with_lanes(count * parts(samples.stored))
    value = numbers.load_from(source, part_dtype(samples.stored))
    if scale is not None:
        value = value * scale
    if samples.widening is not Widening.NONE:
        both = samples.widening is Widening.BOTH
        value = simd.interleave(value, value if both else numbers.splat(0))
    there = samples.vector.with_lanes(count * samples.nbytes // numbers.itemsize)
    simd.store(target, there.load(target) + value if adds else value)


@inline
def copy_samples(
    samples: SampleFormat,
    target: Bytes,
    source: Bytes,
    stride: int,
    count: int,
    scale: Scale,
    adds: bool = False,
) -> None:
    """Convert `count` samples that lie `stride` bytes apart into adjacent ones, times any scale."""
    done = 0
    if stride == samples.stored.itemsize:
        while done + samples.per_vector <= count:
            at, run = target + done * samples.nbytes, source + done * samples.stored.itemsize
            convert(samples, samples.per_vector, at, run, scale, adds)
            done += samples.per_vector
    for index in range(done, count):
        convert(samples, 1, target + index * samples.nbytes, source + index * stride, scale, adds)


@inline
def clear_samples(samples: SampleFormat, target: Bytes, count: int) -> None:
    """Write `count` converted samples of zero, and nothing past them."""
    single = samples.vector.with_lanes(1)
    for index in range(count * samples.nbytes // single.itemsize):
        simd.store(target + index * single.itemsize, single.splat(0))
