"""Layout conversion on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.convert_layout.cpu.copying import kernels
from dynops.ops.convert_layout.cpu.tiling import CHOICES, tile

CONVERT_LAYOUT = Implementation(tile, kernels, CHOICES)
