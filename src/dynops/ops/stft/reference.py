"""The STFT in plain NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.core.spec import spec_of
from dynops.ops.stft.settings import NUMPY_PAD_MODES, Settings, resolve
from dynops.ops.stft.windows import named_window


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return (clip_by_clip(resolve(call), inputs, spectra_of),)


def clip_by_clip(
    s: Settings,
    inputs: Mapping[str, Array],
    compute: Callable[[Settings, Mapping[str, Array]], Array],
) -> Array:
    """Each signal as if it were alone, and then frames of zeros."""
    whole = compute(replace(s, lengths=None), inputs)
    if not s.lengths:
        return whole
    result = np.zeros_like(whole)
    for index in np.ndindex(s.batch):
        length = int(inputs["lengths"][index])
        if length and (frames := (length - s.covered) // s.hop + 1) > 0:
            x = inputs["x"][index][:length]
            alone = replace(s, signal=spec_of(x), lengths=None, frames=frames)
            result[index][:, :frames] = compute(alone, {**inputs, "x": x})
    return result


def spectra_of(s: Settings, inputs: Mapping[str, Array]) -> Array:
    window = named_window(s.window, s.win_length) if isinstance(s.window, str) else inputs["window"]
    weights = np.zeros(s.n_fft, np.result_type(inputs["x"], np.complex64))
    weights[s.window_start : s.window_start + s.win_length] = window

    # One more sample on the right serves align_to_window when the window cannot be centred exactly.
    padding = [(0, 0)] * len(s.batch) + [(s.pad, s.pad + 1)]
    mode = NUMPY_PAD_MODES.get(s.pad_mode, s.pad_mode)
    signal = np.pad(inputs["x"], padding, mode)  # type: ignore[call-overload]
    frames = sliding_window_view(signal, s.n_fft, axis=-1)[..., :: s.hop, :][..., : s.frames, :]

    spectra = np.fft.fft(frames * weights, norm="ortho" if s.normalized else None)
    spectra = spectra[..., : s.bins].swapaxes(-1, -2)
    return spectra if s.return_complex else np.stack([spectra.real, spectra.imag], axis=-1)
