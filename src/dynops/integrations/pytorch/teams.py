"""Running our kernels on PyTorch's own threads, between its operations."""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Sequence
from typing import Any

import torch

from dynops.core.forking import FIRST_PROCESS
from dynops.core.operator import Operator
from dynops.runtime.calls import run_call
from dynops.runtime.pool import TEAM, BorrowedTeam
from dynops.runtime.threads import get_num_threads


@functools.cache
def _team() -> BorrowedTeam | None:
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    start = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else None
    return BorrowedTeam(start) if start else None


def run_on_team(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Never in what may be a forked child: OpenMP would wait there for its parent's threads."""
    is_safe = os.getpid() == FIRST_PROCESS and multiprocessing.parent_process() is None
    token = TEAM.set(_team() if is_safe and torch.get_num_threads() >= get_num_threads() else None)
    try:
        return run_call(operator, inputs, attributes, None)
    finally:
        TEAM.reset(token)
