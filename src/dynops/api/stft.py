"""The short-time Fourier transform and its inverse, each in one call."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynops.api.planning import call
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec, spec_of
from dynops.ops.istft.op import ISTFT
from dynops.ops.stft.op import STFT
from dynops.ops.stft.settings import Settings, resolve
from dynops.runtime.arrays import as_array, like, scalar_if_0d


def stft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
    *,
    align_to_window: bool | None = None,
    lengths: Any = None,
    strategy: str = "auto",
    out: Any = None,
) -> Any:
    """The short-time Fourier transform, with the results of `torch.stft`.

    Args:
        x: The signal, shape (..., time): real or complex floats, with any strides. Its dtype
            sets the precision; float16 and bfloat16 are computed and returned in float32.
        n_fft: The length of a frame.
        hop_length: The distance between frames. Default `max(1, n_fft // 4)`.
        win_length: The length of the window, which is centred in the frame. Default `n_fft`.
        window: An array of `win_length` weights, or the name of a periodic window such as
            "hann". Default rectangular.
        center: Pad both ends by `n_fft // 2`, so that frame t is centred on `t * hop_length`.
        pad_mode: "reflect", "constant" (zeros), "replicate" or "circular".
        normalized: Divide by `sqrt(n_fft)`.
        onesided: Keep only the first `n_fft // 2 + 1` bins. Default: if signal and window are real.
        return_complex: If false, add a last axis that holds the real and imaginary parts.
        align_to_window: With `center=False`, start the first window, not the first frame, at 0.
        lengths: For a batch of unequal clips, how many samples each has. A clip gets the frames
            that it would get alone, and then zeros; `frame_count` says how many.
        strategy: "fft", "dft" (a product with the DFT matrix), or "auto" for the faster.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., bins, frames): a tensor if `x` is one, else a NumPy array. As in PyTorch,
        each frame's bins are adjacent in memory.
    """
    attributes = {
        "n_fft": n_fft,
        "hop_length": hop_length,
        "win_length": win_length,
        "center": center,
        "pad_mode": pad_mode,
        "normalized": normalized,
        "onesided": onesided,
        "return_complex": return_complex,
        "align_to_window": align_to_window,
        "strategy": strategy,
    }
    return call(STFT, (x, window, lengths), attributes, out)


def istft(
    spec: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
    *,
    out: Any = None,
) -> Any:
    """The inverse of `stft`, with the results of `torch.istft`.

    Args:
        spec: Complex spectra of shape (..., bins, frames), with any strides.
        n_fft, hop_length, win_length, window, center, normalized: As they were for `stft`. The
            window must give some weight to every sample.
        onesided: Whether `spec` has `n_fft // 2 + 1` bins. Default: unless it has `n_fft`.
        length: Cut the signal to this many samples, or pad it with zeros.
        return_complex: Give a complex signal. It needs all `n_fft` bins.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., samples): a tensor if `spec` is one, else a NumPy array.
    """
    attributes = {
        "n_fft": n_fft,
        "hop_length": hop_length,
        "win_length": win_length,
        "center": center,
        "normalized": normalized,
        "onesided": onesided,
        "length": length,
        "return_complex": return_complex,
    }
    return call(ISTFT, (spec, window), attributes, out)


def framing_of(operator: str, window: Any = None, **attributes: Any) -> Settings:
    """The STFT's settings for a signal of any length."""
    prototype = replace(STFT.prototype, name=operator)
    if not isinstance(window, str | None):
        window = spec_of(as_array(window, operator, "window"))
    endless = Spec(1 << 60, np.float32)
    return resolve(prototype.check(prototype.bind((endless, window), attributes)), operator)


def frame_count(
    lengths: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    *,
    center: bool = True,
    align_to_window: bool | None = None,
) -> Any:
    """How many frames `stft` gives for a number of samples, or for each of an array of them."""
    framing = {
        "hop_length": hop_length,
        "win_length": win_length,
        "align_to_window": align_to_window,
    }
    s = framing_of("frame_count", n_fft=n_fft, center=center, **framing)
    given = as_array(lengths, "frame_count", "lengths")
    if (
        given.dtype.kind not in "iuf"
        or not ((given >= 0) & (given < 2**62) & (np.floor(given) == given)).all()
    ):
        raise InvalidValueError("frame_count: lengths must be whole numbers, from 0.")
    frames = np.maximum((given.astype(np.int64) - s.covered) // s.hop + 1, 0) * (given > 0)
    return scalar_if_0d(like(lengths, np.asarray(frames)))
