"""NumPy's elementwise functions as vector code, by the names of their ufuncs.

All the arguments of a function have one dtype and one number of lanes, apart from `where`'s mask.
No lane's result depends on another lane. Some functions emit a branch or a loop.
"""

import operator
from collections.abc import Callable

from dynops.compiler import arithmetic, exponentials, maths, powers, trigonometry
from dynops.compiler.arithmetic import cast as cast
from dynops.compiler.items.scalars import reciprocal_binade
from dynops.compiler.values import Value, select

FUNCTIONS: dict[str, Callable[..., Value]] = {
    # Floats.
    "divide": operator.truediv,
    "exp": maths.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "log": maths.log,
    "log2": exponentials.log2,
    "log10": exponentials.log10,
    "log1p": exponentials.log1p,
    "sqrt": maths.sqrt,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": maths.tanh,
    "arcsinh": exponentials.arcsinh,
    "arccosh": exponentials.arccosh,
    "arctanh": exponentials.arctanh,
    "floor": maths.floor,
    "ceil": lambda x: x.call("llvm.ceil"),
    "trunc": maths.trunc,
    "rint": maths.rint,
    "copysign": maths.copysign,
    "signbit": maths.signbit,
    "reciprocal_binade": reciprocal_binade,  # this one is not NumPy's
    # Floats and integers.
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "fmod": arithmetic.fmod,
    "remainder": arithmetic.remainder,
    "floor_divide": arithmetic.floor_divide,
    "power": arithmetic.power,
    # Any dtype.
    "minimum": arithmetic.minimum,
    "maximum": arithmetic.maximum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "where": select,
    # Integers and bools.
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": arithmetic.invert,
    # Integers.
    "left_shift": arithmetic.left_shift,
    "right_shift": arithmetic.right_shift,
}
