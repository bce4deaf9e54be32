"""The convolution on a CPU."""

from dynops.ops.audio.blocks.cpu.tiling import on_cpu
from dynops.ops.audio.convolve.op import resolve

CONVOLVE = on_cpu(resolve)
