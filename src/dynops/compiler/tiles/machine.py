"""What the compiler and the simulator each provide."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dynops.core.dtypes import DType
from dynops.core.errors import KernelError

if TYPE_CHECKING:
    from dynops.compiler.tiles.functions import Function
    from dynops.compiler.tiles.operands import Tile, Vector
    from dynops.compiler.tiles.views import View


class Reduction(NamedTuple):
    method: str  # "max", "min", or a way to sum: "plain", "pairwise" or "compensated"
    dtype: DType  # what each partial result is rounded to


class Machine(Protocol):
    lanes: int  # of every vector

    def require(self, holds: Any, message: str, *numbers: Any) -> None:
        """Stop the kernel unless the condition holds. The integers fill the message's braces."""

    def repeat(self, count: Any) -> Iterable[Any]:
        """A loop from 0."""

    def compute(self, function: Function, arguments: Sequence[Any]) -> Any:
        """On numbers and vectors."""

    def read(self, element: View) -> Any: ...

    def assign(self, *pairs: tuple[View, Any]) -> None:
        """Sources to targets of one shape. At each position, all reads come before the writes."""

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any: ...

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None: ...

    def gemm(self, a: View, b: View, total: View) -> None: ...

    def load(self, source: View, fill: Any) -> Vector: ...

    def store(self, target: View, vector: Vector) -> None: ...

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector: ...

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector: ...


_MACHINE: ContextVar[Machine] = ContextVar("machine")


def machine() -> Machine:
    if current := _MACHINE.get(None):
        return current
    raise KernelError("this function of dynops.tl or dynops.simd works only inside a kernel.")


@contextlib.contextmanager
def running_on(chosen: Machine) -> Iterator[None]:
    token = _MACHINE.set(chosen)
    try:
        yield
    finally:
        _MACHINE.reset(token)
