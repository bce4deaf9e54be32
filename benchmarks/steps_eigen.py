"""The whole steps on Eigen: builds `steps_eigen.cpp` for a task's sizes, and calls it."""

import numpy as np

from benchmarks.eigen import UNROLLING_LIMIT, on_eigen
from benchmarks.rows import Task
from benchmarks.timing import Contender
from examples.gaussian_mixture import LEAST_EXPONENT, RIDGE


def contender(task: Task) -> Contender:
    real = "float" if task.inputs[0].real.dtype == np.float32 else "double"
    macros = {
        "STEP": f"{task.name}<{real},{','.join(map(str, task.sizes))}>",
        "RIDGE": RIDGE,
        "LEAST_EXPONENT": LEAST_EXPONENT,
        "EIGEN_UNROLLING_LIMIT": UNROLLING_LIMIT,
    }
    return on_eigen("steps_eigen.cpp", macros, task)
