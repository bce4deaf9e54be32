"""Transforming the chunks of a signal as they arrive."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, check_fits
from dynops.ops.audio.framing.chunking import Chunker
from dynops.ops.audio.framing.preparation import seed_after
from dynops.ops.audio.framing.settings import StftSettings, check_time_is_last, unpadded_attributes
from dynops.runtime.arrays import ArrayT, NumpyLike, is_tensor
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu.arrays import as_array, like


class FrameStream:
    """The base of the streams that run an operator on the frames of a signal in chunks."""

    _operator: ClassVar[OpDef]
    _is_by_frame: ClassVar[bool] = False

    def _open(
        self, s: StftSettings, call: Call, inputs: Sequence[Array | str | None], dtype: object
    ) -> None:
        """Set the stream up from a checked call, and compile its kernels for `dtype`."""
        attributes = self._operator.prototype.attributes
        given = {**call.given, **unpadded_attributes(s)}
        self._settings, self._inputs, self._dtype = s, tuple(inputs), as_dtype(dtype)
        self._values = tuple(given.get(each.name) for each in attributes)
        is_dithered = s.preparation and s.preparation.dither
        self._seed_index = is_dithered and [each.name for each in attributes].index("seed")
        self._start_again()
        for frames in (2, 1):  # Compile now, so that no push has to.
            stretch = np.zeros(s.width + (frames - 1) * min(s.hop, s.width), self._dtype)
            self._run(stretch)
            self._run(s.emphasised(stretch))  # which widens halves
        self._start_again()

    @property
    def delay(self) -> int:
        """The delay in samples: frame t comes once `t * hop + delay` have been pushed.

        The first frame also waits for the samples that its padding mirrors.
        """
        return max(self._settings.width - self._settings.pad, self._settings.covered)

    def __getstate__(self) -> dict[str, object]:
        """The state for a copy or a pickle, which goes on by itself from the same point."""
        return vars(self) | {"_chunker": copy.copy(self._chunker)}

    def _start_again(self) -> None:
        self._chunker, self._frames = Chunker(self._settings), 0
        self._first: object = None  # an empty tensor, if the first chunk was a tensor
        self._usual: tuple[object, ...] = ()  # the shape and dtype of the last chunk to be checked
        self._nothing: Spec | None = None  # a result with no frames

    def _begin(self, chunk: object, samples: Array) -> None:
        """Start a signal with this chunk's dtype and batch, if the operator takes them."""
        name, batch = self._settings.operator, samples.shape[:-1]
        if not samples.ndim:
            raise InvalidValueError(
                f"{name}: a chunk needs a last axis of time, but is one number."
            )
        if (held := self._chunker.held) is None or held.shape[:-1] != batch:
            check_time_is_last(self._settings, "this chunk", samples.shape, is_chunk=True)
        none = self._run(np.empty((0, self._settings.width), samples.dtype))
        self._start_again()
        shape = [*none.shape[1:]]
        shape[0 if self._is_by_frame else 1] = 0
        self._nothing = Spec((*batch, *shape), none.dtype)
        self._first = like(chunk, np.empty(0)) if is_tensor(chunk) else None

    def push(self, chunk: ArrayT | NumpyLike) -> ArrayT:
        """Take the next samples, shape (..., time). Returns the frames that they complete.

        The first chunk with any samples sets the dtype and the batch's shape.
        """
        if type(chunk) is np.ndarray and (chunk.shape, chunk.dtype) == self._usual:
            samples = chunk
        else:
            samples = self._checked(chunk)
        return self._transform(self._chunker.push(samples))  # type: ignore[return-value]

    def _checked(self, chunk: object) -> Array:
        """The chunk as an array, checked against the signal so far."""
        samples, held = as_array(chunk, self._settings.operator, "chunk"), self._chunker.held
        check_fits(f"{self._settings.operator}: a copy of this chunk needs", samples.nbytes)
        if held is None or not held.shape[-1]:
            if isinstance(chunk, list | tuple) and not samples.size:  # An empty list has no dtype.
                samples = samples.astype(self._dtype)
            self._begin(chunk, samples)
            return samples
        held = held if self._chunker.last is None else self._chunker.last  # in the chunks' dtype
        if samples.ndim and not samples.shape[-1]:
            return held[..., :0]
        is_alike = samples.dtype == held.dtype or samples.dtype.name == held.dtype.name
        if samples.ndim and is_alike and samples.shape[:-1] == held.shape[:-1]:
            self._usual = samples.shape, held.dtype
            return samples.astype(held.dtype, copy=False)  # it may have the other byte order
        raise InvalidValueError(
            f"{self._settings.operator}: this chunk is {samples.dtype} of shape {samples.shape}, "
            f"but the signal is {held.dtype} with a batch of {held.shape[:-1]}. "
            "Call flush() to start another."
        )

    def flush(self) -> Any:
        """End the signal, and return its last frames. The next push starts another signal."""
        if self._chunker.held is None:
            self.push(np.empty(0, self._dtype))
        try:
            return self._transform(self._chunker.finish())
        finally:
            self._start_again()

    def _run(self, stretch: Array) -> Array:
        """Run the operator on a stretch of whole frames. Any dither goes on from the last one."""
        values = self._values
        if index := self._seed_index:
            s = self._settings
            assert s.preparation
            seed = seed_after(s.preparation.seed, self._frames)
            values = *values[:index], seed, *values[index + 1 :]
            self._frames += (stretch.shape[-1] - s.width) // s.hop + 1
        return dispatcher_of(self._operator).run((stretch, *self._inputs), values)  # type: ignore[return-value]

    def _transform(self, stretch: Array) -> object:
        """The frames of a stretch, which may be empty, in the kind of array that was pushed."""
        if not stretch.shape[-1]:
            assert self._nothing
            return like(self._first, self._nothing.empty())
        return self._run(stretch) if self._first is None else like(self._first, self._run(stretch))
