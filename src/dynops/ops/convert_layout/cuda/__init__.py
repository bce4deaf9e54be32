"""Layout conversion on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.convert_layout.cuda.tiling import tile

CONVERT_LAYOUT = Implementation(tile)
