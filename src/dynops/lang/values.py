"""`Value`: a number or a vector of numbers in the code being generated.

Arithmetic is IEEE, operation by operation: nothing is contracted or reordered unless a kernel
writes `fma`. That is what gives edge tiles the same bits as full ones.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir

from dynops.core.device import Target
from dynops.core.dtypes import DType

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)

_BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
TARGET: ContextVar[Target] = ContextVar("target")  # what is being compiled for


@contextlib.contextmanager
def emitting_to(builder: ir.IRBuilder) -> Iterator[None]:
    token = _BUILDER.set(builder)
    try:
        yield
    finally:
        _BUILDER.reset(token)


def emit() -> ir.IRBuilder:
    """Where instructions go right now."""
    return _BUILDER.get()


def llvm_type(dtype: DType, lanes: int | None = None) -> ir.Type:
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def intrinsic(name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic, declaring it on first use."""
    module = emit().module
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return emit().call(module.globals.get(name) or ir.Function(module, signature, name), args)


Operation = Callable[["Value", Any], "Value"]


def _arithmetic(
    floats: str | None, signed: str | None, unsigned: str | None = None
) -> tuple[Operation, Operation]:
    """An operator and its reflection, from the instruction for each kind of number."""

    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if name is None:
            raise TypeError(f"this operator is not defined for {a.dtype} values")
        return Value(getattr(emit(), name)(a.ir, b.ir), a.dtype)

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # NaN != NaN, as in Python
        name = {"f": floats, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(getattr(emit(), name)(symbol, a.ir, b.ir), BOOL)

    return apply


class Value:
    """Operators emit instructions. A scalar or Python number beside a vector fills every lane."""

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

    def __neg__(self) -> Value:
        negate = emit().fneg if self.dtype.kind == "f" else emit().neg
        return Value(negate(self.ir), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a generator cannot branch on a run-time value; use select() or a kernel")

    def __getitem__(self, lane: int) -> Value:
        return Value(emit().extract_element(self.ir, lift(lane, INT32).ir), self.dtype)

    def view(self, dtype: Any) -> Value:
        """The same bits as another dtype. A vector's lanes change in number to keep its size."""
        dtype = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(emit().bitcast(self.ir, llvm_type(dtype, lanes)), dtype)

    def astype(self, dtype: Any) -> Value:
        """The same number as another dtype."""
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
        vector = f"v{self.lanes}" if self.lanes else ""
        suffix = f"{vector}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        operands = [value.ir for value in (self, *others)]
        return Value(intrinsic(f"{name}.{suffix}", self.ir.type, *operands), self.dtype)


def lift(number: Any, dtype: DType, lanes: int | None = None) -> Value:
    """A Python number, scalar or vector as a value of the given dtype and lanes."""
    if not isinstance(number, Value):
        constant = ir.Constant(llvm_type(dtype), dtype.type(number).item())
        if lanes is not None:
            constant = ir.Constant(llvm_type(dtype, lanes), [constant] * lanes)
        return Value(constant, dtype)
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


def unify(*numbers: Any) -> list[Value]:
    """Give numbers one type: the vector's if there is one, else the scalars' common type."""
    values = [number for number in numbers if isinstance(number, Value)]
    vectors = [value for value in values if value.lanes]
    if vectors:
        dtype, lanes = vectors[0].dtype, vectors[0].lanes
    else:
        dtype = np.result_type(*(n.dtype if isinstance(n, Value) else n for n in numbers))
        lanes = None
    return [lift(number, dtype, lanes) for number in numbers]


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    """The chosen lanes of `a` followed by `b`."""
    mask = ir.Constant(llvm_type(INT32, len(picks)), list(picks))
    return Value(emit().shuffle_vector(a.ir, b.ir, mask), a.dtype)


def select(mask: Value, if_true: Any, if_false: Any) -> Value:
    a, b = unify(if_true, if_false)
    if mask.lanes:
        a, b = lift(a, a.dtype, mask.lanes), lift(b, b.dtype, mask.lanes)
    return Value(emit().select(mask.ir, a.ir, b.ir), a.dtype)
