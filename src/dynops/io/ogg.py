"""Splitting a chained Ogg file, as `cat` makes them, into links that are each a whole file."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import IO

from dynops.io.files import temporary_file

FIRST_PAGE = b"OggS\0\2" + bytes(8)  # the mark, the version, "begins a stream", and position 0
HEADER_BYTES = 27  # in a page's header. The last is the number of segments, whose lengths follow
CHUNK_BYTES = 1 << 20


def link_bounds(file: IO[bytes]) -> list[tuple[int, int]]:
    """Find the byte at which each link starts and ends. A file that is not Ogg is one link."""
    size, starts, first_pages_end = os.fstat(file.fileno()).st_size, [0], 0
    file.seek(0)
    if file.read(len(FIRST_PAGE)) == FIRST_PAGE:
        for place in _first_pages(file, size):
            if place != first_pages_end:  # the first pages of one link's tracks lie together
                starts.append(place)
            file.seek(place + HEADER_BYTES - 1)
            segments = file.read(int.from_bytes(file.read(1)))
            first_pages_end = file.tell() + sum(segments)
    return [*itertools.pairwise([*starts, size])]


def _first_pages(file: IO[bytes], size: int) -> Iterator[int]:
    """Yield the position of each page that begins a stream."""
    for start in range(0, size, CHUNK_BYTES):
        file.seek(start)
        chunk, place = file.read(CHUNK_BYTES + len(FIRST_PAGE) - 1), -1
        while (place := chunk.find(FIRST_PAGE, place + 1)) >= 0:
            yield start + place


def copy(file: IO[bytes], link: tuple[int, int], stack: contextlib.ExitStack) -> IO[bytes]:
    """Copy one link to an unbuffered temporary file, since a decoder reads only whole files."""
    start, end = link
    file.seek(start)
    sizes = (min(CHUNK_BYTES, end - place) for place in range(start, end, CHUNK_BYTES))
    return temporary_file(map(file.read, sizes), stack)
