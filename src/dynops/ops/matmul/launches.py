"""The kernels of each strategy."""

from dynops.ops.matmul import (
    blocked,
    deep,
    lanes,
    narrow,
    paired,
    small,
    stream_columns,
    stream_rows,
)
from dynops.ops.matmul.tiling import MatmulTiling
from dynops.runtime.pool import Launch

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
    return [multiply, deep.launch(tiling)] if tiling.chunks > 1 else [multiply]
