"""`StreamingStft`: the STFT of a signal that arrives in chunks."""

import copy
from typing import Any

import numpy as np

from dynops.api.planning import plan
from dynops.api.stft import framing_of
from dynops.core.dtypes import Array, DType
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec, address
from dynops.ops.stft.chunking import Chunker
from dynops.ops.stft.op import STFT
from dynops.ops.stft.settings import warn_if_channels_last
from dynops.runtime.arrays import as_array, is_tensor, like
from dynops.runtime.plan import Plan

NAME = "StreamingStft"
MAX_PLANS = 32  # one for each number of frames that a push has given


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
        window: Any = None,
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
        self._attributes = {"n_fft": s.n_fft, "hop_length": s.hop, "win_length": s.win_length}
        self._attributes |= {"normalized": s.normalized, "return_complex": s.return_complex}
        self._onesided = None if onesided is None else s.onesided  # the first chunk may be complex
        is_array = not isinstance(window, str | None)
        self._window = as_array(window, NAME, "window").copy() if is_array else window
        self._start_again()

    def __getstate__(self) -> dict[str, object]:
        """A copy goes on by itself, from the same point of the signal."""
        return vars(self) | {"_chunker": copy.copy(self._chunker), "_plans": {}}

    def _start_again(self) -> None:
        self._chunker = Chunker(self._settings)
        self._plans: dict[tuple[int, DType], Plan] = {}
        self._first: Any = None  # an empty chunk like the first that had samples
        self._nothing: Spec | None = None  # a result with no frames

    def _plan(self, signal: Spec) -> Plan:
        return plan(
            STFT, signal, self._window, center=False, onesided=self._onesided, **self._attributes
        )

    def _begin(self, chunk: Any, samples: Array) -> None:
        if not samples.ndim:
            raise InvalidValueError(
                f"{NAME}: a chunk needs a last axis of time, but is one number."
            )
        warn_if_channels_last(NAME, "this chunk", samples.shape)
        (one,) = self._plan(
            Spec((*samples.shape[:-1], self._settings.n_fft), samples.dtype)
        ).outputs
        self._start_again()
        self._nothing = Spec(
            (*one.shape[: samples.ndim], 0, *one.shape[samples.ndim + 1 :]), one.dtype
        )
        self._first = like(chunk, np.empty(0)) if is_tensor(chunk) else None

    def push(self, chunk: Any) -> Any:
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
        return self._transform(self._chunker.push(samples))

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
        if not (length := stretch.shape[-1]):
            assert self._nothing
            return like(self._first, self._nothing.empty())
        stretch = np.ascontiguousarray(stretch)
        if (found := self._plans.get(key := (length, stretch.dtype))) is None:
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            found = self._plans[key] = self._plan(Spec(stretch.shape, stretch.dtype))
        window = address(self._window) if isinstance(self._window, np.ndarray) else 0
        (frames,) = found._run_matching([address(stretch), window, 0])
        return frames if self._first is None else like(self._first, frames)
