"""Decoding a sound file: with libsndfile where that gets all of the audio, and else with FFmpeg.

libsndfile reads more lossless formats, notices damage, and keeps Opus at its recorded rate. But it
stops where a header says, which loses the rest of a joined or unfinished file, and for MP3 it may
only guess that place. FFmpeg follows the packets, and also reads M4A, WebM and video.
"""

import contextlib
import itertools
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, cast

import numpy as np
import soundfile

from dynops.cli.io.recording import BLOCK_SAMPLES, Recording, as_floats
from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.core.spec import ceil_div

if TYPE_CHECKING:
    import av

# How libsndfile's log notes a header that does not match the file: in WAV or AIFF, and in RF64.
WRONG_SIZE = re.compile(r"(?:data|SSND) *: *(?P<stated>\d+) \(should be (?P<real>\d+)\)")
WRONG_COUNT = re.compile(r"frame count (?P<real>\d+) does not match .* of (?P<stated>\d+)")
UNKNOWN_SIZE = 0x7FFF_0000  # from here: what a program that writes to a pipe puts in the header
UNKNOWN_FRAMES = 2**63 - 1  # libsndfile's
JOINABLE = ("FLAC", "OGG")  # formats in which one stream can follow another
READ_AS = {"DOUBLE": "float64", "PCM_16": "int16"}  # NumPy converts faster than libsndfile
SHORT_FLAC_BYTES = 4 << 20
CODEC_PADDING = 4096  # the most samples by which a stream's packets may outlast its audio
LEAST_LOSS = 0.1  # seconds; a stated length may be rounded
LEAST_WAV_BYTES = 44  # a header that states less is one that libsndfile knows to ignore
TAG_BYTES = 4096  # that may follow the stated end of a WAV or AIFF file without a warning


class _Unseeking(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read, and a seek restarts a decoder without its state."""

    def seekable(self) -> bool:
        return False


def decode(path: Path, file: IO[bytes], stack: contextlib.ExitStack) -> Recording:
    """`file` is unbuffered. Both libraries move its position, so they take turns."""
    size = os.fstat(file.fileno()).st_size
    unread = size - (_stated_size(file) or size)
    try:
        sound = stack.enter_context(_open_libsndfile(file))
    except soundfile.LibsndfileError:
        recording, stated = _by_ffmpeg(path, file, stack), -1
    else:
        stated, rate, kind, position = sound.frames, sound.samplerate, sound.format, file.tell()
        is_mpeg = sound.subtype.startswith("MPEG")
        is_doubtful = is_mpeg or kind in JOINABLE or not stated
        if kind == "FLAC" and size <= SHORT_FLAC_BYTES and _ends_as_stated(file, stated):
            is_doubtful = False
        found = _seconds_in_packets(file) * rate if is_doubtful else 0
        if found and (
            is_mpeg or not stated or found > stated + CODEC_PADDING * (kind == "OGG") + 0.5
        ):
            recording = _by_ffmpeg(path, file, stack)
        else:
            file.seek(position)
            recording = _by_libsndfile(path, sound)
    if unread > 0 and (not stated or size - unread < LEAST_WAV_BYTES):
        _warn(
            f"{path} was not finished: its header gives no length. Reading to the end of the file."
        )
    elif unread > TAG_BYTES:
        _warn(
            f"{path} goes on for {unread} bytes after the end that its header gives. They are not "
            "read: it may be unfinished, or several files joined."
        )
    return recording


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _warn_of_truncation(path: Path, seconds: float) -> None:
    _warn(
        f"{path} is shorter than its header says; it may be truncated or damaged. "
        f"Using the {seconds:.2f} s that are there."
    )


def _stated_size(file: IO[bytes]) -> int | None:
    """Of a WAV or AIFF file. Both libraries pass over what follows it in silence."""
    head = file.read(8)
    if head[:4] not in (b"RIFF", b"FORM"):
        return None
    return len(head) + int.from_bytes(head[4:], "little" if head[:4] == b"RIFF" else "big")


def _ends_as_stated(file: IO[bytes], stated: int) -> bool:
    """Whether a FLAC file is one stream, in which no frame follows the last that its header counts.

    That spares a short file FFmpeg's pass, which takes longer than decoding it.
    """
    file.seek(0)
    data = file.read()
    least, most = data[8:10], data[10:12]  # samples in a frame
    if not data.startswith(b"fLaC") or data.find(b"fLaC", 1) > 0:
        return False
    if least != most or not stated or not any(most):
        return False
    frames = ceil_div(stated, int.from_bytes(most, "big"))
    if frames > sys.maxunicode:
        return False
    tail = data[-int.from_bytes(data[15:18], "big") :]  # as long as the longest frame

    def has_frame(number: int) -> bool:
        coded = re.escape(chr(number).encode(errors="surrogatepass"))  # as UTF-8 is
        return bool(re.search(rb"\xff\xf8.." + coded, tail, re.DOTALL))

    return has_frame(frames - 1) and not has_frame(frames)


def _open_libsndfile(file: IO[bytes]) -> _Unseeking:
    file.seek(0)
    return _Unseeking(os.dup(file.fileno()))  # it closes even a borrowed descriptor when it fails


def _by_libsndfile(path: Path, sound: _Unseeking) -> Recording:
    def blocks() -> Iterator[Array]:
        dtype, total = READ_AS.get(sound.subtype, "float32"), 0
        try:
            while len(block := sound.read(max(1, BLOCK_SAMPLES // sound.channels), dtype)):
                total += len(block)
                yield (as_floats(block) if dtype == "int16" else block).T
        except soundfile.LibsndfileError as error:
            raise FileError(
                f"{path} is damaged or truncated, after {total / sound.samplerate:.2f} s or more: "
                f"{error.error_string}"
            ) from None
        if not total:
            raise FileError(f"{path} holds no samples, or its header was never finished.")
        sizes = WRONG_SIZE.search(sound.extra_info) or WRONG_COUNT.search(sound.extra_info)
        stated, real = (int(sizes["stated"]), int(sizes["real"])) if sizes else (0, 0)
        if total < sound.frames < UNKNOWN_FRAMES or (
            real < stated and not UNKNOWN_SIZE <= stated < 1 << 32
        ):
            _warn_of_truncation(path, total / sound.samplerate)

    return Recording(
        sound.samplerate, sound.channels if sound.channels > 1 else None, sound.frames, blocks()
    )


def _open_ffmpeg(file: IO[bytes]) -> "av.container.InputContainer":
    """It may open nothing else, whatever a playlist in the file names.

    On Windows it cannot use our descriptor. It gets the file's own methods, in which no Python runs
    that Ctrl-C could interrupt unseen, and no name to guess a format from.
    """
    import av

    file.seek(0)
    methods = cast(IO[bytes], SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell))
    options = {"protocol_whitelist": "none"}
    return av.open(methods, "r", container_options=options, metadata_errors="replace")


def _seconds_in_packets(file: IO[bytes]) -> float:
    """As FFmpeg finds them, without decoding. 0 if it cannot."""
    import av

    with contextlib.suppress(av.FFmpegError, OSError), _open_ffmpeg(file) as container:
        for stream in container.streams.audio[:1]:
            ticks = sum(packet.duration or 0 for packet in container.demux(stream))
            return float(ticks * (stream.time_base or 0))
    return 0


def _by_ffmpeg(path: Path, file: IO[bytes], stack: contextlib.ExitStack) -> Recording:
    import av

    try:
        container = stack.enter_context(_open_ffmpeg(file))
    except (av.FFmpegError, OSError) as error:
        raise FileError(
            f"cannot read {path} as sound: {error.strerror}. It takes WAV, FLAC, OGG, MP3, M4A, "
            "video, most other formats, and .npy."
        ) from None
    if not (tracks := container.streams.audio):
        raise FileError(f"cannot read {path} as sound: it has no audio track.")
    if len(tracks) > 1:
        _warn(f"{path} has {len(tracks)} audio tracks. Using the first.")
    stream = tracks[0]
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    # An MP3 file states its length only in a Xing header, which also delays its start.
    is_stated = container.format.name in ("flac", "mov,mp4,m4a,3gp,3g2,mj2") or (
        container.format.name == "mp3" and bool(stream.start_time)
    )
    frames = _frames(path, container, stream, seconds if is_stated else 0)
    first = next(frames)
    rate, channels = first.sample_rate, first.layout.nb_channels

    def blocks() -> Iterator[Array]:
        held, count = [], 0
        for frame in itertools.chain([first], frames):
            samples = frame.to_ndarray()
            held.append(samples if frame.format.is_planar else samples.reshape(-1, channels).T)
            if (count := count + samples.size) >= BLOCK_SAMPLES:
                yield joined(held)
                held, count = [], 0
        if held:
            yield joined(held)

    def joined(parts: list[Array]) -> Array:
        block = np.concatenate([*map(as_floats, parts)], -1)
        return block if channels > 1 else block[0]

    claimed = round((seconds or (container.duration or 0) / av.time_base) * rate)
    return Recording(rate, channels if channels > 1 else None, claimed, blocks())


def _frames(
    path: Path, container: "av.container.InputContainer", stream: "av.AudioStream", stated: float
) -> Iterator["av.AudioFrame"]:
    """At least one, and all of the same rate and channels. `stated` is in seconds, or 0."""
    import av

    seconds, damaged, usual = 0.0, list[float](), ""
    try:
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                damaged.append(seconds)
                continue
            for frame in frames:
                own = f"{frame.layout.nb_channels} channels at {frame.sample_rate} Hz"
                if own != (usual := usual or own):
                    raise FileError(
                        f"{path} changes from {usual} to {own}, after {seconds:.2f} s. "
                        "Pass its parts as separate files."
                    )
                seconds += frame.samples / frame.sample_rate
                yield frame
    except FileError:
        raise
    except (av.FFmpegError, OSError) as error:
        raise FileError(f"cannot decode {path} after {seconds:.2f} s: {error.strerror}.") from None
    if not seconds:
        raise FileError(f"{path} holds no samples.")
    if damaged:
        _warn(f"{path} is damaged at {damaged[0]:.2f} s. Left out: {len(damaged)} of its packets.")
    elif seconds < stated - max(CODEC_PADDING / stream.rate, LEAST_LOSS):
        _warn_of_truncation(path, seconds)
