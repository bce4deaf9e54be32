"""The Cholesky factor on a CPU: a file for each strategy."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.cholesky.cpu import lanes, panels
from dynops.ops.linalg.cholesky.cpu.tiling import CholeskyTiling, tile
from dynops.runtime.cpu.steps import Launch


def kernels(t: CholeskyTiling) -> list[Launch]:
    return panels.launches(t, t.panel) if t.panel else [lanes.launch(t)]


CHOLESKY = Implementation(tile, kernels)
