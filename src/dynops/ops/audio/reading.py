"""`read_audio`: the samples of a sound file, through the same decoder as the command line's."""

import io
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from dynops.core.dtypes import Array
from dynops.core.errors import FileError, InvalidTypeError, InvalidValueError
from dynops.core.spec import allocate, check_fits
from dynops.io.recording import END
from dynops.io.sound import mixed_down, open_recording
from dynops.ops.audio.resample.streaming import resampled
from dynops.runtime.dynamo import never_compiled

MAX_RATE = 1 << 20
MAX_SECONDS = 1e9
TRUSTED_SAMPLES = 1 << 24  # the most that are allocated on a header's word alone
GROWTH = 2  # of the room, for a recording that is longer than its header says


@never_compiled
def read_audio(
    source: str | os.PathLike[str] | IO[bytes],
    *,
    sample_rate: int | None = None,
    mono: bool = False,
    offset: float = 0.0,
    duration: float | None = None,
) -> tuple[NDArray[np.float32], int]:
    """Read a sound file, or a video's sound. Returns the samples and their rate in Hz.

    The samples are float32 of shape (channels, time), with full scale as 1.

    Args:
        source: A path, or a binary file object, which stays open. The contents decide the format.
        sample_rate: Convert to this rate, as `resample` does. By default the file's own is kept.
        mono: Average the channels, which gives the shape (time,).
        offset: Start so many seconds in. The samples are exactly those of the whole result.
        duration: Read at most so many seconds. By default, read to the end.
    """
    _check_options(sample_rate, mono, offset, duration)
    path, file = _path_and_file(source)
    with open_recording(path, file) as recording:
        if not recording.rate:
            raise FileError(f"read_audio: {path} is an array, with no rate. Use numpy.load.")
        rate = int(sample_rate or recording.rate)
        recording = mixed_down(recording) if mono else recording
        recording = recording if rate == recording.rate else resampled(recording, rate)
        start = round(float(offset) * rate)
        stop = END if duration is None else start + round(float(duration) * rate)
        expected = max(0, min(stop, recording.claimed) - start)
        blocks = recording.read(start, stop) if stop > start else ()
        samples = _joined(path, blocks, recording.channels or 1, expected)
    if not samples.size and stop > start > recording.claimed:
        raise InvalidValueError(
            f"read_audio: offset={offset} is past the end of {path}, which lasts "
            f"{recording.claimed / rate:.2f} s. The offset is in seconds."
        )
    return samples[0] if mono else samples, rate


def _check_options(sample_rate: object, mono: object, offset: object, duration: object) -> None:
    if not isinstance(mono, bool | np.bool_):
        raise InvalidTypeError(f"read_audio: mono={mono!r} must be True or False.")
    seconds = numbers.Real, 0, MAX_SECONDS, "a number of seconds"
    for name, value, (kind, least, most, words) in (
        ("sample_rate", sample_rate, (numbers.Integral, 1, MAX_RATE, "a whole number of Hz")),
        ("offset", offset, seconds),
        ("duration", duration, seconds),
    ):
        if value is None and name != "offset":
            continue
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not (is_number and least <= value <= most):  # type: ignore[operator]
            raise (InvalidValueError if is_number else InvalidTypeError)(
                f"read_audio: {name}={value!r} must be {words}, from {least} to {most:,.0f}."
            )


def _path_and_file(source: str | os.PathLike[str] | IO[bytes]) -> tuple[Path, IO[bytes] | None]:
    """The path to open, or else the name that messages use and the file object."""
    if isinstance(source, str | os.PathLike):
        return Path(os.fsdecode(source)), None
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise InvalidTypeError(
            f"read_audio: source is a {type(source).__name__}, but must be a path or a binary "
            "file object. Open a file with mode 'rb', and wrap bytes in io.BytesIO."
        )
    name = getattr(source, "name", None)
    return Path(name if name and isinstance(name, str) else f"<{type(source).__name__}>"), source


def _joined(
    path: Path, blocks: Iterable[Array], channels: int, expected: int
) -> NDArray[np.float32]:
    """Join blocks along time, in an array of the expected length where that proves right.

    A damaged header may expect any length, so it is believed only once the first room is full.
    """

    def room(length: int) -> NDArray[np.float32]:
        nbytes = channels * length * np.float32().itemsize
        check_fits(f"read_audio: pass offset= and duration=, since {path} needs", nbytes)
        return allocate(nbytes).view(np.float32).reshape(channels, length)

    samples, filled = room(min(expected, TRUSTED_SAMPLES // channels)), 0
    for block in blocks:
        if (end := filled + block.shape[-1]) > samples.shape[-1]:
            earlier, samples = samples, room(expected if end <= expected else GROWTH * end)
            samples[:, :filled] = earlier[:, :filled]
            del earlier
        samples[:, filled:end], filled = block, end
    return samples if filled == samples.shape[-1] else samples[:, :filled].copy()
