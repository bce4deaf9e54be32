"""An STFT call with its defaults resolved, and the rules that join its arguments."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError, show_count
from dynops.core.prototype import Call
from dynops.core.spec import Spec, is_symbolic
from dynops.ops.audio.framing.preparation import Preparation

PAD_MODES = ("reflect", "constant", "replicate", "circular")
SYMMETRIC = "symmetric"  # Kaldi's: it mirrors the edge sample too, as often as it takes
# HiFi-GAN's with center=True: it reflects the signal, and centring reflects the result again.
REFLECT_TWICE = "reflect twice"
NUMPY_PAD_MODES = {"replicate": "edge", "circular": "wrap"}
SILENCE = "silence"
MOST_CHANNELS, LEAST_SAMPLES = 8, 64  # of a shape that looks like (time, channels)
MOST_CHANNELS_OF_NO_FRAMES = 64  # where the result would be empty, a refusal costs nothing


@dataclass(frozen=True)
class StftSettings:
    operator: str
    signal: Spec
    window: Spec | str
    lengths: Spec | None
    n_fft: int
    hop: int
    win_length: int
    pad: int  # samples before the signal, in the first frame. If negative, so many are skipped
    pad_mode: str
    covered: int  # the samples that give one frame; each hop more gives another
    shortest: int  # of the signals that can be padded and framed
    frames: int
    is_real: bool  # whether signal and window both are
    onesided: bool
    normalized: bool
    return_complex: bool
    preparation: Preparation | None = (
        None  # a frame is then as long as the window, and zeros follow
    )
    has_unit_window: bool = False  # whether the window is divided by the root of its energy
    is_silenced: bool = False  # whether zeros follow each of the `lengths`, up to the signal's
    # For `Clips`: the frames of all, which lie one after the other in the result. The signal is the
    # longest clip, and `lengths` has a row for each: its length, and its offset from that one.
    ragged_frames: int | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        return self.signal.shape[:-1]

    @property
    def length(self) -> int:
        return self.signal.shape[-1]

    @property
    def bins(self) -> int:
        return self.n_fft // 2 + 1 if self.onesided else self.n_fft

    @property
    def window_start(self) -> int:
        """A short window sits in the middle of the frame."""
        return 0 if self.preparation else (self.n_fft - self.win_length) // 2

    @property
    def width(self) -> int:
        """The samples that a frame takes from the signal."""
        return self.win_length if self.preparation else self.n_fft

    @property
    def pad_after(self) -> int:
        return self.width - self.pad - self.covered

    @property
    def inner_pad(self) -> int:
        """The samples at each end that the first reflection of `REFLECT_TWICE` adds."""
        return self.pad - self.n_fft // 2

    @property
    def clips(self) -> int:
        return self.lengths.shape[0] if self.is_ragged and self.lengths else math.prod(self.batch)

    @property
    def is_ragged(self) -> bool:
        return self.ragged_frames is not None

    @property
    def result_frames(self) -> int:
        """The length of the result's axis of frames."""
        return self.frames if self.ragged_frames is None else self.ragged_frames

    def padded(self, samples: Array, before: int, after: int) -> Array:
        """The samples with this padding. Each end gets all of its padding, or none."""
        mode, widths = NUMPY_PAD_MODES.get(self.pad_mode, self.pad_mode), [(before, after)]
        if mode == REFLECT_TWICE:
            inner = min(before, self.inner_pad), min(after, self.inner_pad)
            mode, widths = "reflect", [inner, (before - inner[0], after - inner[1])]
        for ends in filter(any, widths):
            samples = np.pad(samples, [*[(0, 0)] * (samples.ndim - 1), ends], mode)  # type: ignore[call-overload]
        return samples

    def frames_of(self, lengths: Array) -> Array:
        """How many frames clips of those lengths have."""
        return np.asarray(np.maximum((lengths - self.covered) // self.hop + 1, 0) * (lengths > 0))


def resolve(call: Call) -> StftSettings:
    operator, given, signal = call.operator, call.attributes, call.inputs["x"]
    n_fft, length = given["n_fft"], signal.shape[-1]
    hop, win_length = given["hop_length"] or max(1, n_fft // 4), given["win_length"] or n_fft
    window = call.inputs.get("window") or given.get("window", "boxcar")
    check_window(operator, window, n_fft, win_length, defaulted=given["win_length"] is None)

    pad_mode = given["pad_mode"]
    if (padding := given.get("padding")) is not None:
        pad, covered = padding, n_fft - 2 * padding
    elif given["center"]:
        if given.get("align_to_window") is not None:
            raise InvalidValueError(
                f"{operator}: align_to_window can only be set with center=False."
            )
        pad = n_fft // 2
        covered = n_fft - 2 * pad  # the samples of the signal itself that one frame needs
    elif given.get("align_to_window"):
        pad, covered = (n_fft - win_length) // 2, win_length
        pad_mode = "constant"  # this padding meets only the zeros around the window
    else:
        pad, covered = 0, n_fft
    # Padding may not wrap round more than once, as in PyTorch.
    for_padding = {"reflect": pad + 1, "circular": pad, "replicate": 1}.get(pad_mode, 0)
    if pad_mode == REFLECT_TWICE:
        for_padding = max(inner := pad - n_fft // 2, n_fft // 2 - inner) + 1
    shortest = max(covered, for_padding if pad else 0, 0)
    if length < shortest and 0 not in signal.shape[:-1]:  # an empty batch has no short signal
        _refuse_length(operator, signal, n_fft, covered, shortest, pad_mode)

    is_real = not any(
        isinstance(spec, Spec) and spec.dtype.kind == "c" for spec in (signal, window)
    )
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
        hop=hop if is_symbolic(length) else min(hop, length + 2 * pad + 1),  # no longer one differs
        win_length=win_length,
        pad=pad,
        pad_mode=pad_mode,
        frames=1 + (length - covered) // hop
        if 0 not in signal.shape[:-1] or length >= covered
        else 0,
        is_real=is_real,
        onesided=is_real if onesided is None else onesided,
        normalized=given["normalized"],
        return_complex=given.get("return_complex", True),
    )
    check_time_is_last(s, "x", signal.shape)
    return s


def lengths_of(call: Call) -> Spec | None:
    lengths, signal = call.inputs.get("lengths"), call.inputs["x"]
    if lengths and lengths.shape != signal.shape[:-1] and "ragged_frames" not in call.attributes:
        raise InvalidValueError(
            f"{call.operator}: lengths has shape {lengths.shape}, but needs one entry for each "
            f"signal: x has shape {signal.shape}, time last."
        )
    return lengths


def unpadded_attributes(s: StftSettings) -> dict[str, object]:
    """Those with which an operator, if it has them, takes a signal as already padded."""
    if s.preparation:
        return {"snip_edges": True}
    return {"center": False, "align_to_window": None, "padding": 0}


class LengthRule(NamedTuple):
    """Besides 0, which stands for no clip."""

    operator: str
    least: int
    most: int
    way_out: str


def length_rule(s: StftSettings) -> LengthRule:
    least = 0 if s.is_silenced else s.shortest
    way_out = "With center=True and pad_mode='constant', a clip may be any shorter." * (least > 1)
    return LengthRule(s.operator, least, s.length, way_out)


def check_lengths(rule: LengthRule, given: Array) -> None:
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
        swapped = ".T" if len(shape) == 2 else ".swapaxes(-1, -2)"
        x, meant = ("chunk", "first push chunk[..., :0]") if is_chunk else ("x", "")
        raise InvalidValueError(
            f"{s.operator}: time is the last axis, so {name} of shape {shape} would be {channels} "
            f"channels of {show_count(samples, 'sample')}, and a frame has {s.width}. If channels "
            f"are last, pass {x}{swapped}. If they are not, {meant or 'pass x[..., None, :]'}."
        )


def check_window(
    operator: str, window: Spec | str, n_fft: int, win_length: int, defaulted: bool
) -> None:
    if win_length > n_fft:
        raise InvalidValueError(
            f"{operator}: win_length={win_length} must be at most n_fft={n_fft}."
        )
    if isinstance(window, Spec) and window.size != win_length:
        origin = " (n_fft, by default)" if defaulted else ""
        way_out = f"Pass win_length={window.size}."
        if not 0 < window.size <= n_fft:
            way_out = f"A window has from 1 to n_fft={n_fft} samples."
        raise InvalidValueError(
            f"{operator}: window has {window.size} samples, but win_length is "
            f"{win_length}{origin}. {way_out}"
        )


def _refuse_length(
    operator: str, signal: Spec, n_fft: int, covered: int, shortest: int, pad_mode: str
) -> None:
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
        way_out = (
            f"If channels are last, pass {'x.T' if signal.ndim == 2 else 'x.swapaxes(-1, -2)'}."
        )
    raise InvalidValueError(
        f"{operator}: {fault}: its length must be at least {shortest}. {way_out}"
    )
