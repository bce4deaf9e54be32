"""The bytes of a recording, whether they lie in a file or come from a file object."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable
from functools import partial
from typing import IO

CHUNK_BYTES = 1 << 20
# How the formats begin that have a header. A bare MP3 or AAC stream has none.
HEADER = re.compile(
    rb"RIF[FX]|RF64|riff|FORM|fLaC|OggS\0\x02|ID3|....ftyp|\x1aE\xdf\xa3|caff|NIST|\.snd", re.DOTALL
)


def _temporary_file(chunks: Iterable[bytes], stack: contextlib.ExitStack) -> IO[bytes]:
    """Write bytes to a temporary file, and open it unbuffered, as the decoders need it."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    copy.writelines(chunks)
    copy.flush()
    os.lseek(copy.fileno(), 0, os.SEEK_SET)
    return stack.enter_context(open(copy.fileno(), "rb", 0, closefd=False))


def _read(file: IO[bytes], count: int) -> bytes:
    """Read `count` bytes, or all that are left. One call to a raw stream may give fewer."""
    parts = []
    while count > 0 and (part := file.read(count)):
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def _position(file: IO[bytes]) -> int | None:
    """A file object's position, or None if it cannot seek."""
    try:
        return file.tell() if file.seekable() else None
    except AttributeError:  # it has only `read`, or is a member of a streamed tar archive
        return None


def _origin(file: IO[bytes], position: int) -> int:
    """Find where the recording begins: at the position if a header is there, and else at 0."""
    if not position or HEADER.match(head := _read(file, 8)):
        return position
    file.seek(0)
    if head and not HEADER.match(_read(file, 8)):
        raise ValueError(
            f"it is at byte {position}, and no header there or at byte 0 shows where the sound "
            "begins. Call seek(0), or pass the sound's own bytes in an io.BytesIO"
        )
    return 0


class Contents:
    """A recording's bytes, read by their place. `stack` puts a file object back where it was.

    A file object's first bytes are kept, so that reading it whole never goes backwards, which
    would make a compressed archive start again. A pipe that has more goes to a temporary file.
    """

    def __init__(self, file: IO[bytes], stack: contextlib.ExitStack, *, is_ours: bool) -> None:
        """`is_ours` says that we opened the file, unbuffered, so that a decoder may have it."""
        self._file, self._origin, self._head = file, 0, b""
        position = _position(file)
        self._is_on_disk = is_ours and position is not None
        if not self._is_on_disk:
            if position is not None:
                stack.callback(file.seek, position)
                self._origin = _origin(file, position)
                file.seek(self._origin)
            self._head = _read(file, CHUNK_BYTES)
            if len(self._head) < CHUNK_BYTES:
                self.size = len(self._head)
                return
            if position is None:
                rest = iter(partial(file.read, CHUNK_BYTES), b"")
                self._file = _temporary_file(itertools.chain([self._head], rest), stack)
                self._is_on_disk = True
        self._file.seek(0, os.SEEK_END)
        self.size = self._file.tell() - self._origin

    def read(self, place: int, count: int) -> bytes:
        """Read `count` bytes from a place, or as many as there are."""
        end = min(place + count, self.size)
        kept = self._head[place:end]
        if (place := place + len(kept)) >= end:
            return kept
        self._file.seek(self._origin + place)
        return kept + _read(self._file, end - place)

    def past_id3(self, place: int) -> int:
        """The place after an ID3v2 tag, if one starts here. Its size has 7 bits in each byte."""
        if not (header := self.read(place, 10)).startswith(b"ID3"):
            return place
        return place + len(header) + sum(byte << 7 * n for n, byte in enumerate(header[:5:-1]))

    def on_disk(self, start: int, end: int, stack: contextlib.ExitStack) -> IO[bytes]:
        """Return an unbuffered file of just these bytes: the original, or a temporary copy.

        A decoder that called back into Python for its bytes would swallow errors, and Ctrl-C.
        """
        if self._is_on_disk and (start, end) == (0, self.size):
            self._file.seek(0)
            return self._file
        places = range(start, end, CHUNK_BYTES)
        return _temporary_file((self.read(at, min(CHUNK_BYTES, end - at)) for at in places), stack)
