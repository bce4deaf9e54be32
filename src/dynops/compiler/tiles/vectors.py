"""The vector layer as users' kernels see it. Every vector has `lanes()` lanes, of any dtype."""

from collections.abc import Callable, Sequence

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.arithmetic import cast, element_type
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.machine import Machine, machine
from dynops.compiler.tiles.operands import Tile, Vector, where
from dynops.compiler.tiles.views import View, as_view, check_target
from dynops.core.dtypes import DType

_machine: Callable[[], Machine[Tile, View, Vector]] = machine


def lanes() -> int:
    """The length of every vector: as many float32 as fill a register. It is a constant."""
    return machine().lanes


def load(source: View, fill: float = 0) -> Vector:
    """Load a vector from a view with one axis of at most `lanes()`. Other lanes get `fill`."""
    return _machine().load(_short(source, "load"), fill)


def store(target: View, vector: Vector) -> None:
    """Store as many of a vector's first lanes as the target has elements."""
    check_target(_short(target, "store"))
    machine().store(target, *_vectors(vector))


def splat(number: float, dtype: object = "float32") -> Vector:
    """A vector with one number in every lane."""
    zeros = machine().vector([0] * lanes(), _real(dtype))
    # `where` always picks the number. The zeros only make its result a vector.
    result: Vector = cast(where(True, cast(number, dtype), zeros), dtype)
    return result


def iota(dtype: object = "int32") -> Vector:
    """The vector 0, 1, 2 and so on."""
    return _machine().vector(range(lanes()), _real(dtype))


def shuffle(a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
    """A vector of chosen lanes. Each pick is a constant that counts through `a` and then `b`."""
    picks = [*picks]
    if len(picks) != lanes() or not all(type(p) is int and 0 <= p < 2 * lanes() for p in picks):
        raise Misuse(f"shuffle: picks must be {lanes()} constants below {2 * lanes()}.")
    if len({vector.dtype for vector in _vectors(a, b)}) > 1:
        raise Misuse(f"shuffle: the vectors have different dtypes, {a.dtype} and {b.dtype}.")
    return _machine().shuffle(a, b, picks)


def _real(dtype: object) -> DType:
    if (chosen := widened(element_type(dtype))).kind == "c":
        raise Misuse(f"a vector is real, so it cannot be {chosen}.")
    return chosen


def _vectors(*items: Vector) -> tuple[Vector, ...]:
    if not all(isinstance(item, Vector) for item in items):
        raise Misuse("a vector is needed here. Make one with simd.load or simd.splat.")
    return items


def _short(view: View, primitive: str) -> View:
    """Check that a view is real and fits one vector, and return it."""
    checked = as_view(view, f"{primitive}: the memory")
    if checked.dtype.kind == "c":
        raise Misuse(f"{primitive}: a vector is real. Use the .real and .imag of {view.name}.")
    if checked.ndim != 1:
        raise Misuse(f"{primitive} takes one axis, but {view.memory.name} has {view.ndim} here.")
    message = f"{primitive}: {{}} elements do not fit {lanes()} lanes."
    machine().require(checked.shape[0] <= lanes(), message, checked.shape[0])
    return checked
