"""The stages that pull a gradient for levels back to one for spectra, as the inverse FFT's input.

Spectra are either rows in the scratch, or still in a bundle's lanes. A bundle stays in its lanes
through the inverse's passes, which saves two transposes.
"""

from dynops.compiler import Bytes, Int32, Offset, Pointer, Value, kernel, maths, simd
from dynops.compiler.simd import VectorType
from dynops.ops.fourier.cpu.complexes import (
    Complex,
    Level,
    broadcast_entry,
    load_interleaved,
    postprocess,
    store_point,
)
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm, mirror, preprocess
from dynops.ops.fourier.cpu.stages import FrameTile, Stage
from dynops.ops.fourier.cpu.stores import Store, finish_bins

# A float's bits are nearly its logarithm, so halving and negating them guesses its inverse root.
# With the exponent lowered by this, it is within 3.5%. Each of Newton's steps doubles the digits.
GUESS_SHIFT = 0.0675
NEWTON_STEPS = {4: 3, 8: 4}  # by the size of the float


class Group(FrameTile):
    """The frames of a tile that the inverse's stages take at once."""

    first: int  # the lane, in the whole tile, of its first frame
    by_levels: Pointer[Bytes]  # the gradient for each frame's levels, if that is in rows


def inverse_root(x: Value) -> Value:
    """`1 / sqrt(x)` of a normal number, and finite at 0. A root and a quotient take far longer."""
    layout = maths.layout_of(x.dtype)
    start = int((1.5 * layout.bias - GUESS_SHIFT) * 2**layout.fraction_bits)
    root, half = (start - (x.view(layout.integer) >> 1)).view(x.dtype), x * 0.5
    for _ in range(NEWTON_STEPS[x.dtype.itemsize]):
        root = simd.fma(root, simd.fma(-(half * root), root, 0.5), root)
    return root


def direction(z: Complex, softening: Value) -> Complex:
    """`z / sqrt(abs(z) ** 2 + softening ** 2)`, or 0 where all three parts are."""
    layout = maths.layout_of(z.re.dtype)
    # A power of two brings the largest part near 1, so that the squares stay in range.
    size = simd.maximum(simd.maximum(abs(z.re), abs(z.im)), softening)
    exponent = simd.minimum(size, 2.0 ** (layout.bias - 1)).view(layout.integer) & layout.infinity
    scale = (layout.bits_of_power(layout.bias) - exponent).view(z.re.dtype)
    re, im, soft = z.re * scale, z.im * scale, softening * scale
    factor = inverse_root(simd.fma(re, re, simd.fma(im, im, soft * soft)))
    return Complex(re * factor, im * factor)


def pulled_back(
    vector: VectorType, level: Level, stage: "PullRows | PullLanes", z: Complex, by_level: Value
) -> Complex:
    """The gradient for bins, from that for their levels. A bin of 0 gets none."""
    factor = by_level * stage.slope
    if level is Level.ANY:
        size = Level.MAGNITUDE.of(z, 1)
        factor *= simd.select(size == 0, 0, level.of(z, stage.power) / size)
    if level is not Level.POWER:
        z = direction(z, vector.splat(stage.softening))
    return Complex(z.re * factor, z.im * factor)


class PullRows(Stage):
    spectra: Offset  # the tile's spectra, `spectrum_pitch` apart
    spectrum_pitch: int
    bins: int
    points: int  # complex points in the inverse FFT
    twiddles: Bytes  # the table for `preprocess`; null unless the form is PACKED
    power: float
    slope: float  # the power, times any scale that the window lacks
    softening: float  # the root of the epsilon


def pull_entries(
    vector: VectorType, level: Level, stage: PullRows, spectrum: Bytes, by_levels: Bytes, k: int
) -> None:
    """Replace a vector of a frame's bins, from bin `k` on, by their gradient."""
    at, by_level = spectrum + k * (2 * vector.itemsize), by_levels + k * vector.itemsize
    z = pulled_back(vector, level, stage, load_interleaved(vector, at), vector.load(by_level))
    simd.store(at, z.interleaved())


@kernel
def pull_rows(
    stage: PullRows, group: Group, *, vector: VectorType, level: Level, form: SpectrumForm
) -> None:
    """Pull back each frame's spectrum, and leave the points to invert at the frame's source."""
    whole = stage.bins - stage.bins % vector.lanes
    for frame in range(group.frames):
        spectrum = group.scratch + (stage.spectra + (group.first + frame) * stage.spectrum_pitch)
        by_levels = group.by_levels[frame]
        for k in range(0, whole, vector.lanes):
            pull_entries(vector, level, stage, spectrum, by_levels, k)
        for k in range(whole, stage.bins):
            pull_entries(vector.with_lanes(1), level, stage, spectrum, by_levels, k)
        # An inverse counts a bin with a mirror image twice, so the 2 doubles the others too.
        if form is SpectrumForm.PACKED:
            preprocess(vector, group.sources[frame], spectrum, stage.twiddles, stage.points, 2)
        else:
            mirror(vector, group.sources[frame], spectrum, stage.points, 2)


class PullLanes(Store):
    levels: Offset  # the gradient for the levels, as columns
    inverse_points: Offset  # the inverse's buffer
    inverse_places: Pointer[Int32]  # where each point goes, in bytes from that buffer's start
    power: float  # this and the next two are as in `PullRows`
    slope: float
    softening: float


def pulled_pair(
    vector: VectorType, level: Level, stage: PullLanes, scratch: Bytes, k: int
) -> list[Complex]:
    """The conjugated gradients for bin `k` of a bundle and for its mirrored partner."""
    pair = finish_bins(vector, True, 1, stage, scratch + stage.buffer, k)
    by_levels = [vector.load(scratch + (stage.levels + own * vector.nbytes)) for own, _ in pair]
    return [
        pulled_back(vector, level, stage, z, by_level).conjugate()
        for (_, (z,)), by_level in zip(pair, by_levels, strict=True)
    ]


@kernel
def pull_lanes(stage: PullLanes, group: Group, *, vector: VectorType, level: Level) -> None:
    """Post-process a packed bundle, pull it back, and pre-process it into the inverse's buffer."""
    scratch, places = group.scratch, stage.inverse_places
    buffer = scratch + stage.inverse_points
    # The first and the last bin are real. Having no mirror image, they count twice.
    first, last = pulled_pair(vector, level, stage, scratch, 0)
    store_point(vector, buffer, Complex((first.re + last.re) * 2, (last.re - first.re) * 2))
    for k in range(1, stage.count):
        low, high = pulled_pair(vector, level, stage, scratch, k)
        rising, falling = postprocess(low, high, broadcast_entry(vector, stage.twiddles, k))
        store_point(vector, buffer + places[k], rising)
        store_point(vector, buffer + places[stage.points - k], falling)
