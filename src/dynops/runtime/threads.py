"""How many threads a new plan may use."""

import functools
import numbers
import os

from dynops.core import limits
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.forking import in_forked_child

MAX_THREADS = 1024

_chosen: int | None = None


def set_num_threads(n: int | None) -> None:
    """Set the most threads that later calls and plans use. None restores the default.

    The default is DYNOPS_NUM_THREADS, else OMP_NUM_THREADS, else the cores that the process's
    affinity and container quota allow. Results have the same bits at any count.
    """
    global _chosen
    _chosen = None if n is None else checked_count("set_num_threads: n", n)
    _default.cache_clear()


def get_num_threads() -> int:
    """The most threads that a call uses, the caller's own included."""
    return _chosen or _default()


def checked_count(name: str, count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise InvalidTypeError(f"{name}={count!r} must be an integer.")
    if not 1 <= int(count) <= MAX_THREADS:
        raise InvalidValueError(f"{name}={count} must be from 1 to {MAX_THREADS}.")
    return int(count)


@functools.cache
def _default() -> int:
    if ours := os.environ.get("DYNOPS_NUM_THREADS", "").strip():
        if not ours.isdecimal():
            raise InvalidValueError(f"DYNOPS_NUM_THREADS={ours!r} must be a positive integer.")
        return checked_count("DYNOPS_NUM_THREADS", int(ours))
    # OpenMP's variable may list a count for each nesting level. Its faults are not ours to raise.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(outermost) if outermost.isdecimal() else 0
    return min(wanted or limits.usable_cores(), MAX_THREADS)


in_forked_child(_default.cache_clear)
