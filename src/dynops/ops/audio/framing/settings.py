"""How a call cuts its signal into frames, and the rules that join its arguments."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array, DType, compute_dtype
from dynops.core.errors import InvalidValueError, show_count
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides, is_symbolic
from dynops.ops.audio.framing.preparation import Preparation

PAD_MODES = ("reflect", "constant", "replicate", "circular")
SYMMETRIC = "symmetric"  # Kaldi's padding, which repeats the edge sample and mirrors again at need
# HiFi-GAN's padding with center=True: the signal is reflected, and then so is the result.
REFLECT_TWICE = "reflect twice"
NUMPY_PAD_MODES = {"replicate": "edge", "circular": "wrap"}
SILENCE = "silence"
MOST_CHANNELS, LEAST_SAMPLES = 8, 64  # of a shape that looks like (time, channels)
MOST_CHANNELS_OF_NO_FRAMES = 64  # where the result would be empty, a refusal costs nothing


@dataclass(frozen=True)
class StftSettings:
    """The framing and transform of one call, with every default resolved."""

    operator: str
    signal: Spec
    window: Spec | str
    lengths: Spec | None
    n_fft: int
    hop: int
    win_length: int
    pad: int  # samples of padding before the signal. If negative, so many samples are skipped
    pad_mode: str
    covered: int  # the samples that give one frame; each hop more gives another
    shortest: int  # the length of the shortest signal that can be padded and framed
    frames: int
    is_real: bool = True  # whether signal and window both are
    onesided: bool = True
    normalized: bool = False
    return_complex: bool = True
    # Kaldi's steps before the window. A frame is then as long as the window, and zeros follow it.
    preparation: Preparation | None = None
    preemphasis: float = 0  # each sample loses this share of the one before it, before any padding
    has_unit_window: bool = False  # whether the window is divided by the root of its energy
    is_silenced: bool = False  # whether each clip goes on as zeros, up to the signal's length
    # Set for `Clips`: the frames of all clips, which lie one after another in the result. `signal`
    # is then the longest clip, and `lengths` has each clip's length and its offset from that one.
    ragged_frames: int | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        return self.signal.shape[:-1]

    @property
    def length(self) -> int:
        return self.signal.shape[-1]

    @property
    def real(self) -> DType:
        """The real dtype in which the call is computed."""
        return compute_dtype(self.signal.dtype)

    @property
    def bins(self) -> int:
        return self.n_fft // 2 + 1 if self.onesided else self.n_fft

    @property
    def window_start(self) -> int:
        """The sample of a frame at which its window starts. A short window is centred."""
        return 0 if self.preparation else (self.n_fft - self.win_length) // 2

    @property
    def width(self) -> int:
        """The samples that a frame takes from the signal."""
        return self.win_length if self.preparation else self.n_fft

    @property
    def span(self) -> int:
        """The samples of the padded signal that the frames cover."""
        return self.width + self.hop * (self.frames - 1)

    @property
    def pad_after(self) -> int:
        """The samples of padding that a frame can need after the signal."""
        return self.width - self.pad - self.covered

    @property
    def inner_pad(self) -> int:
        """The samples at each end that the first reflection of `REFLECT_TWICE` adds."""
        return self.pad - self.n_fft // 2

    @property
    def clips(self) -> int:
        """The number of signals in the call."""
        return self.lengths.shape[0] if self.is_ragged and self.lengths else math.prod(self.batch)

    @property
    def is_ragged(self) -> bool:
        """Whether the call is on `Clips`."""
        return self.ragged_frames is not None

    @property
    def result_frames(self) -> int:
        """The length of the result's axis of frames."""
        return self.frames if self.ragged_frames is None else self.ragged_frames

    def frame_major(self, rows: int, dtype: DType) -> Spec:
        """A result of shape (..., rows, frames), stored with each frame's rows adjacent."""
        *batch, frame, row = c_strides((*self.batch, self.result_frames, rows), dtype.itemsize)
        return Spec((*self.batch, rows, self.result_frames), dtype, (*batch, row, frame))

    def emphasised(self, samples: Array) -> Array:
        """Apply any pre-emphasis, with the roundings of the CPU's kernel."""
        if not self.preemphasis:
            return samples
        x = samples.astype(compute_dtype(samples.dtype))
        x[..., 1:] -= x.dtype.type(self.preemphasis) * x[..., :-1]
        return x

    def padded(self, samples: Array, before: int, after: int) -> Array:
        """Pad samples in this call's mode. Each end gets all of its padding, or none."""
        mode, widths = NUMPY_PAD_MODES.get(self.pad_mode, self.pad_mode), [(before, after)]
        if mode == REFLECT_TWICE:
            inner = min(before, self.inner_pad), min(after, self.inner_pad)
            mode, widths = "reflect", [inner, (before - inner[0], after - inner[1])]
        for ends in filter(any, widths):
            samples = np.pad(samples, [*[(0, 0)] * (samples.ndim - 1), ends], mode)  # type: ignore[call-overload]
        return samples

    def count_frames(self, lengths: Array) -> Array:
        """How many frames clips of those lengths have."""
        return np.asarray(np.maximum((lengths - self.covered) // self.hop + 1, 0) * (lengths > 0))


def is_complex(operand: Spec | str | None) -> bool:
    """Whether an operand is an array of complex numbers. A named window is real."""
    return isinstance(operand, Spec) and operand.dtype.kind == "c"


def _padding(call: Call, win_length: int) -> tuple[int, str, int]:
    """A call's `pad`, `pad_mode` and `covered`, as `StftSettings` holds them."""
    given, n_fft = call.attributes, call.attributes["n_fft"]
    padding, is_aligned = given.get("padding"), given.get("align_to_window")
    if padding is not None and is_aligned:
        raise InvalidValueError(
            f"{call.operator}: align_to_window=True starts the first window at sample 0, so it "
            f"cannot go with padding={padding}. Leave one of them out, or pad x yourself."
        )
    if padding is None and given["center"] and is_aligned is not None:
        raise InvalidValueError(
            f"{call.operator}: align_to_window={is_aligned} can only be set with center=False. "
            "Leave it out, or pass center=False."
        )
    if is_aligned:  # This padding meets only the zeros around the window.
        return (n_fft - win_length) // 2, "constant", win_length
    pad = n_fft // 2 * given["center"] if padding is None else padding
    return pad, given["pad_mode"], n_fft - 2 * pad


def _shortest_to_pad(pad: int, pad_mode: str, n_fft: int) -> int:
    """The length of the shortest signal that can be padded. As in PyTorch, it wraps only once."""
    if pad_mode == REFLECT_TWICE:
        inner = pad - n_fft // 2
        return max(inner, n_fft // 2 - inner) + 1
    return {"reflect": pad + 1, "circular": pad, "replicate": 1}.get(pad_mode, 0)


def resolve(call: Call) -> StftSettings:
    """Resolve and check the framing of a call that takes arguments of `stft`."""
    operator, given, signal = call.operator, call.attributes, call.inputs["x"]
    n_fft, length = given["n_fft"], signal.shape[-1]
    window, win_length, hop = resolve_window(call)
    pad, pad_mode, covered = _padding(call, win_length)
    shortest = max(covered, _shortest_to_pad(pad, pad_mode, n_fft) if pad else 0)
    is_empty_batch = 0 in signal.shape[:-1]  # it has no signal that could be too short
    if length < shortest and not is_empty_batch:
        _refuse_length(operator, signal, n_fft, covered, shortest, pad_mode)

    is_real = not (is_complex(signal) or is_complex(window))
    if (onesided := given.get("onesided")) and not is_real:
        raise InvalidValueError(
            f"{operator}: onesided=True needs a real signal and window: a complex one has no "
            "symmetric half to drop. Leave onesided out."
        )
    s = StftSettings(
        operator=operator,
        signal=signal,
        lengths=lengths_of(call),
        is_silenced=given.get("pad_value") == SILENCE and "lengths" in call.inputs,
        ragged_frames=given.get("ragged_frames"),
        covered=covered,
        shortest=shortest,
        window=window,
        n_fft=n_fft,
        # Any hop past the padded signal gives one frame, so a huge one is cut to fit an integer.
        hop=hop if is_symbolic(length) else min(hop, length + 2 * pad + 1),
        win_length=win_length,
        pad=pad,
        pad_mode=pad_mode,
        frames=0 if is_empty_batch and length < covered else 1 + (length - covered) // hop,
        is_real=is_real,
        onesided=is_real if onesided is None else onesided,
        normalized=given["normalized"],
        return_complex=given.get("return_complex", True),
        preemphasis=given.get("preemphasis", 0),
    )
    check_time_is_last(s, "x", signal.shape)
    return s


def lengths_of(call: Call) -> Spec | None:
    """The call's `lengths`, if any, checked to have one entry for each signal."""
    lengths, signal = call.inputs.get("lengths"), call.inputs["x"]
    if lengths and lengths.shape != signal.shape[:-1] and "ragged_frames" not in call.attributes:
        raise InvalidValueError(
            f"{call.operator}: lengths has shape {lengths.shape}, but needs one entry for each "
            f"signal: x has shape {signal.shape}, time last."
        )
    return lengths


def unpadded_attributes(s: StftSettings) -> dict[str, object]:
    """The attributes that make an operator take its signal as already emphasised and padded."""
    if s.preparation:
        return {"snip_edges": True}
    return {"center": False, "align_to_window": None, "padding": 0, "preemphasis": 0.0}


class LengthRule(NamedTuple):
    """The range in which each of `lengths` must lie, unless it is 0, which stands for no clip."""

    operator: str
    least: int
    most: int
    way_out: str


def length_rule(s: StftSettings) -> LengthRule:
    """The rule for a call's `lengths`: each clip must be long enough to be padded and framed."""
    least = 0 if s.is_silenced else s.shortest
    way_out = "With center=True and pad_mode='constant', a clip may be any shorter." * (least > 1)
    return LengthRule(s.operator, least, s.length, way_out)


def check_lengths(rule: LengthRule, given: Array) -> None:
    """Refuse the first length that is not a whole number within the rule."""
    with np.errstate(invalid="ignore"):
        whole = given.astype(np.int64)
    is_wrong = (whole != given) | (whole > rule.most) | ((whole < rule.least) & (whole != 0))
    if is_wrong.any():
        index = np.unravel_index(is_wrong.argmax(), given.shape)
        raise InvalidValueError(
            f"{rule.operator}: lengths[{', '.join(map(str, index))}] is {given[index]:g}, but must "
            f"be a whole number from {rule.least} to {rule.most}, or 0 for no clip. "
            f"{rule.way_out}".rstrip()
        )


def swapped_axes(shape: tuple[int, ...]) -> str:
    """The code that swaps the last two axes of an array, for an error message."""
    return ".T" if len(shape) == 2 else ".swapaxes(-1, -2)"


def check_time_is_last(
    s: StftSettings, name: str, shape: tuple[int, ...], *, is_chunk: bool = False
) -> None:
    """Refuse signals that are shorter than a frame, and look like (time, channels).

    An entry of `lengths` for each signal settles which axis is which.
    """
    if len(shape) < 2 or s.lengths or any(map(is_symbolic, shape)):
        return
    if not 0 < (samples := shape[-1]) < s.width or (channels := shape[-2]) < LEAST_SAMPLES:
        return
    is_empty = not is_chunk and samples < s.covered <= channels and 0 not in shape
    if samples <= (MOST_CHANNELS_OF_NO_FRAMES if is_empty else MOST_CHANNELS):
        x = "chunk" if is_chunk else "x"
        otherwise = "first push chunk[..., :0]" if is_chunk else "pass x[..., None, :]"
        raise InvalidValueError(
            f"{s.operator}: time is the last axis, so {name} of shape {shape} would be {channels} "
            f"channels of {show_count(samples, 'sample')}, and a frame has {s.width}. If channels "
            f"are last, pass {x}{swapped_axes(shape)}. If they are not, {otherwise}."
        )


def resolve_window(call: Call) -> tuple[Spec | str, int, int]:
    """A call's window, `win_length` and hop, with their defaults. The window must fit."""
    operator, given, n_fft = call.operator, call.attributes, call.attributes["n_fft"]
    window = call.inputs.get("window") or given.get("window", "boxcar")
    win_length = given["win_length"] or n_fft
    if win_length > n_fft:
        raise InvalidValueError(
            f"{operator}: win_length={win_length} must be at most n_fft={n_fft}. "
            "Use a longer n_fft, or a shorter window."
        )
    if isinstance(window, Spec) and window.size != win_length:
        origin = "" if given["win_length"] else " (n_fft, by default)"
        way_out = f"Pass win_length={window.size}."
        if not 0 < window.size <= n_fft:
            way_out = f"A window has from 1 to n_fft={n_fft} samples."
        raise InvalidValueError(
            f"{operator}: window has {window.size} samples, but win_length is "
            f"{win_length}{origin}. {way_out}"
        )
    return window, win_length, given["hop_length"] or max(1, n_fft // 4)


def _refuse_length(
    operator: str, signal: Spec, n_fft: int, covered: int, shortest: int, pad_mode: str
) -> None:
    """Raise the error for a signal that is too short to pad or to frame."""
    where = f"(x has shape {signal.shape}, time last)"
    if shortest > covered:
        fault = f"n_fft={n_fft} is too long to pad the signal by {pad_mode!r} {where}"
        way_out = "Pad it with zeros, or use a shorter n_fft or pad_mode='constant'."
    else:
        fault = f"n_fft={n_fft} is longer than the signal {where}"
        way_out = "Use a shorter n_fft, or center=True with pad_mode='constant'."
        if signal.shape[-1] == 0:
            way_out = "Pass a signal that is not empty."
    if signal.ndim > 1 and signal.shape[-2] >= shortest:
        way_out = f"If channels are last, pass x{swapped_axes(signal.shape)}."
    raise InvalidValueError(
        f"{operator}: {fault}: its length must be at least {shortest}. {way_out}"
    )
