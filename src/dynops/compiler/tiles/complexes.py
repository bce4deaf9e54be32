"""Complex arithmetic in users' kernels, as real arithmetic on the parts.

So neither the compiler nor the simulator ever computes on a whole complex number. These rules round
each product, as `a * b + c` does in a user's kernel. The FFT and the LU fuse theirs, which gives
other bits, so they keep their own.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f

Apply = Callable[..., float]  # applies a real function to real arguments


class Parts(NamedTuple):
    """An operand's real and imaginary parts. They are annotated as numbers, but may be tiles."""

    real: float
    imag: float | None = None  # None for a real operand, which saves the work on its zeros

    @property
    def imag_or_zero(self) -> float:
        return 0.0 if self.imag is None else self.imag


def _add(_: Apply, a: Parts, b: Parts) -> Parts:
    imag = b.imag if a.imag is None else a.imag if b.imag is None else a.imag + b.imag
    return Parts(a.real + b.real, imag)


def _negate(_: Apply, a: Parts) -> Parts:
    return Parts(-a.real, None if a.imag is None else -a.imag)


def _subtract(_: Apply, a: Parts, b: Parts) -> Parts:
    return Parts(a.real - b.real, a.imag if b.imag is None else a.imag_or_zero - b.imag)


def _multiply(_: Apply, a: Parts, b: Parts) -> Parts:
    if b.imag is None:
        return Parts(a.real * b.real, None if a.imag is None else a.imag * b.real)
    if a.imag is None:
        return Parts(a.real * b.real, a.real * b.imag)
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(apply: Apply, a: Parts, b: Parts) -> Parts:
    """Divide `a` by `b`, which is scaled first so that its square cannot overflow or underflow."""
    divisor = b.real
    if b.imag is not None:
        scale = apply(f.MAXIMUM, abs(b.real), abs(b.imag))
        real, imag = b.real / scale, b.imag / scale
        a, divisor = _multiply(apply, a, Parts(real, -imag)), (real * real + imag * imag) * scale
    return Parts(apply(f.DIVIDE, a.real, divisor), apply(f.DIVIDE, a.imag_or_zero, divisor))


def _absolute(apply: Apply, a: Parts) -> Parts:
    """The modulus, from the ratio of the parts, whose square cannot overflow."""
    sizes = abs(a.real), abs(a.imag_or_zero)
    large = apply(f.MAXIMUM, *sizes)
    ratio = apply(f.MINIMUM, *sizes) / large
    size = large * apply(f.SQRT, 1 + ratio * ratio)
    return Parts(apply(f.WHERE, (large == 0) | (large == math.inf), large, size))


def _exp(apply: Apply, a: Parts) -> Parts:
    size = apply(f.EXP, a.real)
    return Parts(size * apply(f.COS, a.imag), size * apply(f.SIN, a.imag))


def _where(apply: Apply, condition: Parts, a: Parts, b: Parts) -> Parts:
    if condition.imag is not None:
        raise Misuse("where: the condition is complex. Compare it with 0.")
    pairs = (a.real, b.real), (a.imag_or_zero, b.imag_or_zero)
    return Parts(*(apply(f.WHERE, condition.real, *pair) for pair in pairs))


def _comparison(function: f.Function, join: f.Function) -> Callable[..., Parts]:
    """A rule that compares the parts with `function`, and combines the two outcomes with `join`."""

    def compare(apply: Apply, a: Parts, b: Parts) -> Parts:
        imags = apply(function, a.imag_or_zero, b.imag_or_zero)
        return Parts(apply(join, apply(function, a.real, b.real), imags))

    return compare


_RULES: dict[f.Function, Callable[..., Parts]] = {
    f.ADD: _add,
    f.SUBTRACT: _subtract,
    f.MULTIPLY: _multiply,
    f.DIVIDE: _divide,
    f.NEGATE: _negate,
    f.ABSOLUTE: _absolute,
    f.EXP: _exp,
    f.WHERE: _where,
    f.EQUAL: _comparison(f.EQUAL, f.AND),
    f.NOT_EQUAL: _comparison(f.NOT_EQUAL, f.OR),
    f.FMA: lambda apply, a, b, c: _add(apply, _multiply(apply, a, b), c),
}


def rule_for(function: f.Function) -> Callable[..., Parts]:
    """The complex version of a function, called as `rule(apply, *parts)`."""
    if function not in _RULES:
        raise Misuse(f"{function.name} takes no complex values. Use their .real, .imag or abs.")
    return _RULES[function]
