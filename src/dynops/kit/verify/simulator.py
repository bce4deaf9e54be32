"""The machine that runs a tile kernel as plain Python."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from dynops.compiler.places import Misuse, calling_place, located
from dynops.compiler.tiles.arithmetic import gemm_dtype
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.functions import GATHER, Function, convert_array, two_sum, widened
from dynops.compiler.tiles.machine import Reduction
from dynops.compiler.tiles.operands import Expression, Tile, Vector, argument_dtypes
from dynops.compiler.tiles.reduction_codegen import PARTIALS
from dynops.compiler.tiles.reductions import identity
from dynops.compiler.tiles.vector_loop import views_in
from dynops.compiler.tiles.views import View
from dynops.core.device import host_device
from dynops.core.dtypes import Array, DType
from dynops.core.spec import ceil_div
from dynops.kit.define.devices import Profile, host_profile
from dynops.kit.verify.numbers import as_number
from dynops.kit.verify.watching import Access, Traffic


class _Pass:
    """One evaluation of some expressions, in which a part that they share is computed once."""

    def __init__(self, simulator: "Simulator") -> None:
        self._simulator, self._known = simulator, dict[int, Array]()
        # Each read so far, by the id of its view, with the time when its data was last written.
        self._reads: dict[int, tuple[Access, int]] = {}

    def _load(self, access: Access) -> Array:
        values, time = self._simulator.traffic.load(access)
        self._reads[id(access.view)] = access, time
        return values

    def evaluate(self, item: object) -> Array:
        if not isinstance(item, Tile):
            return cast(Array, item.value if isinstance(item, Vector) else item)
        if id(item) not in self._known:
            self._known[id(item)] = (
                self._load(Access(item))
                if isinstance(item, View)
                else self._compute(cast(Expression, item))
            )
        return self._known[id(item)]

    def whole(self, tile: Tile | Vector) -> Array:
        """Evaluate a tile, with its broadcast axes at their full length."""
        values = self.evaluate(tile)
        return np.broadcast_to(values, tile.shape) if isinstance(tile, Tile) else values

    def _compute(self, expression: Expression) -> Array:
        arguments = expression.arguments
        if expression.function is GATHER:
            result = self._load(Access(arguments[0], self.evaluate(arguments[1])))
        else:
            values = [*map(self.evaluate, arguments)]
            result = self._simulator.apply(expression.function, arguments, values)
        for access, time in (self._reads[id(x)] for x in arguments if isinstance(x, View)):
            if time > expression.born:
                self._simulator.warn_of_overwriting(access.view.name)
        return result

    def write(self, target: View, values: object, *, may_coincide: bool) -> None:
        """Store values, unless the target overlaps something that this pass has read.

        Compiled code writes as it goes, so it would read some of what it has just written. With
        `may_coincide`, a source that is exactly the target is allowed.
        """
        for source, _ in self._reads.values():
            is_same = may_coincide and source.offsets is None and _coincide(source.view, target)
            if not is_same and source.memory.role != "range" and source.overlaps(Access(target)):
                raise Misuse(
                    f"this writes a part of {target.name} while it reads another that overlaps "
                    "it. Use a second buffer."
                )
        self._simulator.traffic.store(Access(target), values)


def _coincide(a: View, b: View) -> bool:
    """Whether two views have the same elements in the same order."""
    return (a.start, a.shape) == (b.start, b.shape) and all(
        n == 1 or own == other for n, own, other in zip(a.shape, a.strides, b.strides, strict=True)
    )


class Simulator:
    """The tile language's `Machine`, implemented with NumPy on watched memory."""

    def __init__(self, device: Profile) -> None:
        self.device, self.lanes, self.traffic = device, host_device().lanes(4), Traffic()
        self.warnings: dict[str, None] = {}  # in the order met

    @property
    def clock(self) -> int:
        return self.traffic.clock

    def warn_of_overwriting(self, name: str) -> None:
        message = (
            f"an expression is computed here, but {name} has been overwritten since it was "
            "written down. It reads the new values, where NumPy would have used the old ones."
        )
        self.warnings[located(message, calling_place())] = None

    def require(self, holds: object, message: str, *numbers: int) -> None:
        if not holds:
            raise Misuse(message.format(*numbers))

    def repeat(self, count: int) -> Iterable[int]:
        return range(count)

    def apply(
        self, function: Function, arguments: Sequence[object], values: Sequence[Array]
    ) -> Array:
        dtypes = argument_dtypes(function, arguments)
        result = np.asarray(function.on_arrays(*map(convert_array, values, dtypes)))
        self.traffic.counts["operations"] += result.size
        return result

    def compute(self, function: Function, arguments: Sequence[object]) -> object:
        result = self.apply(function, arguments, [*map(_Pass(self).evaluate, arguments)])
        return Vector(result) if result.ndim else as_number(result)

    def read(self, element: Tile) -> object:
        return as_number(_Pass(self).evaluate(element))

    def assign(self, *pairs: tuple[View, object]) -> None:
        real, own = list[tuple[View, object]](), _Pass(self)
        for target, source in pairs:
            if isinstance(source, Parts):
                real += zip(cast(Iterable[View], target.parts), source, strict=True)
            else:
                real.append((target, source))
        for target, values in [(target, own.evaluate(source)) for target, source in real]:
            own.write(target, values, may_coincide=True)

    def reduce(self, how: Reduction, source: Tile | Vector) -> object:
        values = _Pass(self).whole(source).reshape(-1)
        return as_number(self._reduce(how, values, PARTIALS))

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None:
        values = np.moveaxis((own := _Pass(self)).whole(source), axis, 0)
        lanes = PARTIALS if axis == source.ndim - 1 else 1
        own.write(out, self._reduce(how, values, lanes), may_coincide=False)

    def _reduce(self, how: Reduction, values: Array, lanes: int) -> Array:
        """Reduce the first axis, rounding as the compiled code does, if not to its very bits.

        The compiled code keeps `lanes` partial sums, and adds them in a tree at the end.
        """
        self.traffic.counts["operations"] += values.size
        if how.method in ("max", "min"):
            return np.asarray(getattr(values, how.method)(0, initial=identity(how)))
        terms = _in_groups(convert_array(values, how.dtype).astype(how.dtype), lanes)
        if how.method == "pairwise":
            by_lane = _tree_sum(terms)
        elif how.method == "compensated":
            by_lane = _compensated_sum(terms.astype(np.float64)).astype(how.dtype)
        else:
            by_lane = np.add.accumulate(terms, dtype=how.dtype)[-1]
        return _tree_sum(by_lane).astype(widened(how.dtype))

    def scan(self, dtype: DType, source: Tile, axis: int, out: View) -> None:
        terms = np.broadcast_to((own := _Pass(self)).evaluate(source), out.shape)
        self.traffic.counts["operations"] += terms.size
        sums = np.add.accumulate(convert_array(terms, dtype).astype(dtype), axis, dtype)
        own.write(out, sums.astype(widened(dtype)), may_coincide=True)

    def gemm(self, a: Tile, b: Tile, total: View, accumulate: bool) -> None:
        for matrix in (a, b, total):
            self._check_for_gemm(matrix)
        own, is_exact = _Pass(self), total.dtype.kind == "i"
        dtype = np.dtype(float) if is_exact else gemm_dtype(a, b, total)
        left, right = own.whole(a).astype(dtype), own.whole(b).astype(dtype)
        self.traffic.counts["operations"] += 2 * total.size * a.shape[1]
        product = (left @ right).astype(np.int64) if is_exact else left @ right
        before = _Pass(self).evaluate(total) if accumulate else 0
        own.write(total, before + product, may_coincide=False)

    def _check_for_gemm(self, matrix: Tile) -> None:
        device = self.device
        outside = [v.name for v in views_in(matrix) if v.memory.role not in ("local", "range")]
        if outside and device != host_profile(host_device()):
            raise Misuse(
                f"gemm from global memory: {outside[0]} is not on the chip, as {device.name} "
                "needs it to be. Go through a local buffer."
            )
        if any(side % device.tile_alignment for side in matrix.shape):
            raise Misuse(
                f"misaligned tile: gemm got {matrix.name} with shape {matrix.shape}, but on "
                f"{device.name} each side must be a multiple of {device.tile_alignment}."
            )

    def load(self, source: View, fill: float) -> Vector:
        lanes = np.full(self.lanes, convert_array(fill, widened(source.dtype)))
        lanes[: source.shape[0]] = _Pass(self).evaluate(source)
        return Vector(lanes)

    def store(self, target: View, vector: Vector) -> None:
        self.traffic.store(Access(target), vector.value[: target.shape[0]])

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector:
        return Vector(np.array(numbers).astype(dtype))

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        return Vector(np.concatenate([a.value, b.value])[[*picks]])


def _in_groups(terms: Array, size: int) -> Array:
    """Split the first axis into (groups, size), padded with zeros."""
    padded = np.zeros((max(1, ceil_div(len(terms), size)) * size, *terms.shape[1:]), terms.dtype)
    padded[: len(terms)] = terms
    return padded.reshape(len(padded) // size, size, *terms.shape[1:])


def _compensated_sum(terms: Array) -> Array:
    """Sum the first axis, and add back all that the additions lost to rounding."""
    running = np.add.accumulate(terms)
    lost = two_sum(running[:-1], terms[1:])[1].sum(0)
    return np.asarray(running[-1] + np.where(np.isfinite(lost), lost, 0))


def _tree_sum(terms: Array) -> Array:
    """Sum the first axis pairwise."""
    while len(terms) > 1:
        pairs = _in_groups(terms, 2)
        terms = pairs[:, 0] + pairs[:, 1]
    return np.asarray(terms[0])
