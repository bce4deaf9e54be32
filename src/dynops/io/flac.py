"""Reading a regular FLAC file with our own kernel, which is far faster than either library.

A regular stream has numbered frames, all of one length but the last, and states its own length.
Other such streams may follow it. From where a file is not regular, the general decoder takes over.
"""

import bisect
import re
import sys
from collections.abc import Callable, Generator, Iterator

import numpy as np

from dynops.compiler import pack_record
from dynops.core.dtypes import Array
from dynops.core.spec import ceil_div
from dynops.io.files import Contents
from dynops.io.flac_frames import LANES, LEFT_SIDE, MID_SIDE, PADDING, SYNC, Frames, decode_frames
from dynops.io.recording import BLOCK_SAMPLES, Recording, cut

MAGIC = b"fLaC"
# A frame's number, which is written as a character is in UTF-8.
NUMBER = rb"([\0-\x7f]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
STEP = 512  # bytes between the places that a search tries
TAG_BYTES = 128  # in an ID3v1 tag, which may follow the last frame
MOST_BITS = 24


class _Irregular(Exception):
    """The frames are not those that the stream's header promises."""


def open_regular(contents: Contents, general: Callable[[], Recording]) -> Recording | None:
    """Open a FLAC file whose header is regular, or else return None."""
    try:
        first = _Stream(contents, 0)
    except _Irregular:
        return None

    def blocks(place: int, number: int, stop: int) -> Iterator[Array]:
        """Decode from a frame of the first stream, and on through any streams that follow it."""
        stream = first
        while True:
            place = yield from stream.blocks(place, number, stop)
            place += TAG_BYTES * (contents.read(place, 3) == b"TAG")
            if (stop := stop - stream.length) <= 0 or place == contents.size:
                return
            stream = _Stream(contents, place)
            if (stream.rate, stream.channels) != (first.rate, first.channels):
                raise _Irregular
            place, number = stream.start, 0

    def read(start: int, stop: int) -> Iterator[Array]:
        try:
            place, number = first.seek(start)
            for block in cut(blocks(place, number, stop), start, stop, number * first.frame_length):
                start += block.shape[-1]
                yield block if first.channels > 1 else block[0]
        except _Irregular:
            yield from general().read(start, stop)

    channels = first.channels if first.channels > 1 else None
    return Recording(first.rate, channels, first.length, read, np.dtype(np.float32))


class _Stream:
    """A FLAC stream's frames, by their numbers and their places in bytes."""

    def __init__(self, contents: Contents, place: int) -> None:
        place = contents.past_id3(place)
        self._contents, info = contents, contents.read(place + 8, 34)  # STREAMINFO
        # It has the least and the greatest samples in a frame, and then the same of its bytes. Bits
        # follow: 20 of the rate, 3 of the channels, 5 of the depth (both less 1), 36 of the length.
        least, self.frame_length = (int.from_bytes(info[at : at + 2]) for at in (0, 2))
        fields = int.from_bytes(info[10:18])
        self.rate, self.channels, self.length = fields >> 44, (fields >> 41) % 8 + 1, fields % 2**36
        self._depth, self._count = (fields >> 36) % 32 + 1, ceil_div(self.length, least or 1)
        # The bytes in a frame, at most. If the header does not say, allow for no compression.
        self._largest = int.from_bytes(info[7:10]) or 4 * self.channels * least + 32
        is_even = 0 < least == self.frame_length and 0 < self._count <= sys.maxunicode
        is_flac = contents.read(place, len(MAGIC)) == MAGIC
        if not (is_flac and self.rate and is_even and self._depth <= MOST_BITS):
            raise _Irregular
        self.start, header = place + len(MAGIC), b"\0"
        while b"" < header < b"\x80":  # the last block of metadata has the top bit set
            header = contents.read(self.start, 4)
            self.start += 4 + int.from_bytes(header[1:])
        self._head = contents.read(self.start, 5)  # of the first frame, as far as its number
        if int.from_bytes(self._head[:2]) != SYNC or self._head[4:] != b"\0":
            raise _Irregular

    def seek(self, sample: int) -> tuple[int, int]:
        """The place and number of a frame at this sample, or before. Decoding checks it."""
        if sample < self.frame_length:
            return self.start, 0
        # Headers begin like the first, but for the half byte that says how a pair is stored.
        modes = [1, *range(LEFT_SIDE, MID_SIDE + 1)] if self.channels == 2 else [self.channels - 1]
        fourth = re.escape(bytes(16 * mode + self._head[3] % 16 for mode in modes))
        header = re.compile(b"%b[%b]%b" % (re.escape(self._head[:3]), fourth, NUMBER))
        contents, seen = self._contents, dict[int, int]()

        def probe(place: int) -> tuple[int, int]:
            """The place and number of the next frame. A short last frame is not seen."""
            found = header.search(contents.read(place, self._largest + 16))
            seen[place] = _number(found[1]) if found else self._count
            return place + (found.start() if found else 0), seen[place]

        # Files that were joined repeat their numbers, which shows at the end or along the way.
        places = range(self.start, contents.size, STEP)
        tail = contents.read(max(0, contents.size - 2 * self._largest - TAG_BYTES), sys.maxsize)
        *_, last = b"\0", *header.findall(tail)
        index = len(places)
        while index := index * 3 // 4:
            probe(places[index])
        wanted = min(sample // self.frame_length, self._count - 1)
        index = bisect.bisect_right(places, wanted, 1, key=lambda place: probe(place)[1])
        found = probe(places[index - 1])
        numbers = [seen[place] for place in sorted(seen)]
        is_alone = self._count - _number(last) in (1, 2) and numbers == sorted(numbers)
        return found if is_alone else (self.start, 0)

    def blocks(self, place: int, number: int, stop: int) -> Generator[Array, None, int]:
        """Decode from this frame, at least up to the sample `stop`. Returns the place reached."""
        most = max(1, BLOCK_SAMPLES // (self.frame_length * self.channels))
        data, last = b"", min(ceil_div(stop, self.frame_length), self._count)
        scratch = np.empty((LANES, self.frame_length + 2 * LANES), np.int32)
        for first in range(number, last, most):
            count = min(most, last - first)
            data += self._contents.read(place + len(data), count * self._largest - len(data))
            samples = min(count * self.frame_length, self.length - first * self.frame_length)
            out, end = np.empty((self.channels, samples + LANES), np.float32), np.zeros(1, np.int64)
            frames = pack_record(
                Frames,
                data=np.frombuffer(data + PADDING, np.uint8),
                size=len(data),
                number=first,
                frame_length=self.frame_length,
                samples=samples,
                channels=self.channels,
                depth=self._depth,
                scratch=scratch,
                scratch_pitch=scratch.strides[0],
                out=out,
                out_pitch=out.strides[0],
                end=end,
            )
            decode_frames.compile().function(frames.address)
            if not (used := int(end[0])):
                raise _Irregular
            data, place = data[used:], place + used
            yield out[:, :samples]
        return place


def _number(coded: bytes) -> int:
    """Decode a frame's number. An invalid one gives 0."""
    try:
        return ord(coded.decode(errors="surrogatepass"))
    except UnicodeError:
        return 0
