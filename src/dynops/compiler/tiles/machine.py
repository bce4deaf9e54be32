"""`Machine`: the interface of both the tile compiler and the simulator."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from dynops.compiler.tiles.functions import Function
from dynops.core.dtypes import DType
from dynops.core.errors import KernelError

# The classes of these names are built on a machine, so here they are parameters.
Tile = TypeVar("Tile", contravariant=True)
View = TypeVar("View", contravariant=True)
Vector = TypeVar("Vector")


class Reduction(NamedTuple):
    method: str  # "max", "min", or a way to sum: "plain", "pairwise" or "compensated"
    dtype: DType  # what each partial result is rounded to


class Machine(Protocol[Tile, View, Vector]):
    lanes: int  # of every vector

    @property
    def clock(self) -> int:
        """The simulator's count of writes, by which it dates expressions."""

    def require(self, holds: object, message: str, *numbers: int) -> None:
        """Stop the kernel unless the condition holds. The integers fill the message's braces."""

    def repeat(self, count: int) -> Iterable[Any]:
        """A loop from 0."""

    def compute(self, function: Function, arguments: Sequence[object]) -> Any:
        """On numbers and vectors."""

    def read(self, element: Tile) -> Any: ...

    def assign(self, *pairs: tuple[View, object]) -> None:
        """Sources to targets of one shape. At each position, all reads come before the writes."""

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any: ...

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None: ...

    def scan(self, dtype: DType, source: Tile, axis: int, out: View) -> None:
        """Running sums, each rounded to the dtype."""

    def gemm(self, a: Tile, b: Tile, total: View, accumulate: bool) -> None: ...

    def load(self, source: View, fill: float) -> Vector: ...

    def store(self, target: View, vector: Vector) -> None: ...

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector: ...

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector: ...


AnyMachine = Machine[Any, Any, Any]
_MACHINE: ContextVar[AnyMachine] = ContextVar("machine")


def machine() -> AnyMachine:
    if current := _MACHINE.get(None):
        return current
    raise KernelError("this function of dynops.tl or dynops.simd works only inside a kernel.")


@contextlib.contextmanager
def running_on(chosen: AnyMachine) -> Iterator[None]:
    token = _MACHINE.set(chosen)
    try:
        yield
    finally:
        _MACHINE.reset(token)
