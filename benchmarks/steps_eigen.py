"""The whole steps on Eigen: builds `steps_eigen.cpp` for a task's sizes, and calls it."""

import ctypes
from pathlib import Path

import numpy as np

import dynops
from benchmarks.peers import C_PEERS, Skipped, cached_driver
from benchmarks.steps_work import Task
from benchmarks.timing import Contender
from examples.gaussian_mixture import LEAST_EXPONENT, RIDGE

FOLDERS = C_PEERS / "include/eigen3", Path("/usr/include/eigen3")


def contender(task: Task) -> Contender:
    if not (folder := next(filter(Path.is_dir, FOLDERS), None)):
        raise Skipped(f"it is not in {' or '.join(map(str, FOLDERS))}")
    real = "float" if task.inputs[0].real.dtype == np.float32 else "double"
    macros = {
        "STEP": f"{task.name}<{real},{','.join(map(str, task.sizes))}>",
        "RIDGE": RIDGE,
        "LEAST_EXPONENT": LEAST_EXPONENT,
        "EIGEN_UNROLLING_LIMIT": 1000,
        "NDEBUG": 1,
    }
    flags = (f"-D{name}={value}" for name, value in macros.items())
    run = cached_driver("steps_eigen.cpp", "-std=c++20", f"-I{folder}", *flags).run
    count, threads = ctypes.c_long(len(task.inputs[0])), dynops.get_num_threads()
    inputs = [x.ctypes.data for x in task.inputs]
    addresses = ctypes.c_void_p * (len(inputs) + len(task.expected))

    def call() -> tuple[np.ndarray, ...]:
        outputs = tuple(map(np.empty_like, task.expected))
        run(addresses(*inputs, *(x.ctypes.data for x in outputs)), count, threads)
        return outputs

    return call
