"""Reading windowed frames out of a signal that is padded on the fly.

`PARTS` and `WINDOW_PARTS` are 1 for real samples or weights, and 2 for complex ones. So is the
third argument of `load_number`. Strides and lengths count samples.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.audio.framing import settings
from dynops.runtime.cuda.tuples import Number, load_number, store_number, times, widened

# Beyond either end, a sample's index moves by this much for each step. Zeros have no index.
REFLECT, REPLICATE, CIRCULAR, CONSTANT = map(tl.constexpr, (-1, 0, 1, 2))
REFLECT_TWICE = tl.constexpr(3)  # `padded_index` undoes the outer reflection, and then reflects
SILENCED = tl.constexpr(-(1 << 30))  # in place of `covered`: zeros follow each of the lengths
PADDINGS = {"reflect": REFLECT, "replicate": REPLICATE, "circular": CIRCULAR, "constant": CONSTANT}
PADDINGS[settings.REFLECT_TWICE] = REFLECT_TWICE
COPY_BLOCK = tl.constexpr(1024)

# Triton would compile again whenever one of these became 1 or a multiple of 16.
SIZES = ("clip_stride", "time_stride", "length", "frames", "n_fft", "hop", "pad", "covered")
UNSPECIALIZED = ("x", "lengths", "padding", *SIZES)


class Clip(NamedTuple):
    """One signal of the batch, and how it is framed."""

    samples: tl.tensor  # the address of its first sample
    stride: tl.tensor
    length: tl.tensor  # the sample at which its end padding starts
    known: tl.tensor  # the sample from which it reads as zeros: its own length
    frames: tl.tensor  # how many frames are live, that is, not past its end
    n_fft: tl.tensor
    hop: tl.tensor
    pad: tl.tensor  # samples of padding before it
    padding: tl.tensor  # the mode: REFLECT, CONSTANT or another of the constants above


@triton.jit
def length_and_frames(
    lengths: "tl.tensor | None",
    clip: tl.tensor,
    length: tl.tensor,
    frames: tl.tensor,
    hop: tl.tensor,
    covered: tl.tensor,
) -> "tuple[tl.tensor, tl.tensor, tl.tensor]":
    """A clip's `length`, `known` and `frames`, as `Clip` holds them.

    `length` and `frames` are those of a clip that fills the signal. `covered` is the number of
    samples that give one frame; each hop more gives another.
    """
    known = length
    if lengths is not None:
        known = tl.load(lengths + clip).to(tl.int64)
        if covered != SILENCED:
            length = known
            frames = tl.where((length > 0) & (length >= covered), (length - covered) // hop + 1, 0)
    return length, known, frames


@triton.jit
def padded_index(clip: Clip, time: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """The sample that lies at a time of the padded signal, and whether any does."""
    if clip.padding == REFLECT_TWICE:  # from the outer padding to the inner
        inner = clip.pad - clip.n_fft // 2
        last = clip.length - 1 + 2 * inner
        time = last - tl.abs(last - tl.abs(time + inner)) - inner
    step = tl.where(clip.padding == REFLECT_TWICE, REFLECT, clip.padding)
    wrap = tl.where(clip.padding == CIRCULAR, clip.length, 0)
    before = step * time + wrap
    after = step * time + ((clip.length - 1) * (1 - step) - wrap)
    index = tl.where(time < 0, before, tl.where(time < clip.length, time, after))
    return index, (clip.padding != CONSTANT) | ((time >= 0) & (time < clip.length))


@triton.jit
def mirrored_index(clip: Clip, time: tl.tensor) -> tl.tensor:
    """The sample that Kaldi's padding has at a time. The signal is mirrored as often as needed."""
    period = 2 * tl.maximum(clip.length, 1)
    index = (time % period + period) % period
    return tl.minimum(index, period - 1 - index)


@triton.jit
def read_padded(clip: Clip, frame: tl.tensor, j: tl.tensor, PARTS: tl.constexpr) -> "Number":
    """Read sample `j` of each frame. It is 0 past the frame's end, and past the last frame."""
    index, is_sample = padded_index(clip, frame * clip.hop - clip.pad + j)
    is_sample &= (frame < clip.frames) & (j < clip.n_fft) & (index < clip.known)
    return load_number(clip.samples, index * clip.stride, PARTS, is_sample)


@triton.jit
def windowed(samples: "Number", weights: "Number") -> "Number":
    """Multiply samples by their weights, either real or complex, into complex numbers."""
    if len(samples) == 1 and len(weights) == 2:
        z = samples[0] * weights[0], samples[0] * weights[1]
    else:
        z = times(samples, weights)
    return z if len(z) == 2 else (z[0], tl.zeros_like(z[0]))


@triton.jit
def locate_tile(
    clip: Clip, first: tl.tensor, spare: tl.tensor, FRAMES: tl.constexpr, PARTS: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Find where the frames from `first` on lie as plain runs of samples, and how far apart.

    That is the signal itself, unless they need padding or gathering. Then they are copied to
    `spare` by a rolled loop, which takes none of the transform's registers.
    """
    start = first * clip.hop - clip.pad
    is_inside = (start >= 0) & (start + (FRAMES - 1) * clip.hop + clip.n_fft <= clip.known)
    origin, pitch = clip.samples + start * PARTS, clip.hop
    if not (is_inside & (clip.stride == 1) & (first + FRAMES <= clip.frames)):
        origin, pitch, n_fft = spare, clip.n_fft, clip.n_fft.to(tl.int32)
        tl.debug_barrier()  # the last tile may still be read
        for block in range(0, FRAMES * n_fft, COPY_BLOCK):
            at = block + tl.arange(0, COPY_BLOCK)
            samples = read_padded(clip, first + at // n_fft, at % n_fft, PARTS)
            store_number(spare, at, samples, at < FRAMES * n_fft)
        tl.debug_barrier()
    return origin, pitch


@triton.jit
def read_frames(
    starts: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    window: tl.tensor,
    n_fft: "tl.tensor | None",
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_PACKED: tl.constexpr,
) -> "Number":
    """Read and window the FFT's input points. They are 0 from `n_fft` on.

    The points' indices are `column + rows`, as in `fourier/cuda/registers.py`. With `IS_PACKED`, a
    point is two neighbouring real samples. `n_fft` is None if no point lies past the frame's end.
    """
    if IS_PACKED:
        even = widened(load_number(starts + 2 * column, 2 * rows, 1))
        odd = widened(load_number(starts + 2 * column, 2 * rows + 1, 1))
        weights = load_number(window + 2 * column, rows, 2)
        z = even[0] * weights[0], odd[0] * weights[1]
    else:
        in_frame = None if n_fft is None else rows < n_fft.to(tl.int32) - column
        samples = widened(load_number(starts + PARTS * column, rows, PARTS, in_frame))
        weights = load_number(window + WINDOW_PARTS * column, rows, WINDOW_PARTS, in_frame)
        z = windowed(samples, weights)
    return z
