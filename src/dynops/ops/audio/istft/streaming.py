"""The inverse STFT of frames as they arrive."""

from typing import Any, cast

import numpy as np

from dynops.core.dtypes import Array, as_dtype, complex_dtype, compute_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import Spec, ceil_div, check_fits
from dynops.ops.audio.framing.chunking import check_call
from dynops.ops.audio.framing.parameters import WindowLike
from dynops.ops.audio.framing.settings import is_complex
from dynops.ops.audio.istft.op import ISTFT
from dynops.ops.audio.istft.settings import resolve
from dynops.runtime.arrays import ArrayT, NumpyLike, is_tensor
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu.arrays import as_array, like

NAME = "StreamingIstft"
LENGTH = [each.name for each in ISTFT.prototype.attributes].index("length")


class StreamingIstft:
    """The inverse STFT of frames that come in chunks.

    However the frames are cut, the samples have the bits that one call of `istft` would give. The
    arguments are those of `istft`. Kernels for signals of `dtype` are compiled at once; other
    dtypes work too. It holds the few frames that overlap the next. One thread at a time may use it.
    """

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: WindowLike = None,
        center: bool = True,
        normalized: bool = False,
        onesided: bool | None = None,
        return_complex: bool = False,
        *,
        padding: int | None = None,
        dtype: object = "float32",
    ) -> None:
        keywords = {
            name: value for name, value in locals().items() if name not in ("self", "dtype")
        }
        self._dtype = complex_dtype(compute_dtype(as_dtype(dtype)))
        call, self._inputs = check_call(ISTFT, NAME, Spec((1, 1), self._dtype), keywords)
        values = tuple(call.given.get(each.name) for each in ISTFT.prototype.attributes)
        self._before, self._after = values[:LENGTH], values[LENGTH + 1 :]  # around `length`
        is_two_sided = onesided is False or return_complex or is_complex(call.inputs.get("window"))
        self._bins = n_fft if is_two_sided else n_fft // 2 + 1
        spectra = Spec((self._bins, 1), self._dtype)
        self._overlap = o = resolve(check_call(ISTFT, NAME, spectra, keywords)[0]).overlap
        # A call that starts with so many earlier frames has all that reach into the next samples.
        self._history = max(o.depth - 1, ceil_div(o.start, o.hop))
        self._delay = o.start + max(0, o.hop + o.start - o.n_fft)
        self._start_again()
        self.push(np.zeros((self._bins, self._history + 2), self._dtype))  # This compiles.
        self._start_again()

    @property
    def delay(self) -> int:
        """The delay in samples: after t frames, `t * hop - delay` have been returned."""
        return self._delay

    def _start_again(self) -> None:
        self._held: Array | None = None  # shape (..., frames, bins), which the kernels read fastest
        self._usual: tuple[object, ...] = ()  # the shape and dtype of the last chunk to be checked
        self._dropped = self._returned = 0  # frames, and samples
        self._first: object = None  # an empty tensor, if the first chunk was one

    def push(self, chunk: ArrayT | NumpyLike) -> ArrayT:
        """Take the next frames, shape (..., bins, frames). Returns the samples now complete."""
        if type(chunk) is np.ndarray and (chunk.shape, chunk.dtype) == self._usual:
            assert self._held is not None
            held = np.concatenate((self._held, chunk.swapaxes(-1, -2)), -2)
        else:
            held = self._joined(chunk)
        count = held.shape[-2]
        samples = self._up_to(held, (self._dropped + count) * self._overlap.hop - self._delay)
        if (done := count - self._history - 1) > 0:  # the last is needed for the tail
            held, self._dropped = held[..., done:, :], self._dropped + done
        self._held = held.copy() if done > self._history else held
        return samples  # type: ignore[return-value]

    def _joined(self, chunk: object) -> Array:
        """Check a chunk, and return the held frames with its own after them."""
        spectra, held = as_array(chunk, NAME, "chunk"), self._held
        if spectra.ndim < 2 or spectra.dtype.kind != "c":
            raise InvalidTypeError(
                f"{NAME}: a chunk must be complex, of shape (..., bins, frames), but is "
                f"{spectra.dtype} of shape {spectra.shape}."
            )
        check_fits(f"{NAME}: a copy of this chunk needs", spectra.nbytes)
        frames = spectra.swapaxes(-1, -2)
        if held is None or not held.shape[-2]:
            self._first = like(chunk, np.empty(0)) if is_tensor(chunk) else None
            return frames.copy()
        is_alike = frames.shape[:-2] == held.shape[:-2] and frames.shape[-1] == held.shape[-1]
        if frames.dtype != held.dtype or not is_alike:
            raise InvalidValueError(
                f"{NAME}: this chunk is {spectra.dtype} of shape {spectra.shape}, but the spectra "
                f"are {held.dtype}, with {held.shape[-1]} bins and a batch of {held.shape[:-2]}. "
                "Call flush() to start another signal."
            )
        self._usual = spectra.shape, spectra.dtype
        return np.concatenate((held, frames), -2)

    def flush(self, length: int | None = None) -> Any:
        """End the signal, and return its last samples. `length` is the whole signal's."""
        held, o = self._held, self._overlap
        held = np.zeros((0, self._bins), self._dtype) if held is None else held
        if length is None:
            count = self._dropped + held.shape[-2]
            length = count and o.n_fft + o.hop * (count - 1) - 2 * o.start
        elif not (isinstance(length, int | np.integer) and length >= self._returned):
            raise InvalidValueError(
                f"{NAME}: length={length!r} must be a whole number, and at least the "
                f"{self._returned} samples that have been returned."
            )
        try:
            return self._up_to(held, int(length))
        finally:
            self._start_again()

    def _up_to(self, held: Array, stop: int) -> object:
        """The samples before `stop` that have not been returned yet, from the held frames."""
        origin, spectra = self._dropped * self._overlap.hop, held.swapaxes(-1, -2)
        if stop > self._returned:
            signal = self._invert(spectra, stop - origin)
            samples, self._returned = signal[..., self._returned - origin :], stop
        else:  # Inverting an empty batch checks the chunk, and gives the dtype.
            signal = self._invert(np.empty((0, *spectra.shape[-2:]), held.dtype), None)
            samples = np.empty((*held.shape[:-2], 0), signal.dtype)
        return samples if self._first is None else like(self._first, samples)

    def _invert(self, spectra: Array, length: int | None) -> Array:
        attributes = *self._before, length, *self._after
        return cast(Array, dispatcher_of(ISTFT).run((spectra, *self._inputs), attributes))
