"""Running our kernels on PyTorch's own threads, between its operations."""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from dynops.compiler import Packed, pack_record
from dynops.core.forking import FIRST_PROCESS
from dynops.runtime.cpu.dispatch import Team, join
from dynops.runtime.cpu.pool import LENDER
from dynops.runtime.cpu.threads import get_num_threads

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def _team() -> Packed | None:
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    start = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else None
    return pack_record(Team, mailboxes=0, parallel=start, join=join.compile()) if start else None


def _lend() -> Packed | None:
    """Never in what may be a forked child: OpenMP would wait there for its parent's threads."""
    is_safe = os.getpid() == FIRST_PROCESS and multiprocessing.parent_process() is None
    return _team() if is_safe and torch.get_num_threads() >= get_num_threads() else None


def on_torch_threads(function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    token = LENDER.set(_lend)
    try:
        return function(*arguments, **keywords)
    finally:
        LENDER.reset(token)
