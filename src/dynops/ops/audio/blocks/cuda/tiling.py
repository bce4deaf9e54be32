"""The launches that filter a call's blocks."""

import math
from collections.abc import Callable

import numpy as np

from dynops.core.dtypes import Array, DType, parts
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.core.tables import table
from dynops.ops.audio.blocks import lowpass
from dynops.ops.audio.blocks.cuda import kernels
from dynops.ops.audio.blocks.settings import Blocks, Filtering, highest_bin, response
from dynops.ops.fourier import roots
from dynops.ops.fourier.cuda.passes import CHUNK_BYTES, StagedPasses
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    JitFunction,
    address,
    element_strides,
)
from dynops.runtime.cuda.sizes import two_axes

Arguments = dict[str, Argument]

BLOCK = 512  # points or results for one program


@table
def _gains(blocks: Blocks, points: int, real: DType) -> Array:
    """The resampler's gains for the bins that it lets through, from the most negative on."""
    highest = highest_bin(blocks, points)
    return response(blocks, np.arange(-highest, highest + 1), points, real)


def _through_passes(
    f: Filtering, signals: int, given: Arguments, gpu: GpuProperties
) -> list[GridLaunch]:
    """Transform, filter and invert each chunk of blocks, after the kernels that it needs."""
    b, blocks, size, launches = f.blocks, f.blocks_each, f.real.itemsize, list[GridLaunch]()
    points, new_points = f.points(b.width), f.points(b.new_width)
    block_bytes = 2 * size * (points + new_points)
    chunk = min(math.prod(f.batch) * blocks, ceil_div(CHUNK_BYTES, block_bytes))
    there = StagedPasses(points, points, f.real, chunk, False, False, "blocks")
    back = there._replace(points=new_points, length=new_points, name="filtered blocks")
    for_kernels = there._replace(frames=1 if f.has_one_kernel else chunk, name="kernels")
    is_interpolated = b.method == "interpolate"
    given = given | {
        **{name: getattr(b, name) for name in ("width", "new_width", "lead", "hop", "down", "up")},
        "first_block": f.first_block,
        "blocks": blocks,
        "points": points,
        "new_points": new_points,
        "twist": roots.twist(points, f.real),
        "new_twist": roots.twist(new_points, f.real),
        "weights": None if f.kernel else _gains(b, points, f.real),
        "highest": highest_bin(b, points),
        "kernel_pitch": 0 if f.has_one_kernel else points,
        "polynomials": lowpass.interpolation_weights(f.real) if is_interpolated else None,
        "scale": 1 / points,
        "TAPS": lowpass.TAPS[size],
        "DEGREE": lowpass.DEGREE[size],
    }

    def transform(passes: StagedPasses, count: int, first: JitFunction, own: Arguments) -> Argument:
        """Fill the passes' rows by the kernel `first`, run them, and give their last buffer."""
        own = own | {"target": passes.arguments["target"]}
        middle, result = passes.launches(count, gpu)
        launches.extend([GridLaunch(first, count * ceil_div(passes.points, BLOCK), own), *middle])
        return result

    for first_row in range(0, signals * blocks, chunk):
        count = min(chunk, signals * blocks - first_row)
        if f.kernel and not (f.has_one_kernel and first_row):
            low, last = first_row // blocks, (first_row + count - 1) // blocks
            # `gather_blocks` takes each kernel as a signal of one block.
            as_signal = {"x": given["kernel"], "length": given["taps"], "first_row": low}
            as_signal |= {"x_walk": given["kernel_walk"], "x_stride": given["kernel_stride"]}
            as_signal |= {"X_PARTS": given["KERNEL_PARTS"]}
            as_signal |= {"blocks": 1, "first_block": 0, "lead": 0}
            needed = min(last - low + 1, for_kernels.frames)
            given["weights"] = transform(
                for_kernels, needed, kernels.gather_blocks, given | as_signal
            )
        own = given | {"first_row": first_row}
        own["source"] = transform(there, count, kernels.gather_blocks, own)
        filtering = kernels.multiply_spectra if f.kernel else kernels.resize_spectra
        own["source"] = transform(back, count, filtering, own)
        launches.append(GridLaunch(kernels.scatter_blocks, count * ceil_div(b.hop, BLOCK), own))
    return launches


def block_tiling(f: Filtering, out: Spec, gpu: GpuProperties) -> GpuTiling:
    """The launches for a call's blocks: direct sums, or transforms by way of the workspace."""
    arrays = {"x": f.signal, "out": out, "kernel": f.kernel or f.signal}
    launches = list[GridLaunch]()
    for signals, walks in two_axes(f.axes(out), [x.dtype.itemsize for x in arrays.values()]):
        given: Arguments = {
            **{name: address(name, x) for name, x in arrays.items()},
            **{f"{name}_walk": walk for name, walk in zip(arrays, walks, strict=True)},
            **{f"{name}_stride": element_strides(x)[-1] for name, x in arrays.items()},
            **({} if f.kernel else {"kernel": None}),
            "length": f.signal.shape[-1],
            "taps": f.blocks.lead + 1,
            "origin": f.origin,
            "first": f.first,
            "count": f.count,
            "X_PARTS": parts(f.signal.dtype),
            "KERNEL_PARTS": parts(arrays["kernel"].dtype),
            "PARTS": f.parts,
            "BLOCK": BLOCK,
        }
        if f.blocks.method in ("copy", "direct"):
            programs = signals * ceil_div(f.count, BLOCK)
            launches.append(GridLaunch(kernels.direct_sums, programs, given))
        else:
            launches += _through_passes(f, signals, given, gpu)
    return GpuTiling(f.blocks.method, f.blocks.why, launches)


def on_gpu(resolve: Callable[[Call], Filtering]) -> Implementation:
    """The implementation of an operator whose calls `resolve` turns into a `Filtering`."""
    return Implementation(lambda call, outputs, gpu: block_tiling(resolve(call), outputs[0], gpu))
