"""The vector loop: walking tiles along their last axis, one vector at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from llvmlite import ir

from dynops.compiler import pointers, simd
from dynops.compiler.flow import only_if
from dynops.compiler.pointers import ADDRESS, Bytes, Pointer
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.flow import Variable, either, loop, pointer, value_of
from dynops.compiler.tiles.functions import GATHER, bits_dtype, from_bits, to_bits
from dynops.compiler.tiles.operands import Expression, Number, Tile, argument_dtypes, lesser
from dynops.compiler.tiles.views import View
from dynops.compiler.values import (
    BOOL,
    INT32,
    INT64,
    Value,
    emit,
    intrinsic,
    lift,
    llvm_type,
    select,
    type_suffix,
)
from dynops.core.dtypes import DType

Access = Literal["whole", "masked", "strided"]


def views_in(*items: object) -> list[View]:
    """Every view that some expressions read, each once."""
    found, pending = dict[int, object](), [*items]
    while pending:
        item = pending.pop()
        if id(item) not in found:
            found[id(item)] = item
            pending += item.arguments if isinstance(item, Expression) else ()
            pending += item if isinstance(item, Parts) else ()
    return [item for item in found.values() if isinstance(item, View)]


def _stretches(tile: Tile) -> bool:
    """Whether a tile has the same element all along a row."""
    return not tile.ndim or tile.sides[-1] is None


@dataclass(frozen=True)
class VectorSlice:
    """A run of up to `lanes` elements in one row, which can be loaded from or stored to any view.

    A view with fewer axes than the index stretches. `access` says how memory is reached: as a whole
    vector, under a mask, or element by element.
    """

    index: tuple[Any, ...]  # the index of the first element
    lanes: int
    count: Any  # how many lanes hold elements
    access: Access

    @property
    def mask(self) -> Value:
        """Which lanes hold elements."""
        inside: Value = simd.VectorType(INT32, self.lanes).counting() < value_of(self.count, INT32)
        return inside

    def _address(self, view: View) -> Bytes:
        """The address of the slice's first element in a view."""
        pairs = zip(self.index[::-1], view.strides[::-1], strict=False)
        offsets: list[Any] = [value_of(position * stride, INT64) for position, stride in pairs]
        address = pointer(view.start)
        for offset in offsets[::-1]:
            address += offset
        return address

    def _address_value(self, view: View) -> Value:
        """The first element's address, as an integer."""
        return cast(Value, pointers.address_of(self._address(view)))

    def _masked(self, operation: str, bits: Value, *rest: ir.Value, mask: Value) -> ir.Value:
        """Emit a masked load, store or gather. `bits` are stored, or fill the unloaded lanes."""
        addresses = f"v{self.lanes}p0" if operation == "gather" else "p0"
        name = f"llvm.masked.{operation}.{type_suffix(bits.dtype, bits.lanes)}.{addresses}"
        rest = *rest, lift(1, INT32).ir, mask.ir  # the 1 is the alignment
        if operation == "store":
            return intrinsic(name, ir.VoidType(), bits.ir, *rest)
        return intrinsic(name, bits.ir.type, *rest, bits.ir)

    def _with_both_parts(self, view: View) -> tuple["VectorSlice", View]:
        """Widen a view of one part of complex elements to a real view of both, with its slice."""
        size, (*row, column) = view.dtype.itemsize, self.index
        start, strides = view.start - (view.memory.part or 0) * size, (*view.strides[:-1], size)
        both = View(replace(view.memory, part=None), start, view.sides, strides)
        return VectorSlice((*row, 2 * column), 2 * self.lanes, 2 * self.count, self.access), both

    def _is_interleaved(self, view: View) -> bool:
        """Whether a view is one part of dense complex elements, best reached with the other."""
        return view.memory.part is not None and self.access != "strided" and self.lanes > 1

    def _one_by_one(self, view: View, spill: Variable) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Loop over the elements. Yields the address of each, and that of its lane in `spill`."""
        lanes: Pointer[int] = Pointer(spill.ir, bits_dtype(view.dtype))
        first = self._address(view)
        for lane in loop(0, self.count):
            yield (first + (lane * view.strides[-1]).value).ir, (lanes + cast(int, lane.value)).ir

    def load_bits(self, view: View) -> Value:
        """Load the slice's elements from a view, as unsigned integers."""
        vector = simd.VectorType(bits_dtype(view.dtype), self.lanes)
        if view.memory.role == "range":
            steps = vector.counting() * value_of(0 if _stretches(view) else view.strides[-1], INT64)
            return steps + self._address_value(view)
        if _stretches(view):
            return vector.broadcast(self._address(view))
        if self._is_interleaved(view):
            wide, both = self._with_both_parts(view)
            return simd.deinterleave(wide.load_bits(both))[view.memory.part or 0]
        if self.access == "whole":
            return vector.load(self._address(view))
        zeros = vector.splat(0)
        if self.access == "masked":
            loaded = self._masked("load", zeros, self._address(view).ir, mask=self.mask)
            return Value(loaded, vector.dtype)
        spill = Variable(zeros)
        for address, lane in self._one_by_one(view, spill):
            pointers.store(lane, pointers.load(address, llvm_type(vector.dtype)))
        return spill.get()

    def _gather_bits(self, base: View, offsets: Value, are_equal: bool) -> Value:
        """Load each lane from its own offset, in bytes, from the slice's start in `base`."""
        if are_equal:
            return self.load_bits(replace(base, start=base.start + Number(offsets[0])))
        addresses = ir.VectorType(ADDRESS, self.lanes)
        zeros = simd.VectorType(bits_dtype(base.dtype), self.lanes).splat(0)
        each = emit().inttoptr((offsets + self._address_value(base)).ir, addresses)
        return Value(self._masked("gather", zeros, each, mask=self.mask), zeros.dtype)

    def store_parts(self, view: View, real: Value, imag: Value) -> None:
        """Store the bits of both parts of complex elements."""
        reals, imags = cast(tuple[View, View], view.parts)
        if self._is_interleaved(reals):
            wide, both = self._with_both_parts(reals)
            wide.store_bits(both, simd.interleave(real, imag))
        else:
            self.store_bits(reals, real)
            self.store_bits(imags, imag)

    def store_bits(self, view: View, bits: Value) -> None:
        """Store elements, given as unsigned integers, in the slice's part of a view."""
        if self._is_interleaved(view):
            wide, both = self._with_both_parts(view)
            is_real = view.memory.part == 0
            own = simd.VectorType(BOOL, wide.lanes).repeating(is_real, not is_real)
            twice = simd.interleave(bits, bits)
            if self.access == "whole" and view.memory.role == "local":  # masked stores can be slow
                wide.store_bits(both, select(own, twice, wide.load_bits(both)))
            else:
                wide._masked("store", twice, wide._address(both).ir, mask=wide.mask & own)
        elif self.access == "whole":
            simd.store(self._address(view), bits)
        elif self.access == "masked":
            self._masked("store", bits, self._address(view).ir, mask=self.mask)
        else:
            for address, lane in self._one_by_one(view, Variable(bits)):
                pointers.store(address, pointers.load(lane, llvm_type(bits.dtype)))

    def evaluate(self, item: object, known: dict[int, Value] | None = None) -> Value:
        """Compute the slice of a view or an expression. `known` holds results so far, by id."""
        known = {} if known is None else known
        if id(item) in known:
            return known[id(item)]
        if isinstance(item, View):
            value = from_bits(self.load_bits(item), item.dtype)
        elif isinstance(item, Expression) and item.function is GATHER:
            base, offsets = item.arguments
            bits = self._gather_bits(base, self.evaluate(offsets, known), _stretches(offsets))
            value = from_bits(bits, base.dtype)
        elif isinstance(item, Expression):
            dtypes = argument_dtypes(item.function, item.arguments)
            arguments = [
                self.evaluate(each, known) if isinstance(each, View | Expression) else each
                for each in item.arguments
            ]
            values = [value_of(*pair, self.lanes) for pair in zip(arguments, dtypes, strict=True)]
            value = item.function.on_values(*values)
        else:
            return value_of(item, lanes=self.lanes)
        return known.setdefault(id(item), value)

    def bits_for(
        self, stored: DType, source: object, known: dict[int, Value] | None = None
    ) -> Value:
        """Compute the slice of a source, as the bits of a dtype."""
        if isinstance(source, View) and source.dtype == stored:
            return self.load_bits(source)  # unchanged, even if it is a signalling NaN
        return to_bits(self.evaluate(source, known), stored)


def is_dense(view: View, axis: int = -1) -> Any:
    """Whether a view's elements lie side by side along an axis. It may be a run-time condition."""
    return view.memory.role == "range" or view.strides[axis] == view.memory.pitch


def vector_loop(
    row: tuple[Number, ...], length: int, views: Sequence[View], lanes: int, unroll: int = 1
) -> Iterator[VectorSlice]:
    """Loop over a row in slices: whole vectors and a masked end, or strided if a view is.

    Unless the loop is unrolled, the slices are the same for any strides, so that sums keep their
    order.
    """
    dense: Any = True
    for view in views:
        dense &= _stretches(view) or is_dense(view)
    for is_all_dense in either(dense):
        if not is_all_dense:
            for column in loop(0, length, lanes):
                yield VectorSlice((*row, column), lanes, lesser(lanes, length - column), "strided")
            continue
        whole = 0
        for width in dict.fromkeys((unroll * lanes, lanes)):
            # A width is a power of two, so the mask rounds the length down to a multiple of it.
            start, whole = whole, length & -width
            for column in loop(start, whole, width):
                yield VectorSlice((*row, column), width, width, "whole")
        with only_if(whole < length):
            yield VectorSlice((*row, whole), lanes, length - whole, "masked")


def element(index: tuple[int | Number, ...] = (0,)) -> VectorSlice:
    """The slice of one element, by default that of a view with no axes."""
    return VectorSlice(index, 1, 1, "whole")


def single_vector(view: View, lanes: int) -> Iterator[VectorSlice]:
    """The slice of a view that fits one vector, in a branch for each way to access it."""
    for dense in either(is_dense(view)):
        for whole in either(dense and view.shape[0] == lanes):
            access: Access = "whole" if whole else "masked" if dense else "strided"
            yield VectorSlice((0,), lanes, view.shape[0], access)
