"""The kernels of each strategy."""

from dynops.ops.matmul import blocked, deep, paired, small, stream
from dynops.ops.matmul.tiling import MatmulTiling
from dynops.runtime.pool import Launch

LAUNCHES = {
    "blocked": blocked.launch,
    "paired": paired.launch,
    "small": small.launch,
    "stream rows": stream.launch,
    "stream columns": stream.launch,
}


def kernels(tiling: MatmulTiling) -> list[Launch]:
    multiply = LAUNCHES[tiling.tiles.strategy](tiling)
    return [multiply, deep.launch(tiling)] if tiling.chunks > 1 else [multiply]
