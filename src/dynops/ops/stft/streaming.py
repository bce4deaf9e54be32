"""Framing with no whole signal at hand: `frame_count`, and the STFT of chunks as they arrive."""

import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec, spec_of
from dynops.ops.stft.op import STFT
from dynops.ops.stft.settings import NUMPY_PAD_MODES, StftSettings, resolve, warn_if_channels_last
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike, Tensor, is_tensor, scalar_if_0d
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu.arrays import as_array, like
from dynops.runtime.plan import plan

MAX_SLACK = 1 << 14  # samples that are done with, but which a view of the rest may keep alive


def framing_of(
    operator: str, window: ArrayLike | str | None = None, **attributes: object
) -> StftSettings:
    """The STFT's settings for a signal of any length."""
    prototype = replace(STFT.prototype, name=operator)
    spec = (
        window if isinstance(window, str | None) else spec_of(as_array(window, operator, "window"))
    )
    endless = Spec(1 << 60, np.float32)
    return resolve(prototype.check(prototype.bind((endless, spec), attributes)), operator)


def frame_count(
    lengths: ArrayLike | int,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    *,
    center: bool = True,
    align_to_window: bool | None = None,
) -> Any:
    """How many frames `stft` gives for a number of samples, or for each of an array of them."""
    framing = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    s = framing_of("frame_count", None, center=center, align_to_window=align_to_window, **framing)
    card = lengths.device if is_tensor(lengths) and lengths.is_cuda else None
    given = as_array(cast(Tensor, lengths).cpu() if card else lengths, "frame_count", "lengths")
    if (
        given.dtype.kind not in "iuf"
        or not ((given >= 0) & (given < 2**62) & (np.floor(given) == given)).all()
    ):
        raise InvalidValueError("frame_count: lengths must be whole numbers, from 0.")
    frames = np.maximum((given.astype(np.int64) - s.covered) // s.hop + 1, 0) * (given > 0)
    counts = like(lengths, np.asarray(frames))
    return counts.to(card) if card else scalar_if_0d(counts)


class Chunker:
    """Transformed with `center=False`, the stretches give the frames of the whole signal."""

    def __init__(self, s: StftSettings) -> None:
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


NAME = "StreamingStft"


class StreamingStft:
    """However the signal is cut, the frames have the bits that one call of `stft` would give.

    The arguments are those of `stft`, but the padding cannot be circular. It holds about one frame
    of samples. One thread at a time may use it.
    """

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: ArrayLike | str | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool = False,
        onesided: bool | None = None,
        return_complex: bool = True,
        *,
        align_to_window: bool | None = None,
    ) -> None:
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
        }
        self._settings = s = framing_of(NAME, window, **attributes)
        # The stretches come padded, and the first chunk may be complex.
        self._attributes = {"n_fft": s.n_fft, "hop_length": s.hop, "win_length": s.win_length}
        self._attributes |= {"normalized": s.normalized, "return_complex": s.return_complex}
        self._attributes |= {"center": False} | (
            {} if onesided is None else {"onesided": s.onesided}
        )
        self._values = tuple(self._attributes.get(each.name) for each in STFT.prototype.attributes)
        is_array = not isinstance(window, str | None)
        self._window = as_array(window, NAME, "window").copy() if is_array else window
        self._start_again()

    def __getstate__(self) -> dict[str, object]:
        """A copy goes on by itself, from the same point of the signal."""
        return vars(self) | {"_chunker": copy.copy(self._chunker)}

    def _start_again(self) -> None:
        self._chunker = Chunker(self._settings)
        self._first: object = None  # an empty chunk like the first that had samples
        self._nothing: Spec | None = None  # a result with no frames

    def _begin(self, chunk: object, samples: Array) -> None:
        if not samples.ndim:
            raise InvalidValueError(
                f"{NAME}: a chunk needs a last axis of time, but is one number."
            )
        warn_if_channels_last(NAME, "this chunk", samples.shape)
        frame = Spec((*samples.shape[:-1], self._settings.n_fft), samples.dtype)
        (one,) = plan(STFT, frame, self._window, **self._attributes).outputs
        self._start_again()
        self._nothing = Spec(
            (*one.shape[: samples.ndim], 0, *one.shape[samples.ndim + 1 :]), one.dtype
        )
        self._first = like(chunk, np.empty(0)) if is_tensor(chunk) else None

    def push(self, chunk: ArrayT | NumpyLike) -> ArrayT:
        """Take the next samples, shape (..., time). Returns the frames that they complete.

        The first chunk with any samples sets the dtype and the batch's shape.
        """
        samples, held = as_array(chunk, NAME, "chunk"), self._chunker.held
        if held is None or not held.shape[-1]:
            self._begin(chunk, samples)
        elif (
            samples.dtype != held.dtype or samples.shape[:-1] != held.shape[:-1] or not samples.ndim
        ):
            samples = self._conformed(samples, held)
        return cast(ArrayT, self._transform(self._chunker.push(samples)))

    def _conformed(self, samples: Array, held: Array) -> Array:
        if samples.ndim and not samples.shape[-1]:
            return held[..., :0]
        if samples.ndim and (samples.dtype.name, samples.shape[:-1]) == (
            held.dtype.name,
            held.shape[:-1],
        ):
            return samples.astype(held.dtype)  # another byte order
        raise InvalidValueError(
            f"{NAME}: this chunk is {samples.dtype} of shape {samples.shape}, but the signal is "
            f"{held.dtype} with a batch of {held.shape[:-1]}. Call flush() to start another."
        )

    def flush(self) -> Any:
        """End the signal, and return its last frames. The next push starts another signal."""
        if self._chunker.held is None:
            self.push(np.empty(0, np.float32))
        try:
            return self._transform(self._chunker.finish())
        finally:
            self._start_again()

    def _transform(self, stretch: Array) -> Any:
        if not stretch.shape[-1]:
            assert self._nothing
            return like(self._first, self._nothing.empty())
        frames = dispatcher_of(STFT).run((stretch, self._window, None), self._values)
        return frames if self._first is None else like(self._first, cast(Array, frames))
