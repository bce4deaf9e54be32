"""The simulator's floats, which act as those of a compiled kernel do."""

from collections.abc import Callable

import numpy as np

from dynops.compiler.tiles.functions import COMPARISONS
from dynops.compiler.tiles.operands import Arithmetic, Truth


class Float(np.float64):
    """A float that divides by zero as a compiled kernel does, and otherwise acts as Python's."""

    __hash__ = np.float64.__hash__


def _like_python(result: object) -> object:
    """Wrap NumPy's scalars in the simulator's own. Two NumPy bools would add up to True."""
    if isinstance(result, tuple):
        return tuple(map(_like_python, result))
    return {np.bool_: Truth, np.float64: Float}.get(type(result), lambda same: same)(result)


def _keeping_the_kind(name: str) -> Callable[..., object]:
    """Make an operator method of `Float` whose result is again one of the simulator's numbers."""

    def method(self: Float, *others: object) -> object:
        if any(isinstance(other, Arithmetic) for other in others):
            return NotImplemented
        plain = (bool(other) if isinstance(other, Truth) else other for other in others)
        return _like_python(getattr(np.float64, name)(np.float64(self), *plain))

    return method


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow")
REFLECTED = [f"r{name}" for name in ARITHMETIC]
for _name in (*ARITHMETIC, *REFLECTED, "neg", "abs", *(c.name for c in COMPARISONS)):
    setattr(Float, f"__{_name}__", _keeping_the_kind(f"__{_name}__"))


def as_number(array: object) -> object:
    """An array's only element, as the number that a kernel would see."""
    item = np.asarray(array).item()
    return Float(item) if isinstance(item, float) else item
