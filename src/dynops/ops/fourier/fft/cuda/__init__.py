"""The transforms on a GPU: one kernel if a signal fits in registers, and else passes."""

import operator

from dynops.core.dtypes import parts
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.fourier.cuda.passes import StagedPasses, around_passes
from dynops.ops.fourier.cuda.schedule import CHOICES, choose_schedule, tables_for
from dynops.ops.fourier.fft.cuda.kernels import gather_signals, scatter_results, transform_fused
from dynops.ops.fourier.fft.settings import resolve
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    address,
    element_strides,
)
from dynops.runtime.cuda.sizes import two_axes

BLOCK = 512  # points of a signal for one program, on their way to or from the workspace


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int) -> GpuTiling:
    """One fused launch, or else the passes, for each part of the batch that two axes can walk."""
    t, (out,) = resolve(call), outputs
    n, launches = operator.index(t.n), list[GridLaunch]()
    schedule = choose_schedule(n, t.real, t.is_real)
    for count, walks in two_axes(t.axes(out), (t.x.dtype.itemsize, out.dtype.itemsize)):
        given: dict[str, Argument] = {
            "x": address("x", t.x),
            "out": address("out", out),
            **dict(zip(("x_walk", "out_walk"), walks, strict=True)),
            "x_stride": element_strides(t.x)[t.axis],
            "out_stride": element_strides(out)[t.axis],
            "signals": count,
            "n": n,
            "present": t.present,
            "scale": t.scale,
            "PARTS": parts(t.x.dtype),
            "IS_REAL": t.is_real,
            "IS_INVERSE": t.is_inverse,
        }
        if schedule:
            grid = schedule.grid(gpu, registers)
            given |= {"tables": tables_for(schedule, n, t.real), "RADICES": schedule.radices}
            grid = grid.at_most(ceil_div(count, grid.frames))
            launches.append(grid.launch(transform_fused, given | {"FRAMES": grid.frames}))
        else:
            passes = StagedPasses.of(n, t.real, count, t.is_real)
            results = passes.points if t.is_inverse else t.count
            own = passes, gather_signals, scatter_results, results, BLOCK
            launches += around_passes(*own, given | {"results": results}, gpu)
    if schedule:
        return GpuTiling("fused", schedule.words, launches)
    return GpuTiling("passes", "a signal does not fit in registers", launches)


FFT = IFFT = RFFT = IRFFT = Implementation(tile, choices=CHOICES)
