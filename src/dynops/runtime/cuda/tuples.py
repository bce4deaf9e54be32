"""Triton helpers for tuples of tensors, which stand for a thread's registers.

A tensor has one element in each thread, so a tuple of them can be indexed at compile time, as a
tensor cannot. A number is a tuple too: `(real,)` or `(real, imaginary)`. Triton compiles only its
own functions, so this arithmetic cannot be shared with the CPU's.

Triton evaluates a kernel's annotations as it does its body, so those it cannot read are quoted.
Triton 3.6 also tells a helper's variants apart by its flattened arguments alone, so no helper is
called with two nestings of equally many tensors.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Number: TypeAlias = tuple[tl.tensor, ...]
Numbers: TypeAlias = tuple[Number, ...]


@triton.constexpr_function
def padded(count: int) -> int:
    """Round up to a power of two, which every axis of a Triton tensor must be."""
    return 1 << (count - 1).bit_length()


@triton.jit
def constant(value: float, like: tl.tensor) -> tl.tensor:
    """A constant with all the digits of `like`'s dtype. A bare float would be cut to float32."""
    return tl.full((), value, like.dtype)


@triton.jit
def stack(values: "tuple[tl.tensor, ...]") -> tl.tensor:
    """Make 1-D tensors the rows of one tensor, repeating the last up to a power of two."""
    for _ in tl.static_range(padded(len(values)) - len(values)):
        values += (values[len(values) - 1],)
    return tl.trans(tl.reshape(_join_all(values, 0, 1), (values[0].shape[0], len(values))))


@triton.jit
def _join_all(
    values: "tuple[tl.tensor, ...]", FIRST: tl.constexpr, STEP: tl.constexpr
) -> tl.tensor:
    """Join every `STEP`-th value from `FIRST` on, along new last axes of length 2."""
    if len(values) == STEP:
        joined = values[FIRST]
    else:
        even = _join_all(values, FIRST, 2 * STEP)
        joined = tl.join(even, _join_all(values, FIRST + STEP, 2 * STEP))
    return joined


@triton.jit
def unstack(rows: tl.tensor) -> "tuple[tl.tensor, ...]":
    """Split a stack into its rows. Triton moves the data through shared memory where it has to."""
    return _split_all(tl.trans(rows))


@triton.jit
def _split_all(columns: tl.tensor) -> "tuple[tl.tensor, ...]":
    lanes: tl.constexpr = columns.shape[0]
    count: tl.constexpr = columns.shape[1]
    if count == 1:
        values = (tl.reshape(columns, (lanes,)),)
    else:
        even, odd = tl.split(tl.reshape(columns, (lanes, count // 2, 2)))
        evens, odds = _split_all(even), _split_all(odd)
        values = ()
        for i in tl.static_range(count // 2):
            values += (evens[i], odds[i])
    return values


@triton.jit
def stack_numbers(numbers: "Numbers") -> "Number":
    """Stack real or complex numbers, part by part."""
    rows = (stack([number[0] for number in numbers]),)
    if len(numbers[0]) == 2:
        rows += (stack([number[1] for number in numbers]),)
    return rows


@triton.jit
def unstack_numbers(rows: "Number", COUNT: tl.constexpr) -> "Numbers":
    """Split a stack of numbers into its first `COUNT` rows.

    Memory is accessed in such stacks: Triton's compile time is quadratic in the number of accesses.
    """
    parts = [unstack(part) for part in rows]
    numbers = ()
    for i in tl.static_range(COUNT):
        numbers += ([part[i] for part in parts],)
    return numbers


@triton.jit
def row_numbers(COUNT: tl.constexpr) -> tl.tensor:
    """The index of each row in a stack of `COUNT`. The rows that pad it repeat the last."""
    return tl.minimum(tl.arange(0, padded(COUNT)), COUNT - 1)[:, None]


@triton.jit
def _in_one_axis(pointers: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """Flatten pointers, so that threads run along the last axis, which Triton would guess at.

    Both parts of a complex number go in one access.
    """
    flat = tl.reshape(pointers, (pointers.numel,))
    if PARTS == 2:
        alignment: tl.constexpr = pointers.dtype.element_ty.primitive_bitwidth // 4
        flat = tl.multiple_of(flat, alignment)[:, None] + tl.arange(0, 2)[None, :]
    return flat


@triton.jit
def _mask_for(pointers: tl.tensor, mask: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """Reshape a mask to match `_in_one_axis`."""
    # The interpreter holds a mask as integers once a scalar condition has gone into it.
    flat = tl.reshape(tl.broadcast_to(mask != 0, pointers.shape), (pointers.numel,))
    return flat[:, None] if PARTS == 2 else flat


@triton.jit
def load_number(
    base: tl.tensor, index: tl.tensor, PARTS: tl.constexpr, mask: "tl.tensor | None" = None
) -> "Number":
    """Load the real or complex numbers at `index`. Those that are masked out are zero.

    A constant `index` costs nothing: it goes into the instruction.
    """
    pointers = base + PARTS * index
    if mask is None:
        flat = tl.load(_in_one_axis(pointers, PARTS))
    else:
        flat = tl.load(_in_one_axis(pointers, PARTS), _mask_for(pointers, mask, PARTS), 0)
    number = tl.split(flat) if PARTS == 2 else (flat,)
    return [tl.reshape(part, pointers.shape) for part in number]


@triton.jit
def store_number(base: tl.tensor, index: tl.tensor, number: "Number", mask: tl.tensor) -> None:
    """Store real or complex numbers at `index`, where `mask` is set."""
    parts: tl.constexpr = len(number)
    pointers = base + parts * index
    flat = [tl.reshape(part, (pointers.numel,)) for part in number]
    values = tl.join(flat[0], flat[1]) if parts == 2 else flat[0]
    tl.store(_in_one_axis(pointers, parts), values, _mask_for(pointers, mask, parts))


@triton.jit
def plus(a: "Number", b: "Number") -> "Number":
    return a[0] + b[0], a[1] + b[1]


@triton.jit
def minus(a: "Number", b: "Number") -> "Number":
    return (a[0] - b[0], a[1] - b[1]) if len(a) == 2 else (a[0] - b[0],)


@triton.jit
def negated(value: tl.tensor) -> tl.tensor:
    """Negate, in a form that folds into the next instruction. Triton's `-x` is a subtraction."""
    return value * -1.0


@triton.jit
def conjugate(a: "Number") -> "Number":
    return a if len(a) == 1 else (a[0], negated(a[1]))


@triton.jit
def scaled(a: "Number", factor: tl.tensor) -> "Number":
    return [part * factor for part in a]


@triton.jit
def times(a: "Number", b: "Number") -> "Number":
    """Multiply `a` by `b`. Either `b` is real, or both are complex."""
    if len(b) == 1:
        product = scaled(a, b[0])
    else:
        product = tl.fma(a[0], b[0], negated(a[1] * b[1])), tl.fma(a[0], b[1], a[1] * b[0])
    return product


@triton.jit
def select(condition: tl.tensor, a: "Number", b: "Number") -> "Number":
    chosen = ()
    for part in tl.static_range(len(a)):
        chosen += (tl.where(condition, a[part], b[part]),)
    return chosen


@triton.constexpr_function
def _makes_ptx() -> bool:
    return not triton.knobs.runtime.interpret and tl.target_info.is_cuda()


@triton.jit
def unvectorised(number: "Number") -> "Number":
    """Hide a loop-carried number from LLVM, whose padded vectors would triple the work."""
    if _makes_ptx() and number[0].dtype == tl.float32:
        move: tl.constexpr = "mov.b32 $0, $1;"  # which the assembler drops
        number = [tl.inline_asm_elementwise(move, "=f,f", [x], x.dtype, True, 1) for x in number]
    return number


@triton.jit
def shuffle(rows: tl.tensor, source: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Give each lane the column of lane `source` of its own group of `GROUP` lanes."""
    if GROUP > 1:
        shape: tl.constexpr = (rows.shape[0], rows.shape[1] // GROUP, GROUP)
        index = tl.reshape(tl.broadcast_to(source, rows.shape), shape)
        rows = tl.reshape(tl.gather(tl.reshape(rows, shape), index, 2), rows.shape)
    return rows


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Divide with correct rounding, which `/` on float32 does not do."""
    return a / b if b.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def squared_norm(z: "Number") -> tl.tensor:
    return tl.fma(z[0], z[0], z[1] * z[1])


@triton.jit
def absolute(z: "Number") -> tl.tensor:
    """The modulus of a complex number. One whose square would be out of range is scaled first."""
    is_double: tl.constexpr = z[0].dtype == tl.float64
    reach = constant(2.0**500 if is_double else 2.0**60, z[0])
    shift = constant(2.0**600 if is_double else 2.0**90, z[0])
    size = tl.maximum(tl.abs(z[0]), tl.abs(z[1]))
    factor = tl.where(size > reach, 1 / shift, tl.where(size < 1 / reach, shift, 1))
    undoing = tl.where(size > reach, shift, tl.where(size < 1 / reach, 1 / shift, 1))
    square = squared_norm(scaled(z, factor))
    return (tl.sqrt(square) if is_double else tl.sqrt_rn(square)) * undoing


@triton.jit
def widened(number: "Number") -> "Number":
    """Convert to the dtype of the arithmetic: float32 for halves, and float64 for integers."""
    is_double: tl.constexpr = number[0].dtype == tl.float64 or number[0].dtype.is_int()
    return [part.to(tl.float64 if is_double else tl.float32) for part in number]


@triton.jit
def converted(number: "Number", dtype: tl.constexpr, PARTS: tl.constexpr) -> "Number":
    """Convert to `dtype`. With two `PARTS`, a real number becomes a complex one."""
    real = number[0].to(dtype)
    if len(number) == 2:
        result = real, number[1].to(dtype)
    else:
        result = (real, tl.zeros_like(real)) if PARTS == 2 else (real,)
    return result


@triton.jit
def dot(a: "Number", b: "Number", PRECISION: tl.constexpr) -> "Number":
    """Multiply two matrices, both real or both complex, in a mode of `tl.dot`."""
    real = tl.dot(a[0], b[0], input_precision=PRECISION)
    if len(a) == 2:
        imaginary = tl.dot(a[0], b[1], input_precision=PRECISION)
        imaginary += tl.dot(a[1], b[0], input_precision=PRECISION)
        product = real - tl.dot(a[1], b[1], input_precision=PRECISION), imaginary
    else:
        product = (real,)
    return product
