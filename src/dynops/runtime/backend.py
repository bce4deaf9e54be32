"""A device to the run path: it wraps arrays, and builds programs that allocate and run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dynops.core.dtypes import Array
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.runtime.streams import Check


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


class Wrap(Protocol):
    def __call__(self, value: object, operator: str, name: str, *, written: bool = ...) -> Array:
        """A view with the array's dtype, shape, strides and address."""


class Backend(NamedTuple):
    name: str
    wrap: Wrap
    build: Callable[[OpDef, Call, tuple[Spec, ...], int], tuple[Program, Explanation]]
