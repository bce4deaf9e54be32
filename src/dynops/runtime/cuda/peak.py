"""The most arithmetic that a GPU can do: multiply-adds that touch no memory."""

import functools

import triton
import triton.language as tl

from dynops.core.dtypes import DType
from dynops.runtime.cuda.arrays import torch_dtype
from dynops.runtime.cuda.gpu import Gpu, Pointer

SIDE, DEPTH, PROGRAMS_PER_MULTIPROCESSOR = 64, 32, 4
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}
LEAST_SECONDS = 0.005


@triton.jit(do_not_specialize=("steps",))
def spin(memory: tl.tensor, steps: tl.int32, SIDE: tl.constexpr, DEPTH: tl.constexpr) -> None:
    """Give each of a tile's sums `DEPTH` multiply-adds, `steps` times.

    As in `matmul`, float32 takes plain FMAs, and the other dtypes take the matrix unit.
    """
    side, step = tl.arange(0, SIDE), tl.arange(0, DEPTH)
    own = memory + (1 + tl.program_id(0)) * SIDE * SIDE + side[:, None] * SIDE + side[None, :]
    if memory.dtype.element_ty == tl.float32:
        sums, factor = tl.load(own), tl.load(memory)
        for _ in range(steps):
            for _ in tl.static_range(DEPTH):
                sums = tl.fma(sums, factor, factor)
    else:
        a = tl.load(memory + side[:, None] * DEPTH + step[None, :])
        b = tl.load(memory + step[:, None] * SIDE + side[None, :])
        sums = tl.zeros((SIDE, SIDE), tl.float64 if a.dtype == tl.float64 else tl.float32)
        for _ in range(steps):
            sums = tl.dot(a, b, sums, input_precision="ieee", out_dtype=sums.dtype)
    tl.store(own, sums)  # zeros, as they were


@functools.cache
def matrix_peak(gpu: Gpu, dtype: DType) -> float:
    """Measure the peak, in GFLOP/s, of the instructions with which `matmul` multiplies a dtype."""
    programs = PROGRAMS_PER_MULTIPROCESSOR * gpu.properties.multiprocessors
    # The first tile holds the factors, and each program has one of the others for its sums.
    memory = gpu.empty((1 + programs) * SIDE * SIDE * dtype.itemsize).zero_()
    pointer = Pointer(memory.data_ptr(), torch_dtype(dtype))

    def seconds(steps: int) -> float:
        arguments = pointer, steps, SIDE, DEPTH
        launch = functools.partial(gpu.launch, spin, programs, arguments, OPTIONS)
        return min(gpu.burst([launch], 0).on_gpu for _ in range(3))

    steps = 1
    while (found := seconds(steps)) < LEAST_SECONDS:
        steps *= 4
    return 2 * SIDE * SIDE * DEPTH * steps * programs / found / 1e9
