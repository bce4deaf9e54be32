"""Eigen as a peer: builds a driver of ours on its headers, and calls it on a task's arrays."""

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import dynops
from benchmarks.peers import C_PEERS, Skipped, cached_driver
from benchmarks.rows import Task
from benchmarks.timing import Contender
from dynops.core.device import host_device

FOLDERS = C_PEERS / "include/eigen3", Path("/usr/include/eigen3")
# Eigen multiplies this by a vector's lanes. Past 10,000 it would unroll a dynamic size, and hang.
UNROLLING_LIMIT = min(1000, 9999 // (host_device().vector_bits // 32))


def on_eigen(
    source: str,
    macros: Mapping[str, object],
    task: Task,
    settings: Sequence[int] = (),
    flags: Sequence[str] = (),
) -> Contender:
    """Make a call of the source's `run(arrays, count, threads, *settings)`.

    Its arrays are in C order: first the inputs, then the outputs.
    """
    if not (folder := next(filter(Path.is_dir, FOLDERS), None)):
        raise Skipped(f"it is not in {' or '.join(map(str, FOLDERS))}")
    definitions = (f"-D{name}={value}" for name, value in {**macros, "NDEBUG": 1}.items())
    run = cached_driver(source, "-std=c++20", f"-I{folder}", *definitions, *flags).run
    count, threads = ctypes.c_long(len(task.inputs[0])), dynops.get_num_threads()
    inputs = [x.ctypes.data for x in task.inputs]
    addresses = ctypes.c_void_p * (len(inputs) + len(task.expected))

    def call() -> tuple[np.ndarray, ...]:
        outputs = tuple(map(np.empty_like, task.expected))
        run(addresses(*inputs, *(x.ctypes.data for x in outputs)), count, threads, *settings)
        return outputs

    return call
