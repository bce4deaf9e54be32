"""x"""

import triton
import triton.language as tl

from dynops.runtime.cuda.tuples import Number, negated, quotient


@triton.jit
def size_of(entry: "Number") -> tl.tensor:
    """Within a factor of sqrt(2) of the magnitude. A NaN stays one."""
    size = tl.abs(entry[0])
    if len(entry) == 2:
        size = tl.maximum(size, tl.abs(entry[1]), propagate_nan=tl.PropagateNan.ALL)
    return size


@triton.jit
def leading_bits(size: tl.tensor) -> tl.tensor:
    """They sort as the sizes do, with NaN on top."""
    if size.dtype == tl.float64:
        bits = (size.to(tl.int64, bitcast=True) >> 32).to(tl.int32)
    else:
        bits = size.to(tl.int32, bitcast=True)
    return bits & 0x7FFFFFFF


@triton.jit
def pivot_key(entry: "Number", row: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """The size's leading bits, then the row in reverse: one integer maximum picks the pivot."""
    return (leading_bits(entry[0] if len(entry) == 1 else size_of(entry)) | (ROWS - 1)) ^ row


@triton.jit
def row_of(key: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return ~key & (ROWS - 1)


@triton.jit
def minus_product(entry: "Number", a: "Number", b: "Number") -> "Number":
    real = tl.fma(negated(a[0]), b[0], entry[0])
    if len(entry) == 2:
        imaginary = tl.fma(negated(a[1]), b[0], tl.fma(negated(a[0]), b[1], entry[1]))
        result = tl.fma(a[1], b[1], real), imaginary
    else:
        result = (real,)
    return result


@triton.jit
def divided(x: "Number", y: "Number") -> "Number":
    """Exactly 1 where the two are equal, and with no square that could be out of range."""
    if len(y) == 1:
        ratio = [quotient(part, y[0]) for part in x]
    else:
        real, imaginary = quotient(y[0], size_of(y)) * 0.5, quotient(y[1], size_of(y)) * 0.5
        norm = y[0] * real + y[1] * imaginary
        ratio = (
            quotient(x[0] * real + x[1] * imaginary, norm),
            quotient(x[1] * real - x[0] * imaginary, norm),
        )
    return ratio
