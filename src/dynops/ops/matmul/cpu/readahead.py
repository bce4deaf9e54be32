"""Prefetching the next block of b, a little at each step of the work on this one.

A block is runs of bytes. Four streams each take a quarter of the runs, in memory order, since that
is how a core gets the most from memory.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Mutable, inline
from dynops.compiler.pointers import address_of
from dynops.compiler.system import CACHE_LINE, prefetch

STREAMS = 4


class Cursor(NamedTuple):
    """What the inner loop keeps in registers."""

    at: Bytes
    end: int  # of the run
    pace: int  # bytes, for each step of each panel
    quarter: int  # from stream to stream


class Readahead(Mutable):
    at: Bytes
    end: int
    pace: int
    quarter: int
    runs: int  # that each stream has still to start
    run_bytes: int
    stride: int


@inline
def aim(
    ahead: Readahead, start: Bytes, runs: int, run_bytes: int, stride: int, steps: int, most: int
) -> None:
    """To be through after that many steps, or as soon as a pace of `most` allows."""
    if stride == run_bytes or runs == 1:
        run_bytes = stride = (runs * run_bytes + STREAMS - 1) // STREAMS
        runs = STREAMS
    runs = (runs + STREAMS - 1) // STREAMS
    run_bytes += CACHE_LINE - 1  # it may start anywhere in a line
    ahead.at, ahead.end, ahead.quarter = start, address_of(start) + run_bytes, runs * stride
    ahead.runs, ahead.run_bytes, ahead.stride = runs - 1, run_bytes, stride
    ahead.pace = min((runs * run_bytes + steps - 1) // steps, most)


def resume(ahead: Readahead) -> Cursor:
    return Cursor(ahead.at, ahead.end, ahead.pace, ahead.quarter)


def suspend(ahead: Readahead, cursor: Cursor) -> None:
    ahead.at, ahead.end, ahead.pace = cursor.at, cursor.end, cursor.pace


def _prefetch_streams(cursor: Cursor, nbytes: int) -> None:
    for stream in range(STREAMS):
        for line in range(0, nbytes, STREAMS * CACHE_LINE):
            prefetch(cursor.at + (stream * cursor.quarter + line // STREAMS), to_l1=False)


@inline
def advance(ahead: Readahead, cursor: Cursor, steps: int, step_bytes: int) -> Cursor:
    """The constants are the steps just taken, and the bytes that each would need at full pace."""
    _prefetch_streams(cursor, steps * step_bytes)
    at, end, pace = cursor.at + steps * cursor.pace, cursor.end, cursor.pace
    if address_of(at) >= end:
        if ahead.runs:
            ahead.runs -= 1
            end += ahead.stride
        else:
            pace = 0
        at += end - ahead.run_bytes - address_of(at)
    return Cursor(at, end, pace, cursor.quarter)
