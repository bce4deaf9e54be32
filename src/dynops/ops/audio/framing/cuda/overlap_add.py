"""What both ways of inverting share: reading conjugated bins, and adding up windowed frames.

There is only a forward FFT, and the unscaled inverse of X is `conj(fft(conj(X)))`. The envelope is
the overlap-add of the window's squares, by which all but the STFT's adjoint divide.

`PARTS` and `WINDOW_PARTS` are 1 for real samples or weights, and 2 for complex ones. So is the
third argument of `load_number`. Strides count elements, and lengths count samples.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.frames import length_and_frames
from dynops.ops.fourier.cuda.registers import look_up
from dynops.ops.fourier.cuda.transform import postprocessed
from dynops.runtime.cuda.tuples import (
    Number,
    conjugate,
    load_number,
    negated,
    quotient,
    store_number,
    times,
)


class Signal(NamedTuple):
    """One result of the batch, and how frames lie on it."""

    samples: tl.tensor  # the address of its first sample
    stride: tl.tensor
    start: tl.tensor  # the first sample that is kept, from the start of the first frame
    length: tl.tensor  # samples in the output
    frames: tl.tensor  # how many frames are live, that is, not past the clip's end
    n_fft: tl.tensor
    hop: tl.tensor
    known: tl.tensor  # the clip's own length. Zeros are stored from there on


@triton.jit
def end_of_clip(
    lengths: "tl.tensor | None",
    clip: tl.tensor,
    length: tl.tensor,
    frames: tl.tensor,
    covered: tl.tensor,
    hop: tl.tensor,
) -> "tuple[tl.tensor, tl.tensor]":
    """The number of live frames in a clip, and its length.

    `covered` is the number of samples that give `stft` one frame.
    """
    _, known, live = length_and_frames(lengths, clip, length, frames, hop, covered)
    return tl.minimum(live, frames), known


@triton.jit
def _doubled(real: tl.tensor, has_no_mirror: tl.tensor) -> tl.tensor:
    """Double the bins that have no mirror image, for the adjoint.

    The adjoint counts every bin once. Mirroring counts the others twice, and the scale halves all.
    """
    return tl.where(has_no_mirror, 2 * real, real)


@triton.jit
def weighted(z: "Number", weights: "Number", PARTS: tl.constexpr) -> "Number":
    """Multiply points by the conjugated window. A real result keeps the real part."""
    z = times(z, conjugate(weights))
    return z if PARTS == 2 else (z[0],)


@triton.jit
def conjugated_bins(
    spectrum: tl.tensor,
    stride: tl.tensor,
    k: tl.tensor,
    n_fft: tl.tensor,
    mask: tl.tensor,
    IS_REAL: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
) -> "Number":
    """Read bins `k`, conjugated, so that a forward FFT gives the conjugate of the inverse.

    The upper half of a real frame's spectrum is read from its mirror image. A bin that is its own
    mirror image is real, whatever its imaginary part holds.
    """
    is_mirrored = (2 * k > n_fft) & IS_REAL
    real, imaginary = load_number(spectrum, tl.where(is_mirrored, n_fft - k, k) * stride, 2, mask)
    if IS_REAL:
        has_no_mirror = (k == 0) | (2 * k == n_fft)
        imaginary = tl.where(has_no_mirror, 0, imaginary)
        if IS_ADJOINT:
            real = _doubled(real, has_no_mirror)
    return real, tl.where(is_mirrored, imaginary, negated(imaginary))


@triton.jit
def preprocessed_bins(
    spectrum: tl.tensor,
    stride: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    m: tl.tensor,
    real_twiddles: tl.tensor,
    IS_ADJOINT: tl.constexpr,
) -> "Number":
    """Read a real frame's conjugated bins, pre-processed into `m` points for a half-length FFT.

    The points' indices are `column + rows`, as in `fourier/cuda/registers.py`.
    """
    own = load_number(spectrum + 2 * column * stride, rows * stride, 2)
    mirror = load_number(spectrum + 2 * (m - column) * stride, -rows * stride, 2)
    is_real = (column == 0) & (rows == 0)  # the first and the last bin
    own = own[0], tl.where(is_real, 0, negated(own[1]))
    mirror = mirror[0], tl.where(is_real, 0, negated(mirror[1]))
    if IS_ADJOINT:
        own, mirror = (_doubled(own[0], is_real), own[1]), (_doubled(mirror[0], is_real), mirror[1])
    # On conjugated bins, post-processing is its own inverse. Its second result, point m - k, is
    # dropped, since that point is computed in its own place.
    return postprocessed(own, mirror, look_up(real_twiddles, column, rows))[0]


@triton.jit
def overlap_add(
    signal: Signal,
    rows: tl.tensor,
    ring_mask: tl.tensor,
    window: tl.tensor,
    first: tl.tensor,
    offset: tl.tensor,
    is_wanted: tl.tensor,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
) -> None:
    """Finish the samples `offset` after the start of frame `first`.

    `rows` holds windowed frames, with frame f in row `f & ring_mask`. They are added from the last
    back, so a sum does not depend on how the frames are shared out.
    """
    frame, j = tl.cast(first, tl.int32) + offset // signal.hop, offset % signal.hop
    zeros = tl.zeros(offset.shape, window.dtype.element_ty)
    real, imaginary, envelope = zeros, zeros, zeros
    for _ in range(tl.cdiv(signal.n_fft, signal.hop)):
        covers = is_wanted & (frame >= 0) & (frame < signal.frames) & (j < signal.n_fft)
        term = load_number(rows, (frame & ring_mask).to(tl.int64) * signal.n_fft + j, PARTS, covers)
        real += term[0]
        if not IS_ADJOINT:
            weight = load_number(window, j, WINDOW_PARTS, covers)
            for part in tl.static_range(WINDOW_PARTS):
                envelope = tl.fma(weight[part], weight[part], envelope)
        if PARTS == 2:
            imaginary += term[1]
        frame -= 1
        j += signal.hop
    envelope = tl.where(envelope == 0, 1, envelope)  # past the last frame
    total = (real, imaginary) if PARTS == 2 else (real,)
    time = first * signal.hop - signal.start + offset
    is_kept = is_wanted & (time >= 0) & (time < signal.length)
    samples = total if IS_ADJOINT else [quotient(part, envelope) for part in total]
    samples = [tl.where(time < signal.known, part, 0) for part in samples]
    store_number(signal.samples, time * signal.stride, samples, is_kept)
