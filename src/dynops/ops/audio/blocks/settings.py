"""How a call is cut into blocks. Only the kernel's length or the rates decide, and the dtype."""

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis, broadcast_strides, merge_axes
from dynops.core.dtypes import Array, DType, complex_dtype, compute_dtype
from dynops.core.errors import InvalidValueError, show_count
from dynops.core.forking import cached_property
from dynops.core.spec import Spec, ceil_div, is_symbolic
from dynops.ops.audio.blocks import lowpass
from dynops.ops.audio.framing.settings import LEAST_SAMPLES, MOST_CHANNELS, swapped_axes
from dynops.ops.fourier.radices import MAX_LENGTH, prime_factors

MOST_DIRECT_TAPS = 20  # of a kernel whose products are summed directly, with no FFT
DIRECT_HOP = 2048  # results of a block that is summed directly, or copied
MOST_TAPS = MAX_LENGTH // 2
MOST_RATIO = 1 << 14  # of two rates. It keeps a block within the longest FFT
WIDTHS = sorted(odd << bits for odd in (2, 3) for bits in range(8, 24))  # that suit the FFT
WIDTH_UNIT = 32  # real samples in one point of the widest vector
LARGEST_PRIME = 13  # every device has a butterfly for it
MOST_WIDENING = 16  # a ratio that needs blocks so much wider is interpolated instead
MOST_INTERPOLATED = 1 << 14  # results of one block


class Blocks(NamedTuple):
    """The sizes of a call's blocks, and what is done with each."""

    method: Literal["copy", "direct", "overlap-save", "resize", "interpolate"]
    why: str
    width: int  # samples of the signal in a block
    new_width: int  # samples that the inverse transform gives
    lead: int  # samples in a block before the time of its first result
    hop: int  # results of a block. The first block's begin with result 0
    down: int = 1  # result m has the time of sample m * down / up
    up: int = 1

    def start(self, block: int) -> int:
        """The sample of the signal with which a block begins."""
        return block * self.hop * self.down // self.up - self.lead

    def covering(self, first: int, stop: int) -> tuple[int, int]:
        """The samples, as a start and a stop, that the blocks of those results read."""
        return self.start(first // self.hop), self.start((stop - 1) // self.hop) + self.width


def _width(least: float) -> int:
    """The first of `WIDTHS` from `least` up, or else the widest."""
    return next((width for width in WIDTHS if width >= least), WIDTHS[-1])


def transform_width(taps: int) -> int:
    """The samples in a block that is convolved by FFTs.

    A wider block repeats less of the signal. But it leaves the caches, and outgrows a clip.
    """
    return _width(max(min(8 * taps, 8192), min(4 * taps, 65536), 2 * taps))


def convolution_blocks(taps: int) -> Blocks:
    """The blocks for a kernel of this length: direct sums if it is short, else overlap-save."""
    if taps <= MOST_DIRECT_TAPS:
        width = DIRECT_HOP + taps - 1
        return Blocks("direct", "the kernel is short", width, width, taps - 1, DIRECT_HOP)
    width, why = transform_width(taps), f"the kernel has more than {MOST_DIRECT_TAPS} taps"
    return Blocks("overlap-save", why, width, width, taps - 1, width - taps + 1)


@functools.lru_cache(256)
def resampling_blocks(sample_rate: int, new_rate: int, real: DType) -> Blocks:
    """The blocks for a change of rate.

    If the ratio's primes are small, the inverse FFT's length sets the new rate. Otherwise it only
    oversamples, and the results are interpolated.
    """
    common = math.gcd(sample_rate, new_rate)
    down, up = sample_rate // common, new_rate // common
    if down == up:
        return Blocks("copy", "the rates are equal", DIRECT_HOP, DIRECT_HOP, 0, DIRECT_HOP)
    lower = min(down, up)
    reach = ceil_div(lowpass.REACH[real.itemsize] * down, lower)
    width = _width(max(min(12 * reach, 65536), 4 * reach))

    # A period is `down` samples, or `up` results. Whole periods keep the two grids in step.
    periods, margin = max(WIDTH_UNIT, width // down), ceil_div(reach, down)
    periods = 1 << (periods - 1).bit_length()
    is_small = periods * down <= min(MOST_WIDENING * width, MAX_LENGTH) and periods * up <= 1 << 16
    if is_small and max(prime_factors(down * up)) <= LARGEST_PRIME:
        sizes = periods * down, periods * up, margin * down, (periods - 2 * margin) * up
        return Blocks("resize", f"the ratio {up} / {down} suits two FFTs", *sizes, down, up)
    new_width = _width(lowpass.OVERSAMPLING * width * lower / down)
    hop = min((width - 2 * reach) * up // down, MOST_INTERPOLATED)
    why = f"the ratio {up} / {down} does not suit two FFTs"
    return Blocks("interpolate", why, width, new_width, reach, hop, down, up)


def response(blocks: Blocks, bins: Array, points: int, real: DType) -> Array:
    """The resampler's gains for some bins, of either sign, of a block's `points`."""
    cycles = bins - 0.25  # in a block
    found = lowpass.gains(2 * cycles * max(blocks.down, blocks.up), points * blocks.up)
    if blocks.method == "interpolate":
        new_points = points * blocks.new_width // blocks.width
        found /= lowpass.interpolation_gains(cycles / new_points, real)
    return np.asarray(found, real)


def highest_bin(blocks: Blocks, points: int) -> int:
    """The bin of a block from which, either way, the resampler lets nothing through."""
    return math.ceil(lowpass.BANDWIDTH / 2 * points * min(1, blocks.up / blocks.down)) + 1


def check_time_is_last(operator: str, x: Spec) -> None:
    """Refuse many signals of a few samples, which look like (time, channels)."""
    if x.ndim < 2 or any(map(is_symbolic, x.shape)):
        return
    if 0 < x.shape[-1] <= MOST_CHANNELS and x.shape[-2] >= LEAST_SAMPLES:
        raise InvalidValueError(
            f"{operator}: time is the last axis, so x of shape {x.shape} would be {x.shape[-2]} "
            f"channels of {show_count(x.shape[-1], 'sample')}. If channels are last, pass "
            f"x{swapped_axes(x.shape)}. If they are not, pass x[..., None, :]."
        )


@dataclass(frozen=True)
class Filtering:
    """One call: a stretch of the results, from a stretch of the signal with zeros around it."""

    operator: str
    signal: Spec
    kernel: Spec | None  # None for the resampler's own filter
    batch: tuple[int, ...]
    count: int  # results for each signal
    first: int = 0  # the number of the first of them
    origin: int = 0  # the number of the signal's first sample
    rates: tuple[int, int] = (1, 1)  # of the signal and of the results

    @cached_property
    def blocks(self) -> Blocks:
        if self.kernel:
            return convolution_blocks(self.kernel.shape[-1])
        return resampling_blocks(*self.rates, self.real)

    @property
    def real(self) -> DType:
        """The real dtype in which the call is computed."""
        return compute_dtype(self.signal.dtype)

    @property
    def parts(self) -> int:
        """2 if the results are complex, and else 1."""
        return 1 + any(x and x.dtype.kind == "c" for x in (self.signal, self.kernel))

    @property
    def result(self) -> Spec:
        dtype = complex_dtype(self.real) if self.parts == 2 else self.real
        return Spec((*self.batch, self.count), dtype)

    @property
    def first_block(self) -> int:
        return self.first // self.blocks.hop

    @property
    def blocks_each(self) -> int:
        """How many blocks one signal has."""
        return ceil_div(self.first + self.count, self.blocks.hop) - self.first_block

    @property
    def has_one_kernel(self) -> bool:
        return self.kernel is not None and math.prod(self.kernel.shape[:-1]) == 1

    def points(self, width: int) -> int:
        """The length of the transform of so many samples."""
        return width * self.parts // 2

    def axes(self, out: Spec) -> tuple[BatchAxis, ...]:
        """The batch's axes, with their strides in the signal, the results and the kernel."""
        arrays, rank = (self.signal, out, self.kernel or self.signal), len(self.batch)
        strides = (broadcast_strides(x.shape[:-1], x.strides[:-1], rank) for x in arrays)
        return merge_axes(self.batch, *strides)

    def flops(self) -> int:
        b = self.blocks
        if b.method in ("copy", "direct"):
            return 2 * (b.lead + 1) * self.parts**2 * self.result.size
        each = sum(5 * self.points(n) * n.bit_length() for n in (b.width, b.new_width))
        return each * self.blocks_each * math.prod(self.batch)
