"""Splitting a chained Ogg file, as `cat` makes them, into links that are each a whole file."""

import itertools
from collections.abc import Iterator

from dynops.io.files import Contents

FIRST_PAGE = b"OggS\0\2" + bytes(8)  # the mark, the version, "begins a stream", and position 0
HEADER_BYTES = 27  # in a page's header. The last is the number of segments, whose lengths follow
CHUNK_BYTES = 1 << 20


def link_bounds(contents: Contents) -> list[tuple[int, int]]:
    """Find the byte at which each link starts and ends. A file that is not Ogg is one link."""
    starts, first_pages_end = [0], 0
    if contents.read(0, len(FIRST_PAGE)) == FIRST_PAGE:
        for place in _first_pages(contents):
            if place != first_pages_end:  # the first pages of one link's tracks lie together
                starts.append(place)
            count = int.from_bytes(contents.read(place + HEADER_BYTES - 1, 1))
            segments = contents.read(place + HEADER_BYTES, count)
            first_pages_end = place + HEADER_BYTES + count + sum(segments)
    return [*itertools.pairwise([*starts, contents.size])]


def _first_pages(contents: Contents) -> Iterator[int]:
    """Yield the position of each page that begins a stream."""
    for start in range(0, contents.size, CHUNK_BYTES):
        chunk, place = contents.read(start, CHUNK_BYTES + len(FIRST_PAGE) - 1), -1
        while (place := chunk.find(FIRST_PAGE, place + 1)) >= 0:
            yield start + place
