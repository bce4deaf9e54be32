"""The inverse STFT in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.ops.istft.settings import resolve
from dynops.ops.stft.windows import named_window


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    s = resolve(call)
    o = s.overlap
    inverse = np.fft.ifft if s.is_complex else np.fft.irfft
    frames: Array = inverse(
        inputs["spec"], o.n_fft, axis=-2, norm="ortho" if s.normalized else None
    )
    weights = np.zeros(o.n_fft, frames.dtype if s.has_complex_window else frames.real.dtype)
    window = named_window(s.window, o.win_length) if isinstance(s.window, str) else inputs["window"]
    weights[o.window_start : o.window_start + o.win_length] = window

    total = max(o.span, o.start + o.length)
    signal, envelope = (
        np.zeros((*s.batch, total), frames.dtype),
        np.zeros(total, weights.real.dtype),
    )
    for frame in range(o.frames):
        covered = slice(frame * o.hop, frame * o.hop + o.n_fft)
        signal[..., covered] += frames[..., frame] * weights.conj()
        envelope[covered] += abs(weights) ** 2
    envelope[o.span :] = 1
    kept = slice(o.start, o.start + o.length)
    return ((signal if s.return_complex else signal.real)[..., kept] / envelope[kept],)
