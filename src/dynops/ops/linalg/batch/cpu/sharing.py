"""Threads that share one large matrix.

The matrix's tasks start in a fixed order, and each waits on progress counters for the tasks that it
needs, so there is no barrier. A step of its own first resets the counters.
"""

from dynops.compiler import Bytes, Offset, Pointer, kernel
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.matrices import Batch
from dynops.runtime.cpu.dispatch import Backoff, announce
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import Step

SHARING_EFFICIENCY = 0.85  # an estimate of the share of time that threads do not spend waiting
MAX_SOLO_NANOSECONDS = 300e6  # a longer matrix is cut into tasks, so that Ctrl-C is seen
RESET = Step("reset", "the progress counters", 1, 0)


class SharedBatch(Batch):
    """The arguments of a kernel whose threads may share each matrix."""

    progress: Offset  # the counters, in the workspace if threads share each matrix
    counters: int  # how many that region holds
    backoff: Backoff  # how a thread waits; null if each thread has its own matrix


def sharing_pays(batch: int, threads: int, nanoseconds: float, cores: int) -> bool:
    """Whether threads should share each matrix, instead of each taking matrices of its own."""
    together = batch / (threads * SHARING_EFFICIENCY)
    return together < ceil_div(batch, cores) or nanoseconds > MAX_SOLO_NANOSECONDS


@kernel
def reset(g: SharedBatch, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes) -> None:
    for counter in range(g.counters):
        announce(operands[g.workspace] + g.progress, counter, 0)


def after_reset(launch: Launch, threads_share: bool) -> list[Launch]:
    """Put a reset before the launch if threads share each matrix.

    It is compiled either way, so that no batch size needs another kernel.
    """
    resetting = Launch(reset.compile(), launch.arguments)
    return [resetting, launch] if threads_share else [launch]
