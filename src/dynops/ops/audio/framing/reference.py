"""The STFT in plain NumPy, on which the operators' references are built."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynops.core.dtypes import Array
from dynops.core.spec import spec_of
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.windows import named_window


def fft_flops(frames: int, n_fft: int, is_real: bool) -> int:
    """By the usual convention: 5 n log2(n) for a complex FFT, half that for a real one."""
    return round(frames * (2.5 if is_real else 5) * n_fft * math.log2(n_fft))


def flops(s: StftSettings) -> int:
    return fft_flops(math.prod(s.batch) * s.frames, s.n_fft, s.is_real)


def clip_by_clip(
    s: StftSettings,
    inputs: Mapping[str, Array],
    compute: Callable[[StftSettings, Mapping[str, Array]], Array],
    pad_value: float = 0,
) -> Array:
    """Each signal as if it were alone, and then frames of `pad_value`."""
    if s.is_silenced:
        is_known = np.arange(s.length) < inputs["lengths"][..., None]
        inputs = {**inputs, "x": np.where(is_known, inputs["x"], 0)}
    whole = compute(replace(s, lengths=None), inputs)
    if not s.lengths or s.is_silenced:
        return whole
    result = np.full_like(whole, pad_value)
    for index in np.ndindex(s.batch):
        length = int(inputs["lengths"][index])
        if length and (frames := (length - s.covered) // s.hop + 1) > 0:
            x = inputs["x"][index][:length]
            alone = replace(s, signal=spec_of(x), lengths=None, frames=frames)
            result[index][:, :frames] = compute(alone, {**inputs, "x": x})
    return result


def frames_of(s: StftSettings, x: Array) -> Array:
    """Shape (..., frames, samples)."""
    if not s.frames:
        return np.zeros((*s.batch, 0, s.width), x.dtype)
    signal = s.padded(x, max(s.pad, 0), max(s.pad_after, 0))
    windows = sliding_window_view(signal[..., max(-s.pad, 0) :], s.width, axis=-1)
    return np.asarray(windows[..., :: s.hop, :][..., : s.frames, :])


def spectra_of(s: StftSettings, inputs: Mapping[str, Array], frames: Array | None = None) -> Array:
    frames = frames_of(s, inputs["x"]) if frames is None else frames
    window = named_window(s.window, s.win_length) if isinstance(s.window, str) else inputs["window"]
    weights = np.zeros(s.width, np.result_type(frames, np.complex64))
    weights[s.window_start : s.window_start + s.win_length] = window
    if s.has_unit_window:
        weights /= np.linalg.norm(weights)
    if s.preparation:  # whose faint bins show an FFT's rounding. Unscaled, NumPy's is in float64
        spectra = np.fft.fft(frames * weights, s.n_fft, norm="forward") * s.n_fft
    else:
        spectra = np.fft.fft(frames * weights, norm="ortho" if s.normalized else None)
    # NumPy 1 gives complex128, whatever it is given.
    spectra = spectra[..., : s.bins].swapaxes(-1, -2).astype(weights.dtype, copy=False)
    return spectra if s.return_complex else np.stack([spectra.real, spectra.imag], axis=-1)
