"""Spectrograms and log-mel features on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.features.cpu.launches import kernels
from dynops.ops.audio.features.cpu.tiling import tile

FEATURES = Implementation(tile, kernels)
