"""`Value`: a number or a vector of numbers in the code being generated.

Arithmetic is IEEE, operation by operation: nothing is contracted or reordered unless a kernel
writes `fma`. That is what gives edge tiles the same bits as full ones.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from dynops.core.dtypes import DType
from dynops.core.target import Target

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
CONSTANTS = (int, float, np.integer, np.floating, np.bool_)

_BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
TARGET: ContextVar[Target] = ContextVar("target")  # what is being compiled for


@contextlib.contextmanager
def emitting_to(function: ir.Function, target: Target) -> Iterator[None]:
    """Make a function the one that `emit` appends to, for the length of a `with` block."""
    tokens = _BUILDER.set(ir.IRBuilder(function.append_basic_block())), TARGET.set(target)
    try:
        yield
    finally:
        _BUILDER.reset(tokens[0])
        TARGET.reset(tokens[1])


def emit() -> ir.IRBuilder:
    """The builder that appends instructions to the function being compiled."""
    return _BUILDER.get()


@functools.cache
def llvm_type(dtype: DType, lanes: int | None = None) -> ir.Type:
    """The LLVM type of a scalar, or with `lanes` of a vector."""
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


WORD_TYPE = llvm_type(INT64)


def type_suffix(dtype: DType, lanes: int | None) -> str:
    """A type as the names of LLVM's intrinsics spell it, such as "v8f32"."""
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return f"v{lanes}{element}" if lanes else element


def intrinsic(name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic, declaring it on first use."""
    module = emit().module
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return emit().call(module.globals.get(name) or ir.Function(module, signature, name), args)


Real: TypeAlias = "Value | float"  # a run-time number or vector, or a constant
Operation = Callable[["Value", Real], "Value"]


def _arithmetic(
    floats: str | None, signed: str | None, unsigned: str | None = None
) -> tuple[Operation, Operation]:
    """An operator and its reflection, from the instruction for each kind of number."""

    def apply(left: Real, right: Real) -> Value:
        a, b = unify(left, right)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if name is None:
            raise TypeError(f"this operator is not defined for {a.dtype} values")
        return Value(getattr(emit(), name)(a.ir, b.ir), a.dtype)

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Real, right: Real) -> Value:
        a, b = unify(left, right)
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # NaN != NaN, as in Python
        name = {"f": floats, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(getattr(emit(), name)(symbol, a.ir, b.ir), BOOL)

    return apply


class Value:
    """A run-time scalar or vector, whose operators emit instructions.

    A scalar or a Python number that is combined with a vector is repeated in every lane.
    """

    def __init__(self, value: ir.Value, dtype: DType) -> None:
        self.ir = value
        self.dtype = dtype
        self.lanes: int | None = getattr(value.type, "count", None)  # None for a scalar

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", None)
    __and__, __rand__ = _arithmetic(None, "and_")
    __or__, __ror__ = _arithmetic(None, "or_")
    __xor__, __rxor__ = _arithmetic(None, "xor")
    __lshift__, __rlshift__ = _arithmetic(None, "shl")
    __rshift__, __rrshift__ = _arithmetic(None, "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))
    __hash__ = None  # type: ignore[assignment]

    def __floordiv__(self, other: Value | int) -> Value:
        """Divide integers and round down, as Python does. A division by zero gives 0."""
        if type(other) is int and other > 0 and other & (other - 1) == 0:  # a power of two
            return self >> other.bit_length() - 1
        a, b = unify(self, other)
        is_signed = a.dtype.kind == "i"
        # The hardware would trap on 0, and may on -1. For those two, the quotient is a * b.
        safe = select((b == 0) | (b == -1 if is_signed else False), 1, b)
        if not is_signed:
            return select(b == 0, 0, Value(emit().udiv(a.ir, safe.ir), a.dtype))
        quotient, rest = (Value(f(a.ir, safe.ir), a.dtype) for f in (emit().sdiv, emit().srem))
        is_rounded_up = (rest != 0) & ((a ^ safe) < 0)
        return select(safe != b, a * b, quotient - is_rounded_up.astype(a.dtype))

    def __divmod__(self, other: Value | int) -> tuple[Value, Value]:
        quotient = self // other
        return quotient, self - quotient * other

    def __mod__(self, other: Value | int) -> Value:
        return divmod(self, other)[1]

    def __rfloordiv__(self, other: int) -> Value:
        return lift(other, self.dtype, self.lanes) // self

    def __rmod__(self, other: int) -> Value:
        return lift(other, self.dtype, self.lanes) % self

    def __abs__(self) -> Value:
        return self.call("llvm.fabs") if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __neg__(self) -> Value:
        negate = emit().fneg if self.dtype.kind == "f" else emit().neg
        return Value(negate(self.ir), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a generator cannot branch on a run-time value; use select() or @inline")

    def __getitem__(self, lane: int) -> Value:
        return Value(emit().extract_element(self.ir, lift(lane, INT32).ir), self.dtype)

    def view(self, dtype: DTypeLike) -> Value:
        """Read the same bits as another dtype. A vector keeps its size, not its lane count."""
        dtype = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(emit().bitcast(self.ir, llvm_type(dtype, lanes)), dtype)

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert the number to another dtype."""
        source, dtype = self.dtype, np.dtype(dtype)
        wider = dtype.itemsize > source.itemsize or source == BOOL
        if source == dtype:
            return self
        if source.kind == "f" and dtype.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = ("sext" if source.kind == "i" else "zext") if wider else "trunc"
        return Value(getattr(emit(), name)(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def call(self, name: str, *others: Value) -> Value:
        """Apply an LLVM intrinsic that is overloaded on this value's type."""
        suffix = type_suffix(self.dtype, self.lanes)
        operands = [value.ir for value in (self, *others)]
        return Value(intrinsic(f"{name}.{suffix}", self.ir.type, *operands), self.dtype)


def as_integer(word: ir.Value) -> int:
    """A 64-bit word as a kernel's ordinary integer, which kernels annotate as `int`."""
    return cast(int, Value(word, INT64))


class Composite:
    """A dataclass that can hold values. `joins.py` merges it field by field where paths meet."""


class Wrapper(Composite):
    """A value under a language's own rules, such as a number in the tile language."""

    value: Value


def unwrapped(item: object) -> object:
    """The `Value` inside a `Wrapper`. Any other item is returned as it is."""
    return item.value if isinstance(item, Wrapper) else item


def weak(number: object) -> bool | int | float:
    """A Python zero of a number's kind: bool, int or float.

    In `numpy.result_type` such a number is weak: it takes the precision of the others.
    """
    if isinstance(value := unwrapped(number), Value | np.generic):
        return {"b": False, "f": 0.0}.get(value.dtype.kind, 0)
    return False if isinstance(number, bool) else 0.0 if isinstance(number, float) else 0


def _constant(number: float, dtype: DType, lanes: int | None) -> Value:
    constant = ir.Constant(llvm_type(dtype), dtype.type(number).item())
    if lanes:
        constant = ir.Constant(llvm_type(dtype, lanes), [constant] * lanes)
    return Value(constant, dtype)


_integer = functools.lru_cache(4096)(_constant)  # a cache of floats would take -0.0 for 0.0


@functools.lru_cache(1024)
def _shuffle_mask(picks: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(llvm_type(INT32, len(picks)), list(picks))


def lift(number: Any, dtype: DType, lanes: int | None = None) -> Value:
    """Convert a Python number, a scalar or a vector to a value of the given dtype and lanes."""
    if not isinstance(number, Value):
        return (_integer if type(number) is int else _constant)(number, dtype, lanes)
    if number.lanes is not None:
        if (number.dtype, number.lanes) != (dtype, lanes):
            raise TypeError(f"expected {lanes} x {dtype}, got {number.lanes} x {number.dtype}")
        return number
    scalar = number.astype(dtype)
    if lanes is None:
        return scalar
    blank = ir.Constant(llvm_type(dtype, 1), ir.Undefined)
    single = Value(emit().insert_element(blank, scalar.ir, lift(0, INT32).ir), dtype)
    return shuffle(single, single, [0] * lanes)


def unify(*numbers: Real) -> list[Value]:
    """Give numbers one type: the vector's if there is one, else the scalars' common type."""
    vectors = [number for number in numbers if isinstance(number, Value) and number.lanes]
    if vectors:
        dtype, lanes = vectors[0].dtype, vectors[0].lanes
    else:
        dtypes = (n.dtype if isinstance(n, Value | np.generic) else weak(n) for n in numbers)
        dtype, lanes = np.result_type(*dtypes), None
    return [lift(number, dtype, lanes) for number in numbers]


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    """A vector of chosen lanes, which are numbered through `a` and then through `b`."""
    return Value(emit().shuffle_vector(a.ir, b.ir, _shuffle_mask(tuple(picks))), a.dtype)


def select(mask: Value, if_true: Real, if_false: Real) -> Value:
    """Take `if_true` where the mask is set, and `if_false` elsewhere."""
    a, b = unify(if_true, if_false)
    if mask.lanes:
        a, b = lift(a, a.dtype, mask.lanes), lift(b, b.dtype, mask.lanes)
    return Value(emit().select(mask.ir, a.ir, b.ir), a.dtype)


def branch(condition: object) -> tuple[ir.Block, ir.Block]:
    """End the current block with a test. Returns the two new blocks: for true, and for false."""
    blocks, value = (emit().append_basic_block(), emit().append_basic_block()), unwrapped(condition)
    is_number = isinstance(value, Value) and value.dtype != BOOL
    emit().cbranch(lift(value != 0 if is_number else value, BOOL).ir, *blocks)
    return blocks


@dataclass(frozen=True)
class LoopRange:
    """A `range` whose bounds may be run-time values. A loop over it sees `item(position)`."""

    start: int
    stop: int
    step: int
    item: Callable[[int], object] = lambda position: position

    @classmethod
    def of(cls, *bounds: int) -> LoopRange:
        """Make one from the arguments of `range`."""
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        return cls(start, stop, step)

    def __iter__(self) -> Iterator[object]:
        return map(self.item, range(self.start, self.stop, self.step))

    def __reversed__(self) -> LoopRange:
        count = -((self.start - self.stop) // self.step)
        return LoopRange(count - 1, -1, -1, lambda turn: self.item(self.start + turn * self.step))

    def continues(self, position: int) -> bool:
        """Whether a position is still short of the stop, in the direction of the step."""
        if type(self.step) is int:
            return position < self.stop if self.step > 0 else position > self.stop
        flip = self.step >> 63  # -1 for a negative step; flipping all bits reverses the order
        return position ^ flip < self.stop ^ flip

    def enumerated(self, start: int = 0) -> LoopRange:
        """Pair each item with its number, as `enumerate` does."""

        def item(position: int) -> tuple[int, object]:
            return start + (position - self.start) // self.step, self.item(position)

        return LoopRange(self.start, self.stop, self.step, item)
