"""The features' backward pass on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.features.gradient.cuda.tiling import tile

GRADIENT = Implementation(tile)
