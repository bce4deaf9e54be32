"""The convolution on a GPU."""

from dynops.ops.audio.blocks.cuda.tiling import on_gpu
from dynops.ops.audio.convolve.op import resolve

CONVOLVE = on_gpu(resolve)
