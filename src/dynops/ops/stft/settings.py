"""An STFT call with its defaults resolved, and the rules that join its arguments."""

from dataclasses import dataclass

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError, warn
from dynops.core.prototype import Call
from dynops.core.spec import Spec, is_symbolic

PAD_MODES = ("reflect", "constant", "replicate", "circular")


NUMPY_PAD_MODES = {"replicate": "edge", "circular": "wrap"}
MOST_CHANNELS, LEAST_SAMPLES = 8, 64  # of a shape that looks like (time, channels)


@dataclass(frozen=True)
class StftSettings:
    operator: str
    signal: Spec
    window: Spec | str
    lengths: Spec | None
    n_fft: int
    hop: int
    win_length: int
    pad: int  # samples before the signal, in the first frame
    pad_mode: str
    covered: int  # the samples that give one frame; each hop more gives another
    shortest: int  # of the signals that can be padded and framed
    frames: int
    is_real: bool  # whether signal and window both are
    onesided: bool
    normalized: bool
    return_complex: bool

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
        return (self.n_fft - self.win_length) // 2


def resolve(call: Call, operator: str = "stft") -> StftSettings:
    given, signal = call.attributes, call.inputs["x"]
    n_fft, length = given["n_fft"], signal.shape[-1]
    hop, win_length = given["hop_length"] or max(1, n_fft // 4), given["win_length"] or n_fft
    window = call.inputs.get("window") or given.get("window", "boxcar")
    check_window(operator, window, n_fft, win_length, defaulted=given["win_length"] is None)

    pad_mode = given["pad_mode"]
    if given["center"]:
        if given["align_to_window"] is not None:
            raise InvalidValueError(
                f"{operator}: align_to_window can only be set with center=False."
            )
        pad = n_fft // 2
        covered = n_fft - 2 * pad  # the samples of the signal itself that one frame needs
    elif given["align_to_window"]:
        pad, covered = (n_fft - win_length) // 2, win_length
        pad_mode = "constant"  # this padding meets only the zeros around the window
    else:
        pad, covered = 0, n_fft
    # Padding may not wrap round more than once, as in PyTorch.
    for_padding = {"reflect": pad + 1, "circular": pad, "replicate": 1}.get(pad_mode, 0)
    shortest = max(covered, for_padding if pad else 0)
    if length < shortest and 0 not in signal.shape[:-1]:  # an empty batch has no short signal
        _refuse_length(operator, signal, n_fft, covered, shortest, pad_mode)
    if (lengths := call.inputs.get("lengths")) and lengths.shape != signal.shape[:-1]:
        raise InvalidValueError(
            f"{operator}: lengths has shape {lengths.shape}, but needs one entry for each signal: "
            f"x has shape {signal.shape}, time last."
        )

    if not any(map(is_symbolic, signal.shape)) and length < n_fft:
        warn_if_channels_last(operator, "x", signal.shape)

    is_real = not any(
        isinstance(spec, Spec) and spec.dtype.kind == "c" for spec in (signal, window)
    )
    if given["onesided"] and not is_real:
        raise InvalidValueError(
            f"{operator}: onesided=True needs a real signal and window: a complex one has no "
            "symmetric half to drop. Leave onesided out."
        )
    return StftSettings(
        operator=operator,
        signal=signal,
        lengths=lengths,
        covered=covered,
        shortest=shortest,
        window=window,
        n_fft=n_fft,
        hop=hop if is_symbolic(length) else min(hop, length + 1),  # a longer one changes nothing
        win_length=win_length,
        pad=pad,
        pad_mode=pad_mode,
        frames=1 + (length - covered) // hop
        if 0 not in signal.shape[:-1] or length >= covered
        else 0,
        is_real=is_real,
        onesided=is_real if given["onesided"] is None else given["onesided"],
        normalized=given["normalized"],
        return_complex=given["return_complex"],
    )


def check_lengths(s: StftSettings, given: Array) -> None:
    with np.errstate(invalid="ignore"):
        whole = given.astype(np.int64)
    is_wrong = (whole != given) | (whole > s.length) | ((whole < s.shortest) & (whole != 0))
    if is_wrong.any():
        index = np.unravel_index(is_wrong.argmax(), s.batch)
        raise InvalidValueError(
            f"{s.operator}: lengths[{', '.join(map(str, index))}] is {given[index]:g}, but must be "
            f"a whole number from {s.shortest} to {s.length}, or 0 for no clip. With "
            "center=True and pad_mode='constant', a clip may be any shorter."
        )


def warn_if_channels_last(operator: str, name: str, shape: tuple[int, ...]) -> None:
    if len(shape) > 1 and 0 < shape[-1] <= MOST_CHANNELS and shape[-2] >= LEAST_SAMPLES:
        shape = tuple(map(int, shape))  # so that a replay for other lengths does not pass for this
        warn(
            f"{operator}: time is the last axis, so {name} of shape {shape} is taken as "
            f"{shape[-2]} channels of {shape[-1]} sample{'s' * (shape[-1] > 1)}. "
            "If channels are last, swap the last two axes."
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
        way_out = "Use a shorter n_fft or pad_mode='constant'."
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
