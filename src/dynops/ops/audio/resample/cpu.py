"""Resampling on a CPU."""

from dynops.ops.audio.blocks.cpu.tiling import on_cpu
from dynops.ops.audio.resample.op import resolve

RESAMPLE = RESAMPLE_STRETCH = on_cpu(resolve)
