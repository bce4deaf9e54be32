"""The partial derivatives of the graph's elementwise functions."""

import math
from collections.abc import Callable

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Node, apply
from dynops.core.dtypes import DType


class Term:
    """A node with Python's operators, so that the rules below read as formulas."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @staticmethod
    def _operator(function: str) -> tuple[Callable[..., "Term"], Callable[..., "Term"]]:
        return (lambda a, b: f(function, a, b)), (lambda a, b: f(function, b, a))

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __lt__, __gt__ = _operator("less")

    def __neg__(self) -> "Term":
        return f("negative", self)


def f(function: str, *operands: Term | float) -> Term:
    """Apply one of the graph's functions, by its name."""
    return Term(apply(function, *(x.node if isinstance(x, Term) else x for x in operands)))


def _unless_zero(x: Term, term: Term) -> Term:
    return f("where", f("equal", x, 0), 0, term)


def _or_one(x: Term) -> Term:
    return f("where", f("equal", x, 0), 1, x)


def _share(t: Term, y: Term, own: Term, other: Term) -> Term:
    """The change of a minimum or maximum with one operand. A tie is shared, as in PyTorch."""
    return f("where", f("equal", own, other), t * 0.5, f("where", f("equal", y, other), 0, t))


def _with_sign(t: Term, x: Term) -> Term:
    """`t` times the sign of `x`, which is 0 at 0."""
    return f("where", x > 0, t, f("where", x < 0, -t, x * 0))


def _over_square(t: Term, part: Term, a: Term, b: Term) -> Term:
    """t * part / (a^2 + b^2), which does not overflow and is 0 at the origin."""
    size = _or_one(f("hypot", a, b))
    return t * (part / size / size)


# For each operand of a function: how a change `t` in it changes the result `y`. The same rule takes
# a cotangent back, since each element depends on its own operands alone.
RULES: dict[str, tuple[Callable[..., Term] | None, ...]] = {
    "add": (lambda t, y, a, b: t, lambda t, y, a, b: t),
    "subtract": (lambda t, y, a, b: t, lambda t, y, a, b: -t),
    "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b * y)),
    "negative": (lambda t, y, x: -t,),
    "absolute": (lambda t, y, x: _with_sign(t, x),),
    "copysign": (lambda t, y, a, b: _with_sign(_with_sign(t, a), y), None),
    "where": (
        None,
        lambda t, y, m, a, b: f("where", m, t, 0),
        lambda t, y, m, a, b: f("where", m, 0, t),
    ),
    **dict.fromkeys(("minimum", "maximum"), (_share, lambda t, y, a, b: _share(t, y, b, a))),
    "remainder": (lambda t, y, a, b: t, lambda t, y, a, b: -t * f("floor_divide", a, b)),
    "fmod": (lambda t, y, a, b: t, lambda t, y, a, b: -t * f("rint", (a - y) / b)),
    "power": (
        lambda t, y, a, b: t * b * f("power", a, _unless_zero(b, b - 1)),
        lambda t, y, a, b: t * y * f("log", _or_one(a)),
    ),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * y * math.log(2),),
    "expm1": (lambda t, y, x: t * f("exp", x),),
    "log": (lambda t, y, x: t / x,),
    "log2": (lambda t, y, x: t / (x * math.log(2)),),
    "log10": (lambda t, y, x: t / (x * math.log(10)),),
    "log1p": (lambda t, y, x: t / (1 + x),),
    "sqrt": (lambda t, y, x: t / (y * 2),),
    "cbrt": (lambda t, y, x: t / (y * y * 3),),
    "sin": (lambda t, y, x: t * f("cos", x),),
    "cos": (lambda t, y, x: -t * f("sin", x),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "arcsin": (lambda t, y, x: t / f("sqrt", (1 - x) * (1 + x)),),
    "arccos": (lambda t, y, x: -t / f("sqrt", (1 - x) * (1 + x)),),
    "arctan": (lambda t, y, x: t / (1 + x * x),),
    "arctan2": (
        lambda t, y, a, b: _over_square(t, b, a, b),
        lambda t, y, a, b: _over_square(t, -a, a, b),
    ),
    "sinh": (lambda t, y, x: t * f("cosh", x),),
    "cosh": (lambda t, y, x: t * f("sinh", x),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "arcsinh": (lambda t, y, x: t / f("hypot", x, 1),),
    "arccosh": (lambda t, y, x: t / (f("sqrt", x - 1) * f("sqrt", x + 1)),),
    "arctanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
    "hypot": (lambda t, y, a, b: t * (a / _or_one(y)), lambda t, y, a, b: t * (b / _or_one(y))),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "reciprocal_binade"), (None,)),
    "floor_divide": (None, None),
}


def through(node: Node, index: int, change: Node, dtype: DType) -> Node | None:
    """Take a change through an `apply` node, between one operand and the result."""
    if node.detail == "cast":
        return graph.cast(change, dtype)
    rule = RULES[node.detail][index]
    return rule and rule(Term(change), Term(node), *map(Term, node.args)).node
