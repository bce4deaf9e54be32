"""`Machine`: the interface of both the tile compiler and the simulator."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from dynops.compiler.tiles.functions import Function
from dynops.core.dtypes import DType
from dynops.core.errors import KernelError

# The classes of these names import this module, so here they are type parameters.
Tile = TypeVar("Tile", contravariant=True)
View = TypeVar("View", contravariant=True)
Vector = TypeVar("Vector")


class Reduction(NamedTuple):
    """How elements are reduced to one."""

    method: str  # "max", "min", or a way to sum: "plain", "pairwise" or "compensated"
    dtype: DType  # what each partial result is rounded to


class Machine(Protocol[Tile, View, Vector]):
    """What does a tile kernel's work: the compiler emits code, and the simulator uses NumPy."""

    lanes: int  # the length of every vector

    @property
    def clock(self) -> int:
        """The simulator's count of writes, by which it dates expressions."""

    def require(self, holds: object, message: str, *numbers: int) -> None:
        """Stop the kernel unless the condition holds. The integers fill the message's braces."""

    def repeat(self, count: int) -> Iterable[Any]:
        """Loop from 0 up to `count`."""

    def compute(self, function: Function, arguments: Sequence[object]) -> Any:
        """Apply a function to numbers and vectors."""

    def read(self, element: Tile) -> Any:
        """The number in a tile that has no axes."""

    def assign(self, *pairs: tuple[View, object]) -> None:
        """Write sources to targets of one shape. At each position, reads come before writes."""

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any:
        """Reduce all the elements to one number."""

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None:
        """Reduce along one axis, into `out`."""

    def scan(self, dtype: DType, source: Tile, axis: int, out: View) -> None:
        """Write the running sums along an axis to `out`. Each is rounded to the dtype."""

    def gemm(self, a: Tile, b: Tile, total: View, accumulate: bool) -> None:
        """Add the real product `a @ b` to `total`, or without `accumulate` store it there."""

    def load(self, source: View, fill: float) -> Vector:
        """Load a short view into a vector, whose other lanes get `fill`."""

    def store(self, target: View, vector: Vector) -> None:
        """Store a vector's first lanes in a short view."""

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector:
        """A constant vector."""

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        """A vector of chosen lanes, which are numbered through `a` and then through `b`."""


AnyMachine = Machine[Any, Any, Any]
_MACHINE: ContextVar[AnyMachine] = ContextVar("machine")


def machine() -> AnyMachine:
    """The machine that is running or compiling the current kernel."""
    if current := _MACHINE.get(None):
        return current
    raise KernelError("this function of dynops.tl or dynops.simd works only inside a kernel.")


@contextlib.contextmanager
def running_on(chosen: AnyMachine) -> Iterator[None]:
    """Make a machine the one that `machine()` gives, for the length of a `with` block."""
    token = _MACHINE.set(chosen)
    try:
        yield
    finally:
        _MACHINE.reset(token)
