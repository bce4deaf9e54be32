"""The most arithmetic that a GPU can do: products on the matrix unit that touch no memory."""

import functools

import triton
import triton.language as tl

from dynops.core.dtypes import DType, compute_dtype
from dynops.runtime.cuda.arrays import torch_dtype
from dynops.runtime.cuda.gpu import Gpu, Pointer

SIDE, DEPTH, WARPS, PROGRAMS_PER_MULTIPROCESSOR = 64, 32, 4, 4
LEAST_SECONDS = 0.005


@triton.jit(do_not_specialize=("steps",))
def spin(
    memory: tl.tensor,
    steps: tl.int32,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Multiply the same two tiles `steps` times."""
    side, step = tl.arange(0, SIDE), tl.arange(0, DEPTH)
    a = tl.load(memory + side[:, None] * DEPTH + step[None, :])
    b = tl.load(memory + step[:, None] * SIDE + side[None, :])
    sums = tl.zeros((SIDE, SIDE), tl.float64 if a.dtype == tl.float64 else tl.float32)
    for _ in range(steps):
        sums = tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    tl.store(memory + side[:, None] * SIDE + side[None, :], sums)  # zeros, as they were


@functools.cache
def matrix_peak(gpu: Gpu, dtype: DType) -> float:
    """Measure the matrix unit's peak in GFLOP/s, at a dtype's full accuracy."""
    memory = gpu.empty(SIDE * SIDE * dtype.itemsize).zero_()
    programs = PROGRAMS_PER_MULTIPROCESSOR * gpu.properties.multiprocessors
    pointer = Pointer(memory.data_ptr(), torch_dtype(dtype))

    def seconds(steps: int) -> float:
        arguments = pointer, steps, SIDE, DEPTH, gpu.properties.dot_precision(compute_dtype(dtype))
        launch = functools.partial(gpu.launch, spin, programs, arguments, {"num_warps": WARPS})
        return min(gpu.burst([launch], 0).on_gpu for _ in range(3))

    steps = 1
    while (found := seconds(steps)) < LEAST_SECONDS:
        steps *= 4
    return 2 * SIDE * SIDE * DEPTH * steps * programs / found / 1e9
