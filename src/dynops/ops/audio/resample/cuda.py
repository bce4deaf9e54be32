"""Resampling on a GPU."""

from dynops.ops.audio.blocks.cuda.tiling import on_gpu
from dynops.ops.audio.resample.op import resolve

RESAMPLE = RESAMPLE_STRETCH = on_gpu(resolve)
