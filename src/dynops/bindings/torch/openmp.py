"""Running our kernels on PyTorch's own threads, between its operations."""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from dynops.compiler import Packed, pack_record
from dynops.core.forking import FIRST_PROCESS, in_forked_child
from dynops.runtime.cpu.dispatch import Team, join
from dynops.runtime.cpu.pool import LENDER

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def _team() -> Packed | None:
    """Never in what may be a forked child: OpenMP would wait there for its parent's threads."""
    if os.getpid() != FIRST_PROCESS or multiprocessing.parent_process() is not None:
        return None
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    start = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else None
    return pack_record(Team, mailboxes=0, parallel=start, join=join.compile()) if start else None


in_forked_child(_team.cache_clear)


def _lend(threads: int) -> Packed | None:
    return _team() if torch.get_num_threads() >= threads else None


def on_torch_threads(function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    token = LENDER.set(_lend)
    try:
        return function(*arguments, **keywords)
    finally:
        LENDER.reset(token)
