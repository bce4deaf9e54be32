"""`Clips`: signals of any lengths in one call, with no padding."""

import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynops.bindings.functions import call
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Attribute
from dynops.core.spec import Spec, check_fits
from dynops.core.target import CHECKS_BOUNDS
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing import settings as stft
from dynops.ops.audio.framing.chunking import ENDLESS
from dynops.runtime.arrays import (
    Ragged,
    Tensor,
    check_dense,
    check_joinable,
    is_lazy,
    is_tensor,
    is_traced,
)
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.arrays import as_array, like
from dynops.runtime.devices import is_on_gpu
from dynops.runtime.dynamo import never_compiled


class Clips(Ragged):
    """A list of signals, each of shape (..., time), with one dtype and any lengths.

    As the `x` of `stft`, `spectrogram`, `log_mel`, `fbank` or `mfcc`, it gives a list of results,
    and `resample` gives `Clips`. Each has the bits that its clip would get alone.
    """

    def _call(
        self, operator: OpDef, inputs: Sequence[object], attributes: Sequence[object], out: object
    ) -> object:
        name, names = operator.name, [each.name for each in operator.prototype.inputs]
        if name not in self._operators or operator.definition:
            raise InvalidTypeError(
                f"{name} takes no Clips. These do: {', '.join(self._operators)}."
            )
        if out is not None:
            raise InvalidValueError(f"{name}: out= cannot be used with Clips.")
        if name == "resample":
            return type(self)(call(operator, (x,), (*attributes,), None) for x in self)
        given = dict(zip(names, inputs, strict=True))
        pad_value = operator.prototype.named(attributes).get("pad_value")
        for other, value in {"lengths": given["lengths"], "pad_value": pad_value}.items():
            if value is not None:
                raise InvalidValueError(
                    f"{name}: {other} is for a padded batch, and not for Clips."
                )
        if not self:
            return []
        if any(map(is_lazy, self)):
            return [call(operator, (clip, *inputs[1:]), (*attributes,), None) for clip in self]
        job = _ClipsCall(operator, given, (*attributes,))
        tensors = [each for each in (*self, *inputs[1:]) if is_tensor(each)]
        return job.padded(self) if any(map(_needs_pytorch, tensors)) else job.in_place(self)


def _needs_pytorch(tensor: Tensor) -> bool:
    """Whether PyTorch follows the tensor or it is on a GPU, so that the clips must be padded."""
    return is_traced(tensor) or is_on_gpu(tensor)


def _batches(lengths: list[int], channels: list[int]) -> list[list[int]]:
    """Group the clips' numbers, longest first, into few batches that padding at most doubles."""
    batches, width, spare = list[list[int]](), 0, 0
    for n in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        # Each sample pays for one of padding. `spare` is what the batch has not spent.
        spare += channels[n] * (2 * lengths[n] - width)
        if spare < 0 or not batches:
            width, spare = lengths[n], channels[n] * lengths[n]
            batches.append([])
        batches[-1].append(n)
    return batches


@functools.cache
def _ragged(operator: OpDef) -> OpDef:
    """The operator with one more attribute, `ragged_frames`, which marks a call on `Clips`."""
    prototype, total = operator.prototype, Attribute("ragged_frames", int, is_length=True)
    return replace(
        operator, prototype=replace(prototype, attributes=(*prototype.attributes, total))
    )


class _Counts(NamedTuple):
    """The sizes of a call's clips and of their results."""

    lengths: Array  # of each clip
    frames: Array
    is_by_frame: bool
    shortest: int  # of the signals that the operator takes


class _ClipsCall:
    """One call of an operator on `Clips`."""

    def __init__(
        self, operator: OpDef, inputs: dict[str, object], attributes: tuple[object, ...]
    ) -> None:
        self._operator, self._inputs, self._attributes = operator, inputs, attributes

    def _count_frames(self, clips: Sequence[Array | Tensor]) -> _Counts:
        """Check the call, and count each clip's samples and frames."""
        name, prototype, dtype = self._operator.name, self._operator.prototype, clips[0].dtype
        for index, clip in enumerate(clips):
            if clip.dtype != dtype or not clip.ndim:
                raise InvalidTypeError(
                    f"{name}: clip {index} is {clip.dtype} of shape {tuple(clip.shape)}, but each "
                    f"needs a last axis of time, and the dtype of the first, {dtype}."
                )
        lengths = np.array([clip.shape[-1] for clip in clips], np.int64)
        inputs = self._inputs | {"x": Spec(ENDLESS.shape, dtype)}
        for key, x in inputs.items():
            if is_tensor(x):
                check_dense(x, f"{name}: {key}")
            if not isinstance(x, Spec | str | None):
                array = x if is_tensor(x) else as_array(x, name, key)
                inputs[key] = Spec(array.shape, array.dtype)
        arguments = prototype.bind([*inputs.values()], prototype.named(self._attributes))
        f = resolve(prototype.check(arguments))
        s = f.stft
        for index in np.flatnonzero(lengths < s.width).tolist():
            stft.check_time_is_last(s, f"clip {index}", tuple(clips[index].shape))
        if (is_short := (lengths < s.shortest) & (lengths > 0)).any():
            index = int(is_short.argmax())
            raise InvalidValueError(
                f"{name}: clip {index} has {lengths[index]} samples (its shape is "
                f"{tuple(clips[index].shape)}, time last), but needs at least {s.shortest}. "
                f"{stft.length_rule(s).way_out}"
            )
        return _Counts(lengths, s.count_frames(lengths), f.is_by_frame, s.shortest)

    @never_compiled
    def in_place(self, given: Sequence[object]) -> list[object]:
        """Run on the clips where they lie, and cut the one result into a view for each.

        The longest clip is passed as the signal. The kernels find the others by their offsets from
        it.
        """
        name = self._operator.name
        clips = [as_array(clip, name, f"clip {index}") for index, clip in enumerate(given)]
        lengths, frames, is_by_frame, shortest = self._count_frames(clips)
        channels = [math.prod(clip.shape[:-1]) for clip in clips]
        copied = sum(clip.nbytes for clip in clips if not clip.flags.c_contiguous)
        check_fits(f"{name}: copies of the clips that are not contiguous need", copied)
        signals = [*map(np.ascontiguousarray, clips)]
        if any(clip.ndim > 1 for clip in clips):
            signals = [
                row
                for x, n in zip(signals, channels, strict=True)
                for row in x.reshape(n, x.shape[-1])
            ]
        longest = max(signals, key=len, default=())
        if not len(longest):
            longest = np.zeros(shortest + 1, clips[0].dtype)
        if CHECKS_BOUNDS:  # which allows no access outside an operand
            longest = np.concatenate([*signals, longest])
            signals = np.split(longest, np.cumsum([*map(len, signals)], dtype=int))[:-1]

        # The native entry reads many arrays' addresses far faster than NumPy gives them.
        entry.load()
        *addresses, origin, _ = memoryview(entry.locate((*signals, longest, None))).cast("q")
        table = np.stack([lengths.repeat(channels), np.array(addresses, np.int64) - origin], -1)
        ends = (frames * channels).cumsum().tolist()
        inputs = self._inputs | {"x": longest, "lengths": table}
        found = dispatcher_of(_ragged(self._operator)).run(
            (*inputs.values(),), (*self._attributes, ends[-1])
        )
        assert isinstance(found, np.ndarray)
        by_frame, results = found if is_by_frame else found.swapaxes(0, 1), list[object]()
        for own, clip, count, start, end in zip(
            given, clips, frames.tolist(), [0, *ends], ends, strict=False
        ):
            part = by_frame[start:end].reshape(*clip.shape[:-1], count, *by_frame.shape[1:])
            part = part if is_by_frame else part.swapaxes(clip.ndim - 1, clip.ndim)
            results.append(like(own, part))
        return results

    def padded(self, given: Sequence[object]) -> list[object]:
        """Run on the clips as padded batches with `lengths`, as gradients and GPUs need."""
        torch = sys.modules["torch"]
        clips = [x if is_tensor(x) else torch.as_tensor(x) for x in given]
        check_joinable(self._operator.name, {f"clip {n}": clip for n, clip in enumerate(clips)})
        lengths, frames, is_by_frame, shortest = self._count_frames(clips)
        channels = np.array([clip.shape[:-1].numel() for clip in clips], np.int64)
        results = dict[int, object]()
        for batch in _batches(lengths.tolist(), channels.tolist()):
            width, counts = max(int(lengths[batch[0]]), shortest), channels[batch].tolist()
            rows = [
                torch.nn.functional.pad(clips[n], (0, width - lengths[n])).reshape(count, width)
                for n, count in zip(batch, counts, strict=True)
            ]
            own = {"x": torch.cat(rows), "lengths": torch.from_numpy(lengths[batch].repeat(counts))}
            inputs = (*(self._inputs | own).values(),)
            found: Tensor = call(self._operator, inputs, self._attributes, None)
            for n, part in zip(batch, found.split(counts), strict=True):
                cut = part.narrow(1 if is_by_frame else 2, 0, int(frames[n]))
                results[n] = cut.reshape(*clips[n].shape[:-1], *cut.shape[1:])
        return [results[n] for n in range(len(clips))]
