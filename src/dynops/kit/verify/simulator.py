"""The machine that runs a tile kernel as plain Python, and watches each element it touches."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.arithmetic import gemm_dtype, identity
from dynops.compiler.tiles.functions import COMPARISONS, Function, convert_array, two_sum, widened
from dynops.compiler.tiles.machine import Reduction
from dynops.compiler.tiles.operands import (
    Arithmetic,
    Expression,
    Tile,
    Truth,
    Vector,
    argument_dtypes,
)
from dynops.compiler.tiles.reducing import REGISTERS
from dynops.compiler.tiles.vector_loop import views_in
from dynops.compiler.tiles.views import Memory, View
from dynops.core.dtypes import Array, DType
from dynops.core.forking import cached_property
from dynops.kit.define.devices import Profile

MARK, NOBODY = np.dtype(np.int64), -1


@dataclass(frozen=True, eq=False)
class Watched(Memory):
    """A dense array. `marks` has the tile that wrote each element, or that read it if an input."""

    data: Array = field(repr=False)
    marks: Array = field(repr=False)

    @cached_property
    def bytes(self) -> Array:
        return self.data.reshape(-1).view(np.uint8)

    def show(self, view: View) -> str:
        """What has not been written shows as `--`."""
        values, marks = parts(view)
        unwritten = (marks == NOBODY) & (self.role != "input")
        return str(np.ma.masked_array(values.astype(widened(self.dtype)), unwritten))


def watch(name: str, array: Array, role: Literal["input", "output", "local"]) -> View:
    memory = Watched(name, array.dtype, role, array, np.full(array.shape, NOBODY, MARK))
    return View(memory, 0, array.shape, array.strides)


def parts(view: View) -> tuple[Array, Array]:
    """The view's elements, and their marks."""
    memory, size = view.memory, view.dtype.itemsize
    assert isinstance(memory, Watched)

    if not view.size:
        return np.empty(view.shape, view.dtype), np.empty(view.shape, MARK)
    start, strides = view.start, view.strides
    scaled = [stride // size * MARK.itemsize for stride in strides]
    return (
        np.ndarray(view.shape, view.dtype, memory.bytes, start, strides),
        np.ndarray(view.shape, MARK, memory.marks, start // size * MARK.itemsize, scaled),
    )


def _first(view: View, found: Array) -> tuple[str, tuple[Any, ...]]:
    """The name of the first element found, by its index in the whole array; and its index here."""
    index = np.unravel_index(found.argmax(), found.shape)
    offset = view.start + sum(int(i) * s for i, s in zip(index, view.strides, strict=True))
    whole = np.unravel_index(offset // view.dtype.itemsize, view.memory.data.shape)  # type: ignore[attr-defined]
    return f"{view.memory.name}[{', '.join(map(str, whole))}]", index


class Float(np.float64):
    """It divides by zero as the compiled kernel does, and is a Python float otherwise."""

    __hash__ = np.float64.__hash__


def _like_python(result: object) -> object:
    """NumPy's own bools would add up to True."""
    if isinstance(result, tuple):
        return tuple(map(_like_python, result))
    return {np.bool_: Truth, np.float64: Float}.get(type(result), lambda same: same)(result)


def _keeping_the_kind(name: str) -> Callable[..., object]:
    def method(self: Float, *others: object) -> object:
        if any(isinstance(other, Arithmetic) for other in others):
            return NotImplemented
        plain = (bool(other) if isinstance(other, Truth) else other for other in others)
        return _like_python(getattr(np.float64, name)(np.float64(self), *plain))

    return method


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow")
for _name in (
    *ARITHMETIC,
    *(f"r{name}" for name in ARITHMETIC),
    "neg",
    "abs",
    *(c.name for c in COMPARISONS),
):
    setattr(Float, f"__{_name}__", _keeping_the_kind(f"__{_name}__"))


def _number(array: object) -> Any:
    item = np.asarray(array).item()
    return Float(item) if isinstance(item, float) else item


class Simulator:
    def __init__(self, device: Profile, lanes: int) -> None:
        self.device, self.lanes = device, lanes
        self.tile = 0
        self.counts: Counter[str] = Counter()  # bytes read and written, and operations

    def require(self, holds: object, message: str, *numbers: int) -> None:
        if not holds:
            raise Misuse(message.format(*numbers))

    def repeat(self, count: int) -> Iterable[int]:
        return range(count)

    def _read(self, view: View) -> Array:
        values, marks = parts(view)
        if view.memory.role == "input":
            marks[...] = self.tile
        elif (unwritten := marks != self.tile).any():
            name = _first(view, unwritten)[0]
            raise Misuse(
                f"read of unwritten {view.memory.role} memory: this tile has not written {name}."
            )
        self.counts["read"] += values.nbytes * (view.memory.role != "local")
        return values.astype(widened(view.dtype))

    def _write(self, view: View, result: object) -> None:
        values, marks = parts(view)
        if view.memory.role == "output":
            if (written := marks != NOBODY).any():
                name, index = _first(view, written)
                raise Misuse(
                    f"output written twice: tile {marks[index]} has already written {name}."
                )
            self.counts["written"] += values.nbytes
        values[...], marks[...] = convert_array(result, view.dtype), self.tile

    def _evaluate(self, item: object, known: dict[int, object]) -> Any:
        if id(item) not in known and isinstance(item, View):
            known[id(item)] = self._read(item)
        elif id(item) not in known and isinstance(item, Expression):
            values = [self._evaluate(argument, known) for argument in item.arguments]
            known[id(item)] = self._apply(item.function, item.arguments, values)
        return known.get(id(item), item.value if isinstance(item, Vector) else item)

    def _apply(
        self, function: Function, arguments: Sequence[object], values: Sequence[Any]
    ) -> Array:
        dtypes = argument_dtypes(function, arguments)
        result = np.asarray(function.on_arrays(*map(convert_array, values, dtypes)))
        self.counts["operations"] += result.size
        return result

    def compute(self, function: Function, arguments: Sequence[object]) -> Any:
        result = self._apply(function, arguments, [self._evaluate(each, {}) for each in arguments])
        return Vector(result) if result.ndim else _number(result)

    def read(self, element: View) -> Any:
        return _number(self._read(element))

    def assign(self, *pairs: tuple[View, object]) -> None:
        known: dict[int, object] = {}
        results = [self._evaluate(source, known) for _, source in pairs]
        for (target, source), result in zip(pairs, results, strict=True):
            _refuse_overlap(target, views_in(source), may_coincide=True)
            self._write(target, result)

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any:
        values = self._evaluate(source, {}).reshape(-1)
        return _number(self._reduce(how, values, REGISTERS * self.lanes))

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None:
        _refuse_overlap(out, views_in(source), may_coincide=False)
        values = np.moveaxis(self._evaluate(source, {}), axis, 0)
        lanes = REGISTERS * self.lanes if axis == source.ndim - 1 else 1
        self._write(out, self._reduce(how, values, lanes))

    def _reduce(self, how: Reduction, values: Array, lanes: int) -> Array:
        """Along the first axis, with the roundings of the compiled code, if not its very bits."""
        self.counts["operations"] += values.size
        if how.method in ("max", "min"):
            return np.asarray(getattr(values, how.method)(0, initial=identity(how)))
        terms = _in_groups(convert_array(values, how.dtype).astype(how.dtype), lanes)
        if how.method == "pairwise":
            by_lane = _tree_sum(terms)
        elif how.method == "compensated":
            by_lane = _compensated_sum(terms.astype(np.float64)).astype(how.dtype)
        else:
            by_lane = np.add.accumulate(terms, dtype=how.dtype)[-1]
        return np.asarray(_tree_sum(by_lane)).astype(widened(how.dtype))

    def gemm(self, a: View, b: View, total: View) -> None:
        unit = self.device.tile_alignment
        for matrix in (a, b, total):
            if any(side % unit for side in matrix.shape):
                raise Misuse(
                    f"misaligned tile: gemm got {matrix.memory.name} with shape {matrix.shape}, "
                    f"but on {self.device.name} each side must be a multiple of {unit}."
                )
        _refuse_overlap(total, [a, b], may_coincide=False)
        left, right = (self._read(m).astype(gemm_dtype(a, b, total)) for m in (a, b))
        self.counts["operations"] += 2 * total.size * a.shape[1]
        self._write(total, self._read(total) + left @ right)

    def load(self, source: View, fill: float) -> Vector:
        lanes = np.full(self.lanes, convert_array(fill, widened(source.dtype)))
        lanes[: source.shape[0]] = self._read(source)
        return Vector(lanes)

    def store(self, target: View, vector: Vector) -> None:
        self._write(target, vector.value[: target.shape[0]])

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector:
        return Vector(np.array(numbers).astype(dtype))

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        return Vector(np.concatenate([a.value, b.value])[[*picks]])


def _in_groups(terms: Array, size: int) -> Array:
    """The first axis as (groups, size), filled up with zeros."""
    padded = np.zeros((max(1, -(-len(terms) // size)) * size, *terms.shape[1:]), terms.dtype)
    padded[: len(terms)] = terms
    return padded.reshape(len(padded) // size, size, *terms.shape[1:])


def _compensated_sum(terms: Array) -> Array:
    """Along the first axis: the running sum, and then all that its additions lost."""
    running = np.add.accumulate(terms)
    lost = two_sum(running[:-1], terms[1:])[1].sum(0)
    return np.asarray(running[-1] + np.where(np.isfinite(lost), lost, 0))


def _tree_sum(terms: Array) -> Any:
    while len(terms) > 1:
        pairs = _in_groups(terms, 2)
        terms = pairs[:, 0] + pairs[:, 1]
    return terms[0]


def _refuse_overlap(target: View, sources: Iterable[View], *, may_coincide: bool) -> None:
    """Compiled code writes as it goes, so it would read some of what it has just written."""
    for source in sources:
        if source.memory is target.memory:
            is_same = (source.start, source.shape) == (target.start, target.shape) and all(
                n == 1 or a == b
                for n, a, b in zip(source.shape, source.strides, target.strides, strict=True)
            )
            if not (is_same and may_coincide) and np.shares_memory(
                parts(source)[0], parts(target)[0]
            ):
                raise Misuse(
                    f"this writes a part of {target.memory.name} while it reads another that "
                    "overlaps it. Use a second buffer."
                )
