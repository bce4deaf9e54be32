"""A device to the run path: it wraps arrays, and builds programs that allocate and run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dynops.core.device import Processor
from dynops.core.dtypes import Array
from dynops.core.errors import OutOfMemoryError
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
        raise NotImplementedError

    def run(
        self, inputs: Sequence[object], out: object, workspace: object, check: Check | None = None
    ) -> object:
        """On plain or wrapped arrays that fit. It allocates what is None, and returns `out`."""
        raise NotImplementedError


class Explanation(Protocol):
    @property
    def strategy(self) -> str: ...

    def lines(self, workspace_size: int) -> list[str]: ...


class Backend(Protocol):
    """The CPU, or one GPU. `runtime.devices` finds them."""

    name: str  # "cpu" or "cuda:N"
    kind: str  # the key of an operator's implementation

    def __hash__(self) -> int: ...

    def holds(self, value: object) -> bool:
        """Whether an array is in this device's memory."""

    def wrap(self, value: object, operator: str, name: str, *, written: bool = ...) -> Array:
        """A view with the array's dtype, shape, strides and address."""

    def processor(self, threads: int) -> Processor:
        """What a tiling may know of it."""

    def build(
        self, operator: OpDef, call: Call, outputs: tuple[Spec, ...], threads: int
    ) -> tuple[Program, Explanation]: ...

    def hold(self, values: Sequence[object], gpu_queue: GpuQueue | None) -> None:
        """Keep these arrays' memory where it is, for work that is done later."""

    def new_gpu_queue(self) -> GpuQueue | None:
        """None if the host's threads do the work."""


def check_addressable(operator: OpDef, call: Call, outputs: Sequence[Spec]) -> None:
    for spec in (*call.inputs.values(), *outputs):
        if any(abs(number) >= ADDRESSABLE for number in (spec.nbytes, *spec.shape, *spec.strides)):
            raise OutOfMemoryError(f"{operator.name}: {spec} is too large to address.")
