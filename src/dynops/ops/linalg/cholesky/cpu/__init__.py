"""The Cholesky factor on a CPU: a file for each strategy."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.cholesky.cpu import lanes, panels
from dynops.ops.linalg.cholesky.cpu.tiling import CholeskyTiling, tile
from dynops.ops.linalg.solve.cpu.failures import monitored
from dynops.runtime.cpu.steps import Launch


def kernels(t: CholeskyTiling) -> list[Launch]:
    launches = panels.launches(t, t.panel) if t.panel else [lanes.launch(t)]
    return monitored(launches, t, t.settings.failure)


CHOLESKY = Implementation(tile, kernels)
