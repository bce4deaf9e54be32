"""The matrix product on a CPU: a file for each strategy."""

from dynops.core.operator import Implementation
from dynops.ops.matmul.cpu import (
    blocked,
    lanes,
    narrow,
    paired,
    small,
    split_k,
    stream_columns,
    stream_rows,
)
from dynops.ops.matmul.cpu.tiling import CHOICES, MatmulTiling, tile
from dynops.runtime.cpu.steps import Launch

LAUNCHES = {
    "blocked": blocked.launch,
    "paired": paired.launch,
    "lanes": lanes.launch,
    "narrow": narrow.launch,
    "small": small.launch,
    "stream rows": stream_rows.launch,
    "stream columns": stream_columns.launch,
}


def kernels(tiling: MatmulTiling) -> list[Launch]:
    multiply = LAUNCHES[tiling.tiles.strategy](tiling)
    return [multiply, split_k.launch(tiling)] if tiling.chunks > 1 else [multiply]


MATMUL = Implementation(tile, kernels, CHOICES)
