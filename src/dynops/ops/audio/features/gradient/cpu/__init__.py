"""The features' backward pass on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.features.gradient.cpu.launches import kernels
from dynops.ops.audio.features.gradient.cpu.tiling import tile

GRADIENT = Implementation(tile, kernels)
