"""Threads that share one large matrix.

The matrix's tasks start in a fixed order, and each waits on progress counters for the tasks that it
needs, so there is no barrier. A step of its own first resets the counters.
"""

from dynops.compiler import Bytes, Offset, Pointer, kernel
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.items import Batch
from dynops.runtime.cpu.dispatch import Backoff, announce
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import Step

TEAM_EFFICIENCY = 0.85
MAX_SOLO_NANOSECONDS = 300e6  # so that Ctrl-C is seen
RESET = Step("reset", "the progress counters", 1, 0)


class SharedBatch(Batch):
    """The arguments of a kernel whose threads may share each matrix."""

    progress: Offset
    counters: int  # how many that region holds
    backoff: Backoff  # null if each thread has its own matrix


def team_pays(batch: int, team: int, nanoseconds: float, cores: int) -> bool:
    together = batch / (team * TEAM_EFFICIENCY)
    return together < ceil_div(batch, cores) or nanoseconds > MAX_SOLO_NANOSECONDS


@kernel
def reset(g: SharedBatch, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes) -> None:
    for counter in range(g.counters):
        announce(operands[g.workspace] + g.progress, counter, 0)


def after_reset(launch: Launch, is_team: bool) -> list[Launch]:
    """Put a reset before the launch if threads share each matrix.

    It is compiled either way, so that no batch size needs another kernel.
    """
    resetting = Launch(reset.compile(), launch.arguments)
    return [resetting, launch] if is_team else [launch]
