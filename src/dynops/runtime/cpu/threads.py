"""The thread limit for new plans."""

import functools
import numbers
import os
import sys

from dynops.core import limits
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.forking import in_forked_child
from dynops.core.tables import forget_dependents

MAX_THREADS = 1024

_chosen: int | None = None
_is_inherited = False  # whether that was chosen in a parent process


def set_num_threads(n: int | None) -> None:
    """Set the most threads that later calls and plans use. None restores the default.

    The default is DYNOPS_NUM_THREADS, else OMP_NUM_THREADS, else the cores that the process's
    affinity and container quota allow. Results have the same bits at any count.
    """
    global _chosen, _is_inherited
    _is_inherited = False
    _chosen = None if n is None else checked_count("set_num_threads: n", n)
    _default.cache_clear()
    forget_dependents()  # each program is for one count


def get_num_threads() -> int:
    """The most threads that a call uses, the caller's own included."""
    loading = sys.modules.get("torch.utils.data")
    if loading and (_is_inherited or not _chosen) and getattr(loading, "get_worker_info", bool)():
        return 1  # a DataLoader's workers have the cores between them already
    return _chosen or _default()


def checked_count(name: str, count: object) -> int:
    """Check that the argument `name` is a valid number of threads, and return it."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise InvalidTypeError(f"{name}={count!r} must be an integer.")
    if not 1 <= int(count) <= MAX_THREADS:
        raise InvalidValueError(f"{name}={count} must be from 1 to {MAX_THREADS}.")
    return int(count)


@functools.cache
def _default() -> int:
    """The thread limit from the environment, or else the number of usable cores."""
    if ours := os.environ.get("DYNOPS_NUM_THREADS", "").strip():
        if not ours.isdecimal():
            raise InvalidValueError(f"DYNOPS_NUM_THREADS={ours!r} must be a positive integer.")
        return checked_count("DYNOPS_NUM_THREADS", int(ours))
    # OpenMP's variable may list a count for each nesting level. Its faults are not ours to raise.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(outermost) if outermost.isdecimal() else 0
    return min(wanted or limits.usable_cores(), MAX_THREADS)


def _after_fork() -> None:
    global _is_inherited
    _is_inherited = True
    _default.cache_clear()
    forget_dependents()


in_forked_child(_after_fork)
