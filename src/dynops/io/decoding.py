"""Decoding a sound file: with libsndfile where that gets all of the audio, and else with FFmpeg.

libsndfile reads more lossless formats, notices damage, and keeps Opus at its recorded rate. But it
stops where a header says, which loses the rest of a joined or unfinished file, and for MP3 it may
only guess that place. FFmpeg follows the packets, and also reads M4A, WebM and video.
"""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from dynops.core.dtypes import Array
from dynops.core.errors import FileError, warn
from dynops.core.forking import hold_across_fork
from dynops.io import ffmpeg, ogg
from dynops.io.files import Contents
from dynops.io.losses import Timeline, warn_of_gaps, warn_of_truncation
from dynops.io.recording import BLOCK_SAMPLES, Recording, as_floats, changed_midway, cut
from dynops.io.speakers import VORBIS_ORDERS, in_wav_order

# What only libsndfile's log tells: a size that does not match the file; RF64's size of the data and
# of a frame; that an Opus stream has Vorbis's order of channels; and that an Ogg stream breaks off.
WRONG_SIZE = re.compile(
    r"(?:data|SSND|Data Size|riff) *: *(?P<stated>\d+) \(should be (?P<real>\d+)\)"
)
RF64_SIZES = re.compile(r"Data size *: (\d+).*?Block Align *: ([1-9]\d*)", re.DOTALL)
OPUS_SURROUND = re.compile(r"Channel Mapping *: 1\b")
OGG_UNENDED = "Last page lacks an end-of-stream bit"
NIST_COUNT, NIST_HEADER_BYTES = re.compile(rb"sample_count -i (\d+)"), 1024
UNKNOWN_SIZE = 0x7FFF_0000  # a program that writes to a pipe puts this or more in the header
UNKNOWN_FRAMES = 2**63 - 1  # the length that libsndfile gives when it knows none
NAMES_SPEAKERS = ("AIFF", "CAF")  # formats whose header may give the channels in any order
READ_AS = {"DOUBLE": "float64", "PCM_16": "int16"}  # NumPy converts faster than libsndfile
STATELESS = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # codecs in which a seek changes no sample
PACKED = ("FLAC", "PAF", "SDS")  # formats that keep such samples in blocks, where a seek may miss
LEAST_WAV_BYTES = 44  # a header that states less is one that libsndfile knows to ignore
TAG_BYTES = 4096  # so many may follow the stated end of a WAV or AIFF file without a warning

Decoder = Callable[[Path, IO[bytes], contextlib.ExitStack, float], Recording]


class _Unseeking(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that claims not to be seekable, so that it is decoded without a break.

    soundfile otherwise seeks after each read, and a seek restarts a decoder without its state.
    """

    # soundfile's own lock around opening could stay held in a forked child.
    _sf_error_lock = hold_across_fork(threading.RLock())

    def seekable(self) -> bool:
        return False


def decode(path: Path, contents: Contents, stack: contextlib.ExitStack) -> Recording:
    """Open a file's audio, with its channels in WAV's order.

    `path` is only for messages. `stack` keeps the decoder open.
    """
    bounds = ogg.link_bounds(contents)
    if len(bounds) > 1:
        return _chain(path, contents, bounds)
    return _stream(path, contents.on_disk(*bounds[0], stack), stack, 0)


def _chain(path: Path, contents: Contents, bounds: list[tuple[int, int]]) -> Recording:
    """Join the links of a chained Ogg file, each decoded as it would be alone."""

    def survey(decoder: Decoder) -> tuple[dict[tuple[int, int], Recording], list[float]]:
        """Try every link. Returns those that open, and the start times of those that do not."""
        parts, damaged, seconds = {}, [], 0.0
        for link in bounds:
            try:
                with contextlib.ExitStack() as stack:
                    parts[link] = decoder(path, contents.on_disk(*link, stack), stack, seconds)
                seconds += _seconds(parts[link])
            except FileError:
                damaged.append(seconds)
        return parts, damaged

    decoder: Decoder = _stream
    parts, damaged = survey(decoder)
    if len({part.rate for part in parts.values()}) > 1:
        decoder = ffmpeg.decode  # it gives all Opus at 48 kHz, whatever rate was recorded
        parts, damaged = survey(decoder)
    if not parts:
        raise FileError(f"cannot read {path} as sound: none of its Ogg streams holds any.")
    first, *_ = parts.values()
    starts = [0.0, *itertools.accumulate(map(_seconds, parts.values()))]
    for part, start in zip(parts.values(), starts, strict=False):
        usual, own = ((each.channels or 1, each.rate) for each in (first, part))
        if own != usual:
            raise changed_midway(path, usual, own, start)

    def blocks(left: int) -> Iterator[Array]:
        for link, start in zip(parts, starts, strict=False):
            if left:
                with contextlib.ExitStack() as stack:
                    part = decoder(path, contents.on_disk(*link, stack), stack, start)
                    for block in part.read(0, left):
                        left -= block.shape[-1]
                        yield block
        if damaged:
            streams = f"{len(damaged)} of its {len(bounds)} streams"
            warn(f"{path} is damaged at {damaged[0]:.2f} s. Left out: {streams}.")

    claimed = sum(part.claimed for part in parts.values())
    return replace(first, claimed=claimed, read=lambda start, stop: cut(blocks(stop), start, stop))


def _seconds(recording: Recording) -> float:
    return recording.claimed / (recording.rate or 1)


def _stream(path: Path, file: IO[bytes], stack: contextlib.ExitStack, start: float) -> Recording:
    """Open a file, or a link that begins `start` seconds in, with the library that suits it."""
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    unread = size - (_stated_size(file) or size)
    try:
        sound = stack.enter_context(_open_libsndfile(file))
    except soundfile.LibsndfileError:
        recording, stated = None, -1
    else:
        recording, stated = _by_libsndfile(path, file, sound, start), sound.frames
    if recording is None:
        recording = ffmpeg.decode(path, file, stack, start)
    if unread > 0 and (not stated or size - unread < LEAST_WAV_BYTES):
        fault = "its header gives no length"
        warn(f"{path} was not finished: {fault}. Reading to the end of the file.")
    elif unread > TAG_BYTES:
        warn(
            f"{path} goes on for {unread} bytes after the end that its header gives. They are not "
            "read: it may be unfinished, or several files joined."
        )
    return recording


def _stated_size(file: IO[bytes]) -> int | None:
    """The file size that a WAV or AIFF header states, or None for any other format.

    Both libraries silently ignore whatever follows that size.
    """
    head = file.read(8)
    if head[:4] not in (b"RIFF", b"FORM"):
        return None
    return len(head) + int.from_bytes(head[4:], "little" if head[:4] == b"RIFF" else "big")


def _open_libsndfile(file: IO[bytes]) -> _Unseeking:
    file.seek(0)
    return _Unseeking(os.dup(file.fileno()))  # it closes even a borrowed descriptor when it fails


def _speakers(file: IO[bytes], sound: _Unseeking) -> list[str]:
    """The speaker of each channel, or nothing if the channels are in WAV's order already."""
    if sound.subtype == "VORBIS" or OPUS_SURROUND.search(sound.extra_info):
        return VORBIS_ORDERS.get(sound.channels, "").split()
    # ALAC's decoder has sorted its channels already.
    if sound.format in NAMES_SPEAKERS and sound.channels > 2 and "ALAC" not in sound.subtype:
        speakers = ffmpeg.named_speakers(file)
        return speakers if len(speakers) == sound.channels else []
    return []


def _stated_frames(file: IO[bytes], sound: _Unseeking) -> int:
    """The length that the header states. For some formats libsndfile gives the real one instead."""
    if sound.format == "RF64" and (sizes := RF64_SIZES.search(sound.extra_info)):
        return int(sizes[1]) // int(sizes[2])  # its count of samples is optional, and often wrong
    if sound.format == "NIST":
        file.seek(0)
        if count := NIST_COUNT.search(file.read(NIST_HEADER_BYTES)):
            return int(count[1])
    return int(sound.frames)


def _lacks_bytes(sound: _Unseeking) -> bool:
    """Whether libsndfile's log says that the file is smaller than its header states."""
    sizes = WRONG_SIZE.search(sound.extra_info)
    stated, real = (int(sizes["stated"]), int(sizes["real"])) if sizes else (0, 0)
    return real < stated and not UNKNOWN_SIZE <= stated < 1 << 32


def _by_libsndfile(
    path: Path, file: IO[bytes], sound: _Unseeking, start: float
) -> Recording | None:
    """Decode a file with libsndfile, or return None if FFmpeg would get more of its audio."""
    position, rate, packets = file.tell(), sound.samplerate, Timeline()
    is_guessed = sound.subtype.startswith("MPEG") or not sound.frames
    if is_guessed and ffmpeg.packet_timeline(file, enough=1).seconds:
        return None
    if sound.format in ("FLAC", "OGG"):  # their packets may hold more than their header says
        packets = ffmpeg.packet_timeline(file)
        most = sound.frames + ffmpeg.CODEC_PADDING * (sound.format == "OGG") + 0.5
        if packets.seconds * rate > most:
            return None
    order, stated = in_wav_order(_speakers(file, sound)), _stated_frames(file, sound)
    file.seek(position)  # libsndfile shares the file's position

    def read(first: int, stop: int) -> Iterator[Array]:
        dtype, total = READ_AS.get(sound.subtype, "float32"), 0
        most = max(1, BLOCK_SAMPLES // sound.channels)
        try:
            if first and sound.subtype.startswith(STATELESS) and sound.format not in PACKED:
                total = sound.seek(min(first, sound.frames))
            while total < stop and len(block := sound.read(min(most, stop - total), dtype)):
                total += len(block)
                yield from cut([as_floats(block.T[order])], first, stop, total - len(block))
        except soundfile.LibsndfileError as error:
            raise FileError(
                f"{path} is damaged or truncated, after {start + total / rate:.2f} s or more: "
                f"{error.error_string}"
            ) from None
        if total == stop:
            if packets.gaps and packets.gaps[0].place * rate < stop:
                warn_of_gaps(path, packets, start)
        elif not total:
            raise FileError(f"{path} holds no samples, or its header was never finished.")
        elif total < stated and packets.gaps:
            warn_of_gaps(path, packets, start)
        elif total < stated < UNKNOWN_FRAMES or _lacks_bytes(sound):
            warn_of_truncation(path, start + total / rate)
        elif OGG_UNENDED in sound.extra_info:
            warn(
                f"{path} breaks off at {start + total / rate:.2f} s; it may be truncated or "
                "unfinished. Using what is there."
            )

    claimed = sound.frames if sound.frames < UNKNOWN_FRAMES else round(packets.seconds * rate)
    floats = np.dtype(np.float64 if sound.subtype == "DOUBLE" else np.float32)
    return Recording(rate, sound.channels if sound.channels > 1 else None, claimed, read, floats)
