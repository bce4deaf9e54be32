"""What Kaldi does to each frame before its window: dither, DC removal and pre-emphasis.

The dither is a hash of the seed, the frame's number and the sample's place in the frame. Its
functions take integers of NumPy, PyTorch or a CPU kernel alike.
"""

import math
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from dynops.core.dtypes import Array

SEEDS = 1 << 32
SEED_STRIDE = 0x9E37_79B1  # in frames, from one seed's noise to the next one's
MIXERS = (16, 0x7FEB_352D), (15, 0x846C_A68B)  # a shift, then a factor
# The sum of a hash's four bytes is nearly Gaussian.
NOISE_MEAN, NOISE_DEVIATION = 4 * 255 / 2, math.sqrt(4 * (256**2 - 1) / 12)


class Energy(NamedTuple):
    """How a frame's energy becomes one more feature: `log(max(sum of squares, floor))`."""

    is_raw: bool  # whether it is taken before the pre-emphasis and the window
    floor: float


class Preparation(NamedTuple):
    """The options of Kaldi's steps before the window."""

    dither: float
    seed: int
    removes_dc: bool
    preemphasis: float
    energy: Energy | None

    @property
    def arguments(self) -> dict[str, float]:
        """The options as the kernels of both devices take them."""
        return {
            "noise_scale": self.dither / NOISE_DEVIATION,
            "counter": first_counter(self.seed),
            "removes_dc": int(self.removes_dc),
            "preemphasis": float(self.preemphasis),
            "is_raw": int(self.has_raw_energy),
            "energy_floor": self.energy.floor if self.energy else 0.0,
        }

    @property
    def has_raw_energy(self) -> bool:
        return bool(self.energy and self.energy.is_raw)


class Integers(Protocol):
    """An array, tensor or vector of integers, with the operators that the hash needs."""

    def __add__(self, other: Self, /) -> Self: ...
    def __xor__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: int, /) -> Self: ...
    def __and__(self, other: int, /) -> Self: ...
    def __rshift__(self, other: int, /) -> Self: ...


T = TypeVar("T", bound=Integers)


def hashed(number: T) -> T:
    """Hash 32-bit integers, by rounds of xor-shift and multiply."""
    number &= SEEDS - 1
    for shift, factor in MIXERS:
        number = ((number ^ (number >> shift)) * factor) & (SEEDS - 1)
    return number ^ number >> 16


def noise_sums(key: T, sample: T) -> T:
    """The unscaled dither of samples: the sum of the four bytes of each one's hash.

    `key` is `hashed(first_counter(seed) + frame)`.
    """
    bits = hashed(key + sample)
    pairs = (bits & 0x00FF_00FF) + (bits >> 8 & 0x00FF_00FF)
    return (pairs + (pairs >> 16)) & 0xFFFF


def first_counter(seed: int) -> int:
    """The number that is hashed for a seed's first frame. Each later frame adds 1."""
    return seed * SEED_STRIDE % SEEDS


def seed_after(seed: int, frames: int) -> int:
    """The seed whose dither continues that of `seed` after so many frames."""
    return (seed + frames * pow(SEED_STRIDE, -1, SEEDS)) % SEEDS


def prepared(p: Preparation, frames: Array) -> tuple[Array, Array]:
    """Prepare frames of shape (..., frames, samples) in NumPy.

    Returns them before the pre-emphasis, and after it.
    """
    if p.dither:
        count, width = frames.shape[-2:]
        keys = hashed(first_counter(p.seed) + np.arange(count, dtype=np.int64))[:, None]
        noise = noise_sums(keys, np.arange(width)) - NOISE_MEAN
        frames = frames + (noise * (p.dither / NOISE_DEVIATION)).astype(frames.dtype)
    raw = frames - frames.mean(-1, keepdims=True) if p.removes_dc else frames
    return raw, raw - p.preemphasis * np.concatenate([raw[..., :1], raw[..., :-1]], -1)
