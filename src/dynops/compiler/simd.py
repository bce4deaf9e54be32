"""Vector types and operations for built-in kernels.

Any number of lanes compiles on any target. A register's worth is fastest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from llvmlite import ir

from dynops.compiler import pointers, values
from dynops.compiler.floats import decode, encode
from dynops.compiler.pointers import Bytes
from dynops.compiler.traced import inline
from dynops.compiler.values import TARGET, Real, Value, lift, llvm_type, shuffle, unify
from dynops.compiler.values import select as select
from dynops.core.dtypes import DType

# Shuffles that stay inside a 128-bit granule of a register are the cheap ones, on every target.
GRANULE_BYTES = 16


@dataclass(frozen=True)
class VectorType:
    """A dtype and a number of lanes. Its loads take byte addresses, which need not be aligned."""

    dtype: DType
    lanes: int

    def __repr__(self) -> str:
        return f"{self.dtype}x{self.lanes}"

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.lanes * self.itemsize

    @property
    def granule(self) -> int:
        """How many lanes fit in a 128-bit granule."""
        return min(self.lanes, GRANULE_BYTES // self.itemsize)

    @property
    def pairs(self) -> int:
        """How many pairs of lanes fit in a granule."""
        return self.granule // 2

    def with_lanes(self, lanes: int) -> VectorType:
        return VectorType(self.dtype, lanes)

    def splat(self, number: Real) -> Value:
        """A vector with one number in every lane."""
        return lift(number, self.dtype, self.lanes)

    def repeating(self, *pattern: float) -> Value:
        """A constant whose lanes cycle through the pattern."""
        lanes = [lift(pattern[lane % len(pattern)], self.dtype).ir for lane in range(self.lanes)]
        return Value(ir.Constant(llvm_type(self.dtype, self.lanes), lanes), self.dtype)

    def counting(self) -> Value:
        """The vector 0, 1, 2 and so on."""
        return self.repeating(*range(self.lanes))

    def load(self, address: Bytes) -> Value:
        return Value(pointers.load(address.ir, llvm_type(self.dtype, self.lanes)), self.dtype)

    def broadcast(self, address: Bytes) -> Value:
        """Load one number into every lane."""
        return self.splat(Value(pointers.load(address.ir, llvm_type(self.dtype)), self.dtype))

    def load_from(self, address: Bytes, stored: DType) -> Value:
        """Load numbers stored as any float dtype, in either byte order, and convert them."""
        return self._convert(self._bits(stored).load(address), stored)

    def broadcast_from(self, address: Bytes, stored: DType) -> Value:
        """Load one number that is stored as any float dtype into every lane."""
        return self._convert(self._bits(stored).broadcast(address), stored)

    def _bits(self, stored: DType) -> VectorType:
        """The type in which to load stored numbers: unsigned integers, if they need converting."""
        is_ready = stored == self.dtype
        return self if is_ready else VectorType(np.dtype(f"u{stored.itemsize}"), self.lanes)

    def _convert(self, bits: Value, stored: DType) -> Value:
        if stored == self.dtype:
            return bits
        if not stored.isnative:
            bits = bits.call("llvm.bswap")
        return decode(bits, stored).astype(self.dtype)


def store(address: Bytes, value: Value) -> None:
    pointers.store(address.ir, value.ir)


@inline
def fill(vector: VectorType, start: Bytes, nbytes: int, number: float) -> None:
    """Fill memory with a number. It writes whole vectors, so it may run past the end."""
    for at in range(0, nbytes, vector.nbytes):
        store(start + at, vector.splat(number))


def store_as(address: Bytes, value: Value, stored: DType) -> None:
    """Round once, to nearest even, to any native float dtype, and store."""
    store(address, encode(value, stored))


def fma(a: Real, b: Real, c: Real) -> Value:
    """Compute `a * b + c`, rounded once where the target has the instruction, and else twice."""
    x, y, z = unify(a, b, c)
    return x.call("llvm.fma", y, z) if TARGET.get().has_fma else x * y + z


class _Bfloat16(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _Bfloat16()  # llvmlite has no such type


def dot_bfloat16(a: Value, b: Value, c: Value) -> Value:
    """Add to `c` the products of the pairs of bfloat16 that each lane of `a` and `b` holds.

    The product of the top halves is added first, then that of the bottom halves. It needs
    AVX512-BF16. It rounds like two FMAs, but flushes subnormals: it takes and gives them as zero.
    """
    halves = ir.VectorType(_BFLOAT16, 2 * _lanes(c))
    factors = [values.emit().bitcast(factor.ir, halves) for factor in (a, b)]
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * _lanes(c)}"
    return Value(values.intrinsic(name, c.ir.type, c.ir, *factors), c.dtype)


class Product(Value):
    """`a * b` that fuses into every addition that uses it."""

    def __init__(self, a: Value, b: Real) -> None:
        super().__init__((a * b).ir, a.dtype)  # dropped by LLVM if only additions follow
        self._factors = a, b

    def __neg__(self) -> Value:
        return Product(-self._factors[0], self._factors[1])

    def __add__(self, other: Real) -> Value:
        return fma(*self._factors, other)

    def __sub__(self, other: Real) -> Value:
        return fma(*self._factors, -other)

    def __rsub__(self, other: Real) -> Any:
        return -self + other

    __radd__ = __add__


def amend(mask: Value, new: Real, old: Value) -> Value:
    """Select as `select` does, for a result that will be stored where `old` was loaded."""
    return for_plain_store(values.select(mask, new, old))


def for_plain_store(chosen: Value) -> Value:
    """Keep LLVM from merging a select and its store, since AMD microcodes that before AVX-512."""
    if TARGET.get().has("avx512f") or not TARGET.get().has("avx"):
        return chosen
    # The fence changes no bits. It only hides the select from LLVM's optimiser.
    return chosen.view(f"f{chosen.dtype.itemsize}").call("llvm.arithmetic.fence").view(chosen.dtype)


def minimum(a: Any, b: Any) -> Any:
    """The lesser of two numbers or vectors. Where a run-time comparison meets a NaN, it is `b`."""
    return select(a < b, a, b) if isinstance(a, Value) or isinstance(b, Value) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    """The greater of two numbers or vectors. Where a run-time comparison meets a NaN, it is `b`."""
    return select(a > b, a, b) if isinstance(a, Value) or isinstance(b, Value) else max(a, b)


def clip(value: Real, low: Real, high: Real) -> Any:
    """Limit a value to the range from `low` to `high`. A NaN comes through."""
    return minimum(high, maximum(low, value))


def lane_bits(mask: Value) -> int:
    """A comparison's outcomes as the bits of an integer, with lane 0 the lowest."""
    bits = values.emit().bitcast(mask.ir, ir.IntType(_lanes(mask)))
    return values.as_integer(values.emit().zext(bits, values.WORD_TYPE))


def first_integer(value: Value) -> int:
    """The value in lane 0, as a kernel's ordinary integer."""
    return cast(int, value[0].astype(values.INT64))


def fold(value: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce a vector to one number, by repeatedly combining its bottom half with its top half."""
    while half := _lanes(value) // 2:
        value = combine(take(value, 0, half), take(value, half, half))
    return value[0]


def least(value: Value) -> Any:
    """The least of a vector's lanes."""
    return fold(value, minimum)


def greatest(value: Value) -> Any:
    """The greatest of a vector's lanes."""
    return fold(value, maximum)


def _lanes(value: Value) -> int:
    if value.lanes is None:
        raise TypeError("expected a vector, got a scalar")
    return value.lanes


def take(value: Value, start: int, count: int) -> Value:
    """Take `count` consecutive lanes. They wrap round, so this can also repeat a short vector."""
    return shuffle(value, value, [(start + i) % _lanes(value) for i in range(count)])


def reverse(value: Value) -> Value:
    return shuffle(value, value, range(_lanes(value))[::-1])


def concatenate(parts: Sequence[Value]) -> Value:
    """Join a power-of-two number of equal vectors."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = concatenate(parts[:half]), concatenate(parts[half:])
    return shuffle(low, high, range(2 * _lanes(low)))


def pick_in_pairs(pairs: Value, first: int, second: int) -> Value:
    """Fill each pair of lanes from its own lanes `first` and `second`; (1, 0) swaps them."""
    picks = [pair + lane for pair in range(0, _lanes(pairs), 2) for lane in (first, second)]
    return shuffle(pairs, pairs, picks)


def interleave(a: Value, b: Value) -> Value:
    """Interleave two vectors into one of twice the lanes: a0 b0 a1 b1 and so on."""
    lanes = _lanes(a)
    return shuffle(a, b, [lane + side for lane in range(lanes) for side in (0, lanes)])


def deinterleave(value: Value) -> tuple[Value, Value]:
    """Split a vector into its even lanes and its odd lanes."""
    lanes = _lanes(value)
    return shuffle(value, value, range(0, lanes, 2)), shuffle(value, value, range(1, lanes, 2))


def transpose(rows: Sequence[Value], unit: int = 1) -> tuple[Value, ...]:
    """Transpose n vectors in blocks of n x n items of `unit` lanes; n is a power of two.

    With n = lanes that is the whole square; with a granule's worth, only cheap shuffles are used.
    """
    count, lanes = len(rows), _lanes(rows[0])
    near = min(count, GRANULE_BYTES // (rows[0].dtype.itemsize * unit))  # items in a granule
    result = list(rows)
    for first in range(0, count, near):
        result[first : first + near] = _zip_rounds(rows[first : first + near], lanes, unit)
    for first in range(near):
        result[first::near] = _zip_rounds(result[first::near], lanes, near * unit)
    return tuple(result)


def _zip_rounds(rows: Sequence[Value], lanes: int, unit: int) -> list[Value]:
    """Transpose n x n blocks of `unit`-lane items: log2(n) rounds of zipping row i with i + n/2."""
    half = len(rows) // 2

    def picks(first_item: int) -> list[int]:
        return [
            side + block + item * unit + lane
            for block in range(0, lanes, len(rows) * unit)
            for item in range(first_item, first_item + half)
            for side in (0, lanes)
            for lane in range(unit)
        ]

    for _ in range(half.bit_length()):
        rows = [shuffle(rows[i], rows[i + half], picks(j)) for i in range(half) for j in (0, half)]
    return list(rows)
