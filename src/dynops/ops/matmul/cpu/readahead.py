"""Prefetching the next block of `b`, a little at a time during the work on this one.

A block is runs of bytes. Four streams each take a quarter of the runs, in memory order, since that
is how a core gets the most from memory.
"""

from dynops.compiler import Bytes, Mutable, inline
from dynops.compiler.pointers import address_of
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.spec import ceil_div

STREAMS = 4
NEVER = 1 << 62


class Readahead(Mutable):
    """The progress of prefetching one block."""

    at: Bytes  # the first stream's next address
    end: int  # the address at which that stream's run ends
    quarter: int  # bytes from stream to stream
    runs: int  # how many runs each stream has still to start
    run_bytes: int
    stride: int  # bytes from run to run
    period: int  # turns of a microkernel's loop from one burst to the next
    wait: int  # turns until the next burst


@inline
def start_readahead(
    ahead: Readahead, start: Bytes, runs: int, run_bytes: int, stride: int, work: int
) -> None:
    """Pace a block's prefetches, to end when the microkernels have read `work` bytes.

    If that is too soon, they go as fast as they can.
    """
    if stride == run_bytes or runs == 1:
        run_bytes = stride = ceil_div(runs * run_bytes, STREAMS)
        runs = STREAMS
    runs = ceil_div(runs, STREAMS)
    ahead.period = max(1, work // max(1, STREAMS * runs * run_bytes))
    ahead.wait = 1 if runs * run_bytes else NEVER
    ahead.at, ahead.end, ahead.quarter = start, address_of(start) + run_bytes, runs * stride
    ahead.runs, ahead.run_bytes, ahead.stride = runs - 1, run_bytes, stride


def _prefetch_streams(at: Bytes, quarter: int, nbytes: int) -> None:
    for stream in range(STREAMS):
        for line in range(0, nbytes, CACHE_LINE):
            prefetch(at + (stream * quarter + line), to_l1=False)


@inline
def advance(ahead: Readahead, wait: int, turn_bytes: int) -> int:
    """Count a turn that read `turn_bytes`, and prefetch as many if it is time. Return the wait."""
    wait -= 1
    if not wait:
        burst = turn_bytes // STREAMS
        _prefetch_streams(ahead.at, ahead.quarter, burst)
        ahead.at += burst
        wait = ahead.period
        if address_of(ahead.at) & -CACHE_LINE >= ahead.end:
            ahead.end += ahead.stride
            # Move to the start of the next run.
            ahead.at += ahead.end - ahead.run_bytes - address_of(ahead.at)
            wait = wait if ahead.runs else NEVER
            ahead.runs -= 1
    return wait
