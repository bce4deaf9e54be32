"""What the family's CPU tilings share: their base class, vectors, steps and regions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dynops.compiler import Routine
from dynops.core.device import Device
from dynops.core.spec import ceil_div
from dynops.core.workspace import Region
from dynops.ops.linalg.batch.cpu.failures import UNCHECKED
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import Batch
from dynops.ops.linalg.batch.failure import Failure
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.failures import FIRST_FAILURE, FailureMonitor
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

# Up to this n, a bundle of real matrices mostly waits for its own chain of comparisons and
# divisions. With two registers to a vector, two chains overlap. Measured at 128 and 256 bits.
DOUBLED_UP_TO = 16

# Estimates. They choose the number of threads and the slices, and never change a result.
FMA_NANOSECONDS = 0.35  # for a vector, in a factorisation: twice the time in a matrix product
STEP_NANOSECONDS = 25  # the overhead of one step of an elimination


@dataclass(frozen=True)
class BatchTiling(CpuTiling):
    """The tiling of a batch of square matrices."""

    a: SquareBatch
    field: Field

    def launch(self, routine: Routine, record: type[Batch], **values: object) -> Launch:
        """Pack a kernel's record, given the fields that are neither a `Batch`'s nor offsets."""
        a, failure, monitor = self.a, UNCHECKED, None
        if a.failure:
            failure = self.offset(FIRST_FAILURE.name)
            monitor = partial(FailureMonitor, partial(Failure.error, a.failure), failure)
        arguments = self.pack(
            record,
            axes=pack_axes(a.axes),
            count=a.batch,
            n=a.n,
            row_stride=a.row_stride,
            column_stride=a.column_stride,
            workspace=a.workspace,
            is_watched=self.is_watched,
            failure=failure,
            **values,
        )
        return Launch(routine, arguments, monitor)


class FollowUp(NamedTuple):
    """What an operator does with the factors of a bundle or a matrix, in independent parts.

    In `solve` it is the substitution, and a part is some of the right-hand sides. A determinant has
    no parts.
    """

    parts: int = 0
    nanoseconds: float = 0  # of all the parts together
    state: Mapping[str, int] = {}  # regions, and their bytes, for each matrix in work
    scratch: Mapping[str, int] = {}  # for each thread


def lanes_field(a: SquareBatch, device: Device) -> Field:
    """The field for a bundle, which has one matrix in each lane."""
    is_doubled = a.n <= DOUBLED_UP_TO and a.parts == 1 and device.vector_bits <= 256
    return Field.of(a.real, device.lanes(a.real.itemsize), a.parts, 2 if is_doubled else 1)


def parts_step(
    name: str, a: SquareBatch, matrices: int, nanoseconds: float, then: FollowUp, device: Device
) -> Step:
    """Make the step whose tile is one part of the follow-up, for so many matrices at once.

    `nanoseconds` is the time of what comes before the follow-up.
    """
    parts, tile = max(then.parts, 1), "1 matrix" if matrices == 1 else f"{matrices} matrices"
    tiles, each = ceil_div(a.batch, matrices) * parts, (nanoseconds + then.nanoseconds) / parts
    return Step(name, tile + ", with some of the columns" * (parts > 1), tiles, each, device.cores)


def regions_of(sizes: Mapping[str, int], *, per_thread: bool = True) -> tuple[Region, ...]:
    """Make regions of the workspace from their names and sizes in bytes."""
    return tuple([Region(name, nbytes, per_thread) for name, nbytes in sizes.items()])
