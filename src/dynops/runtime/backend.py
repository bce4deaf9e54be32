"""What the run path needs of a device: to wrap arrays, and to build programs that run there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dynops.core.device import Processor
from dynops.core.dtypes import Array
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.runtime.queues import Check, GpuQueue

ADDRESSABLE = 1 << 62  # kernels count in 64-bit integers


@dataclass
class Program:
    """A call's compiled steps, for one layout of its outputs."""

    name: str
    outputs: tuple[Spec, ...]
    workspace_size: int

    def allocate(self, *, as_tensors: bool) -> Sequence[object]:
        """Allocate an uninitialised array or tensor for each output."""
        raise NotImplementedError

    def run(
        self, inputs: Sequence[object], out: object, workspace: object, check: Check | None = None
    ) -> object:
        """Run the steps on plain or wrapped arrays that are known to fit, and return `out`.

        If `out` or `workspace` is None, it is allocated.
        """
        raise NotImplementedError


class Explanation(Protocol):
    """What `plan.explain` tells about a program."""

    @property
    def strategy(self) -> str: ...

    def lines(self, workspace_size: int) -> list[str]:
        """Describe the strategy, the steps and the workspace."""


class Backend(Protocol):
    """The CPU, or one GPU. `runtime.devices` finds them."""

    name: str  # "cpu" or "cuda:N"
    kind: str  # the key of an operator's implementation

    def __hash__(self) -> int: ...

    def holds(self, value: object) -> bool:
        """Whether an array is in this device's memory."""

    def wrap(self, value: object, operator: str, name: str, *, written: bool = ...) -> Array:
        """A NumPy view with an array's dtype, shape, strides and address."""

    def processor(self, threads: int) -> Processor:
        """Describe the device, for a tiling."""

    def build(
        self, operator: OpDef, call: Call, outputs: tuple[Spec, ...], threads: int
    ) -> tuple[Program, Explanation]:
        """Tile a checked call, and compile what it needs."""

    def hold(self, values: Sequence[object], gpu_queue: GpuQueue | None) -> None:
        """Keep some arrays' memory where it is, for work that is done later."""

    def new_gpu_queue(self) -> GpuQueue | None:
        """Make a queue on this GPU. The CPU gives None."""
