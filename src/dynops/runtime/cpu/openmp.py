"""Borrowing PyTorch's OpenMP pool, whose threads spin after their work and would take our cores."""

import ctypes
import functools
import os
import sys

from dynops.compiler import Packed, pack_record
from dynops.core.forking import in_forked_child, may_be_forked
from dynops.runtime.cpu.dispatch import ThreadPool, join

PAUSE_SOFT = 1  # OpenMP's omp_pause_soft


@functools.cache
def _torch_pool() -> Packed | None:
    """PyTorch's OpenMP pool, or None if it has none or this may be a child process.

    In a child, OpenMP may wait for ever for its parent's threads.
    """
    import multiprocessing  # PyTorch has already

    if may_be_forked() or multiprocessing.parent_process() is not None:
        return None
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    if not all(hasattr(library, name) for name in ("GOMP_parallel", "omp_pause_resource_all")):
        return None
    # We may be the first to start those threads, and must not make PyTorch hang in a child.
    os.register_at_fork(before=functools.partial(library.omp_pause_resource_all, PAUSE_SOFT))
    start = ctypes.cast(library.GOMP_parallel, ctypes.c_void_p).value
    return pack_record(ThreadPool, mailboxes=0, parallel=start, join=join.compile())


in_forked_child(_torch_pool.cache_clear)


def openmp_pool(threads: int) -> Packed | None:
    """PyTorch's OpenMP pool, if it can be used and has at least this many threads."""
    return _torch_pool() if sys.modules["torch"].get_num_threads() >= threads else None
