"""Whether two objects that were built apart would do the same thing."""

import functools
import types

import numpy as np


def are_alike(a: object, b: object) -> bool:
    """Compare by value all the way down, through closures, partial functions and plain objects.

    An object that holds its own address gives the rest of itself from a method, `essence`.
    """
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if (own := _parts(a)) is None or (other := _parts(b)) is None:
        return bool(a == b or (a != a and b != b))
    return len(own) == len(other) and all(map(are_alike, own, other))


def _parts(item: object) -> tuple[object, ...] | None:
    """What an object is made of, or None if `==` can tell."""
    match item:
        case _ if hasattr(item, "essence"):
            return (item.essence(),)
        case tuple() | list():
            return tuple(item)
        case dict():
            return tuple(item.items())
        case functools.partial():
            return item.func, item.args, item.keywords
        case types.MethodType():
            return item.__func__, item.__self__
        case types.FunctionType():
            cells = (cell.cell_contents for cell in item.__closure__ or ())
            return item.__code__, item.__defaults__, *cells
        case type():
            return None
    return tuple(sorted(vars(item).items())) if hasattr(item, "__dict__") else None
