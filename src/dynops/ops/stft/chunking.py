"""Cutting a signal that arrives in chunks into padded stretches of whole frames."""

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.ops.stft.settings import NUMPY_PAD_MODES, Settings

MAX_SLACK = 1 << 14  # samples that are done with, but which a view of the rest may keep alive


class Chunker:
    """Transformed with `center=False`, the stretches give the frames of the whole signal."""

    def __init__(self, s: Settings) -> None:
        if s.pad and s.pad_mode == "circular":
            raise InvalidValueError(
                f"{s.operator}: pad_mode='circular' needs the signal's end for its first frame. "
                "Use 'reflect', 'constant' or 'replicate'."
            )
        self._settings, self._n_fft, self._hop = s, s.n_fft, s.hop
        self.held: Array | None = None
        self._has_begun = False  # whether the start has its padding
        self._next = 0  # where in what is held the next frame starts; with a long hop, beyond it

    def _padded(self, samples: Array, before: int, after: int) -> Array:
        mode = NUMPY_PAD_MODES.get(self._settings.pad_mode, self._settings.pad_mode)
        widths = [*[(0, 0)] * (samples.ndim - 1), (before, after)]
        padded: Array = np.pad(samples, widths, mode) if before or after else samples  # type: ignore[call-overload]
        return padded

    def push(self, chunk: Array) -> Array:
        """What is complete now: no samples, or some frames' worth."""
        s = self._settings
        held = np.concatenate((chunk,) if self.held is None else (self.held, chunk), -1)
        if not self._has_begun and held.shape[-1] >= max(s.shortest, 1):
            held, self._has_begun = self._padded(held, s.pad, 0), True
        frames = (held.shape[-1] - self._next - self._n_fft) // self._hop + 1
        if frames <= 0 or not self._has_begun:
            stretch = held[..., :0]
        else:
            stretch = held[..., self._next : self._next + (frames - 1) * self._hop + self._n_fft]
            self._next += frames * self._hop
        done = max(0, min(self._next, held.shape[-1] - s.pad - 1))  # the end's padding needs those
        self.held = held[..., done:] if done < MAX_SLACK else held[..., done:].copy()
        self._next -= done
        return stretch

    def finish(self) -> Array:
        """The rest, with the end's padding. Something must have been pushed."""
        s, held = self._settings, self.held
        assert held is not None
        if not self._has_begun:
            if length := held.shape[-1]:
                raise InvalidValueError(
                    f"{s.operator}: the signal ended after {length} samples, but n_fft={s.n_fft} "
                    f"needs at least {s.shortest}. "
                    "With center=True and pad_mode='constant', any length will do."
                )
            return held
        self.held = self._padded(held, 0, s.n_fft - s.pad - s.covered)
        return self.push(held[..., :0])
