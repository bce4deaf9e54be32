"""Decoding with FFmpeg, which follows a file's packets and their timestamps."""

import contextlib
import ctypes
import functools
import itertools
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, cast

import av
import numpy as np
from av.container import InputContainer

from dynops.core.dtypes import Array
from dynops.core.errors import FileError, warn
from dynops.io.losses import Timeline, warn_of_gaps, warn_of_truncation
from dynops.io.recording import BLOCK_SAMPLES, Recording, as_floats, changed_midway, cut
from dynops.io.speakers import in_wav_order

MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
# Formats that state the length of a track, or of the whole file. For others FFmpeg may guess.
TRACK_IS_TIMED = (MP4, "flac", "caf", "wv", "tta", "ape")
FILE_IS_TIMED = (MATROSKA, "flv")
CODEC_PADDING = 4096  # the most samples by which a stream's packets may outlast its audio
LEAST_LOSS = 0.1  # seconds; a stated length may be rounded
LAST_PICTURE = 2.0  # seconds for which a video may hold its last picture, beyond its packet's end
ROUNDING = 0.002  # seconds; MP4's edit lists and Matroska may count in 600ths or 1000ths
ITUNES_LENGTH = re.compile(r"\s*(?:\w{8} ){3}([0-9A-Fa-f]{16})")  # after the delay and padding
MOST_PLANES = 7  # PyAV 14 crashes on a frame with more
# C's seek fails by returning -1. Python's raises, and PyAV prints that for a damaged file.
LSEEK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, ctypes.c_int64, ctypes.c_int)(
    ("_lseeki64", ctypes.cdll.ucrtbase) if sys.platform == "win32" else ("lseek", ctypes.CDLL(None))
)


def _open(file: IO[bytes]) -> InputContainer:
    """Open the file, and nothing else, whatever a playlist in it names.

    On Windows FFmpeg cannot use our descriptor. It gets callbacks in which no Python runs that
    Ctrl-C could interrupt unseen, and no name to guess a format from.
    """
    seek = functools.partial(LSEEK, file.fileno())
    file.seek(0)
    methods = cast(IO[bytes], SimpleNamespace(read=file.read, seek=seek, tell=file.tell))
    options = {"protocol_whitelist": "none"}
    # A tag need not be UTF-8. From version 19, PyAV allows for that without being told.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(methods, "r", container_options=options, **lenient)  # type: ignore[call-overload,no-any-return]


def _seconds(ticks: int | None, stream: av.stream.Stream) -> float:
    return (ticks or 0) * float(stream.time_base or 0)


def packet_timeline(file: IO[bytes], enough: float = math.inf) -> Timeline:
    """The length and gaps of the first track, without decoding. Empty if FFmpeg cannot read it.

    It stops after `enough` seconds.
    """
    timeline = Timeline()
    with contextlib.suppress(av.FFmpegError, OSError), _open(file) as container:
        for stream in container.streams.audio[:1]:
            tick = _seconds(1, stream)
            for packet in container.demux(stream):
                timestamp = None if packet.pts is None else packet.pts * tick
                # Where Ogg's padding outlasts the last packet, its negative duration wraps round.
                timeline.add(timestamp, ctypes.c_int32(packet.duration or 0).value * tick)
                if timeline.seconds >= enough:
                    break
        return timeline
    return Timeline()


def named_speakers(file: IO[bytes]) -> list[str]:
    """The speaker that the header gives each channel. Empty if FFmpeg cannot read it."""
    with contextlib.suppress(av.FFmpegError, OSError), _open(file) as container:
        for stream in container.streams.audio[:1]:
            if stream.codec_context is not None:
                return [channel.name for channel in stream.codec_context.layout.channels]
    return []


def decode(path: Path, file: IO[bytes], stack: contextlib.ExitStack, start: float) -> Recording:
    """Open the file's first audio track. Messages count their times from `start` seconds."""
    try:
        container = stack.enter_context(_open(file))
    except (av.FFmpegError, OSError) as error:
        raise FileError(
            f"cannot read {path} as sound: {error.strerror}. It takes WAV, FLAC, OGG, MP3, M4A, "
            "video, most other formats, and .npy."
        ) from None
    if not (tracks := container.streams.audio):
        raise FileError(f"cannot read {path} as sound: it has no audio track.")
    if len(tracks) > 1:
        warn(f"{path} has {len(tracks)} audio tracks. Using the first.")
    if tracks[0].codec_context is None:
        raise FileError(f"cannot read {path} as sound: FFmpeg has no decoder for its audio.")
    track = _Track(path, container, tracks[0], start)
    frames = track.frames()
    first = next(frames)
    if first.format.name.startswith("s64"):
        raise FileError(
            f"{path} holds int64, which has no agreed full scale. Save it as int16 or as floats."
        )
    rate, channels = first.sample_rate, first.layout.nb_channels
    order = in_wav_order([channel.name for channel in first.layout.channels])

    def blocks(stop: int) -> Iterator[Array]:
        held, count, left = list[Array](), 0, stop + CODEC_PADDING
        for frame in itertools.chain([first], frames):
            held.append(as_floats(_samples(frame)))
            count, left = count + frame.samples, left - frame.samples
            if left <= 0:
                track.warn_of_damage()
                yield np.concatenate(held, -1)
                return
            if (count - CODEC_PADDING) * channels >= BLOCK_SAMPLES:
                block = np.concatenate(held, -1)  # its end is held back: it may be padding
                yield block[:, :-CODEC_PADDING]
                held, count = [block[:, -CODEC_PADDING:]], CODEC_PADDING
        yield np.concatenate(held, -1)[:, : max(0, count - track.padding(rate))]

    seconds = _seconds(tracks[0].duration, tracks[0]) or (container.duration or 0) / av.time_base
    dtype = as_floats(_samples(first)).dtype

    def read(start: int, stop: int) -> Iterator[Array]:
        return (each[order] if channels > 1 else each[0] for each in cut(blocks(stop), start, stop))

    return Recording(rate, channels if channels > 1 else None, round(seconds * rate), read, dtype)


def _samples(frame: av.AudioFrame) -> Array:
    """A frame as an array of shape (channels, time)."""
    channels = frame.layout.nb_channels
    if frame.format.is_planar and channels > MOST_PLANES:
        (frame,) = av.AudioResampler(frame.format.packed).resample(frame)
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(-1, channels).T


class _Track:
    """One pass over an audio track, which compares what it decodes with what the file states."""

    def __init__(
        self, path: Path, container: InputContainer, stream: av.AudioStream, start: float
    ) -> None:
        self._path, self._container, self._stream, self._start = path, container, stream, start
        self._timeline, self._damaged = Timeline(), list[float]()
        # By the timestamps: where the last frame ends, its packet, and the packets of any track.
        self._frame_end = self._packet_end = self._file_end = 0.0
        self._is_lossless = stream.codec_context.codec.lossless
        if self._is_lossless and container.format.name == "caf":
            # Its last packet has no padding, but FFmpeg 8.1 cuts some off all the same.
            stream.codec_context.options = {"flags2": "+skip_manual"}

    @property
    def _now(self) -> float:
        """The time that decoding has reached, in seconds from the start of the file."""
        return self._start + self._timeline.seconds

    def frames(self) -> Iterator[av.AudioFrame]:
        """Yield at least one frame, all of the same rate and channels, and then warn of losses."""
        usual, tick = None, _seconds(1, self._stream)
        try:
            for frame in self._decoded():
                own = frame.layout.nb_channels, frame.sample_rate
                if own != (usual := usual or own):
                    raise changed_midway(self._path, usual, own, self._now)
                timestamp = None if frame.pts is None else frame.pts * tick
                seconds = frame.samples / frame.sample_rate
                self._timeline.add(timestamp, seconds)
                self._frame_end = (self._frame_end if timestamp is None else timestamp) + seconds
                yield frame
        except FileError:
            raise
        except (av.FFmpegError, OSError) as error:
            raise FileError(
                f"cannot decode {self._path} after {self._now:.2f} s: {error.strerror}."
            ) from None
        if not usual:
            raise FileError(f"{self._path} holds no samples.")
        self.warn_of_damage()
        if not self._damaged and self._shortfall() > max(CODEC_PADDING / usual[1], LEAST_LOSS):
            warn_of_truncation(self._path, self._now)

    def _decoded(self) -> Iterator[av.AudioFrame]:
        """Yield the track's frames, noting where the packets end and which are damaged."""
        streams = [*self._container.streams]
        ticks = {stream.index: _seconds(1, stream) for stream in streams}
        is_whole_timed = self._container.format.name in FILE_IS_TIMED
        for packet in self._container.demux(streams if is_whole_timed else [self._stream]):
            index = packet.stream.index
            if packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * ticks[index]
                self._file_end = max(self._file_end, end)
                if index == self._stream.index and packet.duration:
                    self._packet_end = end
            if index == self._stream.index:
                try:
                    yield from self._stream.decode(packet)
                except av.InvalidDataError:
                    self._damaged.append(self._now)

    def _shortfall(self) -> float:
        """The seconds by which the packets end before the length that the file states."""
        name, stream = self._container.format.name, self._stream
        # An MP3 file states its length only in a Xing header, which also delays its start.
        if name in TRACK_IS_TIMED or (name == "mp3" and stream.start_time):
            covered = self._timeline.seconds + self._timeline.missing
            return _seconds(stream.duration, stream) - covered
        if name in FILE_IS_TIMED and not stream.duration:  # which only a guess would have set
            slack = LAST_PICTURE if self._container.streams.video else 0
            return (self._container.duration or 0) / av.time_base - self._file_end - slack
        return 0

    def warn_of_damage(self) -> None:
        """Warn of the packets that were damaged or missing so far."""
        if self._damaged:
            warn(
                f"{self._path} is damaged at {self._damaged[0]:.2f} s. "
                f"Left out: {len(self._damaged)} of its packets."
            )
        elif self._timeline.gaps:
            warn_of_gaps(self._path, self._timeline, self._start)

    def padding(self, rate: int) -> int:
        """How many of the last samples only fill up a lossy codec's frame, as the file says."""
        name, stream, end = self._container.format.name, self._stream, self._packet_end
        if self._is_lossless or name not in (MP4, MATROSKA):
            return 0
        if name == MP4:
            # A last packet that is marked as short is exact, where a length may be rounded.
            doubt = ROUNDING if (self._frame_end - end) * rate > 0.5 else 0
            lengths = [stream.duration]
            if tag := ITUNES_LENGTH.match(self._container.metadata.get("iTunSMPB", "")):
                lengths.append(int(tag[1], 16))
            for length in filter(None, lengths):
                stated = _seconds((stream.start_time or 0) + length, stream)
                if doubt < end - stated <= CODEC_PADDING / rate:
                    end = stated
        excess = round((self._frame_end - end) * rate)
        least = ROUNDING * rate if name == MATROSKA else 0
        return excess if least < excess <= CODEC_PADDING else 0
