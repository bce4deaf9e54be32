"""Log-determinants on a CPU: a file for each strategy."""

from dynops.core.operator import Implementation
from dynops.ops.logdet.cpu import blocked, inverse, lanes, resident
from dynops.ops.logdet.cpu.tiling import LogdetTiling, tile
from dynops.runtime.cpu.steps import Launch


def kernels(tiling: LogdetTiling) -> list[Launch]:
    if tiling.strategy == "blocked":
        return blocked.launch(tiling)
    return [lanes.launch(tiling) if tiling.strategy == "lanes" else resident.launch(tiling)]


LOGDET = SLOGDET = Implementation(tile, kernels)
LOGDET_GRADIENT = Implementation(inverse.tile, inverse.kernels)
