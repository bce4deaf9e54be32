"""The matrix product on a CPU: a file for each strategy."""

from dynops.core.operator import Implementation
from dynops.ops.matmul.cpu import blocked, lanes, narrow, small, split_k
from dynops.ops.matmul.cpu.tiling import CHOICES, MatmulTiling, tile
from dynops.runtime.cpu.steps import Launch

LAUNCHES = {"lanes": lanes.launch, "narrow": narrow.launch, "small": small.launch}


def kernels(tiling: MatmulTiling) -> list[Launch]:
    multiply = LAUNCHES.get(tiling.tiles.strategy, blocked.launch)(tiling)
    return [multiply, split_k.launch(tiling)] if tiling.chunks > 1 else [multiply]


MATMUL = Implementation(tile, kernels, CHOICES)
