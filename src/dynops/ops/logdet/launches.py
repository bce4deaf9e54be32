"""The kernels of each strategy."""

from dynops.ops.logdet import blocked, lanes, resident
from dynops.ops.logdet.tiling import LogdetTiling
from dynops.runtime.pool import Launch


def kernels(tiling: LogdetTiling) -> list[Launch]:
    if tiling.strategy == "blocked":
        return blocked.launch(tiling)
    return [lanes.launch(tiling) if tiling.strategy == "lanes" else resident.launch(tiling)]
