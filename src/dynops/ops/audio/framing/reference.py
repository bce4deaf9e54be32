"""The STFT in plain NumPy, with the other parts of an `OpDef` that audio operators share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynops.core.dtypes import Array
from dynops.core.operator import Case
from dynops.core.spec import Spec, spec_of
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.windows import named_window


def fft_flops(frames: int, n_fft: int, is_real: bool) -> int:
    """The nominal cost of FFTs: 5 n log2(n) for each complex one, and half that for a real one."""
    return round(frames * (2.5 if is_real else 5) * n_fft * math.log2(n_fft))


def flops(s: StftSettings) -> int:
    return fft_flops(math.prod(s.batch) * s.frames, s.n_fft, s.is_real)


def clip_by_clip(
    s: StftSettings,
    inputs: Mapping[str, Array],
    compute: Callable[[StftSettings, Mapping[str, Array]], Array],
    pad_value: float = 0,
) -> Array:
    """Apply `compute` to each clip as if it were alone. Frames of `pad_value` follow its own."""
    if s.is_silenced:
        is_known = np.arange(s.length) < inputs["lengths"][..., None]
        inputs = {**inputs, "x": np.where(is_known, inputs["x"], 0)}
    whole = compute(replace(s, lengths=None), inputs)
    if not s.lengths or s.is_silenced:
        return whole
    result = np.full_like(whole, pad_value)
    for index in np.ndindex(s.batch):
        length = int(inputs["lengths"][index])
        if frames := int(s.count_frames(np.asarray(length))):
            x = inputs["x"][index][:length]
            alone = replace(s, signal=spec_of(x), lengths=None, frames=frames)
            result[index][:, :frames] = compute(alone, {**inputs, "x": x})
    return result


def cut_frames(s: StftSettings, x: Array) -> Array:
    """Emphasise and pad a signal, and cut it into frames, of shape (..., frames, samples)."""
    if not s.frames or 0 in s.batch:
        return np.zeros((*s.batch, s.frames, s.width), x.dtype)
    signal = s.padded(s.emphasised(x), max(s.pad, 0), max(s.pad_after, 0))
    windows = sliding_window_view(signal[..., max(-s.pad, 0) :], s.width, axis=-1)
    return np.asarray(windows[..., :: s.hop, :][..., : s.frames, :])


def weights_of(s: StftSettings, inputs: Mapping[str, Array], frames: Array) -> Array:
    """The window, as complex numbers with the length and the precision of these frames."""
    window = named_window(s.window, s.win_length) if isinstance(s.window, str) else inputs["window"]
    weights = np.zeros(s.width, np.result_type(frames, np.complex64))
    weights[s.window_start : s.window_start + s.win_length] = window
    return weights / np.linalg.norm(weights) if s.has_unit_window else weights


def spectra_of(s: StftSettings, inputs: Mapping[str, Array], frames: Array | None = None) -> Array:
    """Window and transform the signal's frames, or the given ones, into (..., bins, frames)."""
    frames = cut_frames(s, inputs["x"]) if frames is None else frames
    weights = weights_of(s, inputs, frames)
    if s.preparation:
        # Pre-emphasis leaves faint bins that show an FFT's rounding. NumPy computes an unscaled
        # FFT in float64, so ask for a scaled one, which keeps the frames' precision.
        spectra = np.fft.fft(frames * weights, s.n_fft, norm="forward") * s.n_fft
    else:
        spectra = np.fft.fft(frames * weights, norm="ortho" if s.normalized else None)
    # NumPy 1 gives complex128, whatever it is given.
    spectra = spectra[..., : s.bins].swapaxes(-1, -2).astype(weights.dtype, copy=False)
    return spectra if s.return_complex else np.stack([spectra.real, spectra.imag], axis=-1)


def case_of(
    shape: int | tuple[int, ...] = 999,
    *others: Spec | str | None,
    dtype: str = "float32",
    **attributes: object,
) -> Case:
    """A sample call on a signal of this shape and dtype, and then any other inputs."""
    return Case((Spec(shape, dtype), *others), attributes)
