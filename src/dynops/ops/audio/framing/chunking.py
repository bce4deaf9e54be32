"""Framing a signal that is not all at hand: checking the call, and cutting chunks into frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.ops.audio.framing.settings import SYMMETRIC, StftSettings
from dynops.runtime.cpu.arrays import as_array

MAX_SLACK = 1 << 14  # the most used-up samples that a view of the rest may keep alive
ENDLESS = Spec(1 << 60, np.float32)  # stands for a signal of unknown length


def check_call(
    operator: OpDef, name: str, first: Spec, keywords: Mapping[str, object]
) -> tuple[Call, Sequence[Array | str | None]]:
    """Check an operator's arguments, with only a spec for its first input.

    Errors bear `name`. Returns the call, and copies of the other inputs.
    """
    prototype, inputs = replace(operator.prototype, name=name), list[Array | str | None]()
    prototype.refuse_ambiguous_nones(keywords)
    arguments = prototype.bind((first,), keywords)
    for operand in prototype.inputs[1:]:
        value = arguments[operand.name] = prototype.spelled(
            operand, arguments[operand.name], arguments
        )
        if operand.needs_no_array(value):
            inputs.append(value)
        else:
            inputs.append(array := as_array(value, name, operand.name).copy())
            arguments[operand.name] = spec_of(array)
    return replace(prototype.check(arguments), operator=operator.name), inputs


class Chunker:
    """Emphasises and pads a signal in chunks, and regroups it into stretches of whole frames.

    Transformed with no padding, the stretches give the frames of the whole signal.
    """

    def __init__(self, s: StftSettings) -> None:
        if s.pad and s.pad_mode == "circular":
            raise InvalidValueError(
                f"{s.operator}: pad_mode='circular' needs the signal's end for its first frame. "
                "Use 'reflect', 'constant' or 'replicate'."
            )
        self._settings, self._width, self._hop = s, s.width, s.hop
        self._before, self._after = max(s.pad, 0), max(s.pad_after, 0)
        self._kept = max(self._before, self._after) + 1  # the end's padding needs so many samples
        self._lead = max(s.shortest, self._kept - 1 if s.pad_mode == SYMMETRIC else 0, 1)
        self._reach = s.width - min(s.pad_after, 0)  # a frame counts once so many samples are in
        self.held: Array | None = None
        self.last: Array | None = None  # with a pre-emphasis, the last sample as it was pushed
        self._has_begun = False  # whether the start has its padding
        self._next = max(-s.pad, 0)  # where in what is held the next frame starts; maybe beyond it

    def push(self, chunk: Array) -> Array:
        """Take a chunk, and return the samples of the frames that it completes, if any."""
        own = chunk
        if self._settings.preemphasis:
            earlier = chunk[..., :0] if self.last is None else self.last
            chunk = np.concatenate((earlier, chunk), -1)
            own = self._settings.emphasised(chunk)[..., earlier.shape[-1] :]
            self.last = chunk[..., -1:].copy()
        return self._cut(np.concatenate((own,) if self.held is None else (self.held, own), -1))

    def _cut(self, held: Array) -> Array:
        """Return the samples of the whole frames in `held`, and keep what later ones need."""
        if not self._has_begun and held.shape[-1] >= self._lead:
            held, self._has_begun = self._settings.padded(held, self._before, 0), True
        length, start = held.shape[-1], self._next
        frames = (length - start - self._reach) // self._hop + 1
        if frames <= 0 or not self._has_begun:
            stretch = held[..., :0]
        else:
            stretch = held[..., start : start + (frames - 1) * self._hop + self._width]
            self._next += frames * self._hop
        done = self._next if self._next + self._kept <= length else max(0, length - self._kept)
        self.held = held[..., done:] if done < MAX_SLACK else held[..., done:].copy()
        self._next -= done
        return stretch

    def finish(self) -> Array:
        """Pad the end, and return the samples of the last frames. A push must have come first."""
        s, held = self._settings, self.held
        assert held is not None
        if not self._has_begun:
            if not (length := held.shape[-1]):
                return held
            if length < s.shortest:
                raise InvalidValueError(
                    f"{s.operator}: the signal ended after {length} samples, but n_fft={s.n_fft} "
                    f"needs at least {s.shortest}. "
                    "With center=True and pad_mode='constant', any length will do."
                )
        held = s.padded(held, 0 if self._has_begun else self._before, self._after)
        self._has_begun = True
        return self._cut(held)
