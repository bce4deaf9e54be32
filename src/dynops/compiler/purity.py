"""What a user's kernel may reach and still come from the cache without being traced.

A pure thing gives results that depend only on what the fingerprint holds. These are lists of what
is known to be pure. Whatever they leave out only makes each process trace the kernel once.
"""

import builtins
import cmath
import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import sys
import types
import typing
from collections.abc import Iterable, Iterator

import numpy as np

from dynops.compiler.reach import home_of, is_authors

WHOLE_MODULES = (cmath, itertools, math)
MEMBERS = {
    builtins: """abs all any bin bool breakpoint callable chr classmethod complex dict divmod
        enumerate filter float format frozenset hex int isinstance issubclass iter len list map max
        min next object ord pow print property range repr reversed round set slice sorted
        staticmethod str sum super tuple type zip""",
    collections: "Counter OrderedDict defaultdict deque namedtuple",
    dataclasses: "asdict astuple replace",
    enum: "Enum EnumType Flag IntEnum IntFlag StrEnum",
    functools: "partial reduce",
    operator: """abs add and_ eq floordiv ge getitem gt index invert itemgetter le lshift lt mod mul
        ne neg not_ or_ pos pow rshift sub truediv xor""",
    typing: "Generic cast",
    np: """all any arange argmax argmin argsort array asarray block clip concatenate copy cumprod
        cumsum diag diff dtype eye finfo flip full iinfo imag issubdtype linspace max mean min ndim
        ones outer prod promote_types real repeat reshape result_type roll round shape size sort
        stack sum take tile transpose where zeros""",
}
# The pure attributes of NumPy's arrays, scalars, dtypes and ufuncs, and of generators and classes.
ATTRIBUTES = """T accumulate all any argmax argmin argsort astype clip conj conjugate copy cumprod
    cumsum diagonal dtype fill flatten imag item itemsize kind max mean min name nbytes ndim outer
    prod ravel real reduce repeat reshape round shape size squeeze strides sum swapaxes take tolist
    transpose type view"""
HOLDERS = (np.ndarray, np.generic, np.dtype, np.ufunc, types.GeneratorType, type)
LANGUAGE = ("dynops.tl", "dynops.simd")


def _pure_callables() -> Iterator[object]:
    for module in WHOLE_MODULES:
        yield from (each for name, each in vars(module).items() if not name.startswith("_"))
    for module, names in MEMBERS.items():
        yield from (vars(module)[name] for name in names.split())
    for each in (*vars(np).values(), *vars(builtins).values()):
        is_class = isinstance(each, type) and issubclass(each, np.generic | BaseException)
        if is_class or isinstance(each, np.ufunc):
            yield each


@functools.cache
def _pure_ids() -> frozenset[int]:
    return frozenset(map(id, _pure_callables()))


def is_pure(item: object) -> bool:
    """Whether the author's code may hold an object. The object's parts are judged separately."""
    if isinstance(item, types.ModuleType) or is_authors(home_of(item)) or not callable(item):
        return True  # a module is judged by its members, and an object by its kind
    if isinstance(item, functools.partial | types.MethodType | staticmethod):
        return True
    if isinstance(item, types.BuiltinMethodType) and not isinstance(
        item.__self__, types.ModuleType | None
    ):
        return True  # a method is judged by its object and its name
    if isinstance(item, type) and issubclass(item, np.generic):
        return home_of(item) in ("numpy", "ml_dtypes")
    exported = (vars(sys.modules[name]).values() for name in LANGUAGE if name in sys.modules)
    return id(item) in _pure_ids() or any(item is each for each in itertools.chain(*exported))


def doubtful_names(names: set[str], modules: Iterable[types.ModuleType]) -> set[str]:
    """The names by which code could get at something that the walk has not seen."""
    attributes = {name for holder in HOLDERS for name in dir(holder)} - {*ATTRIBUTES.split()}
    found = {name for name in names if name.startswith("__") or name in attributes}
    for module in modules:
        if "__getattr__" in vars(module):  # some of its members are made on demand
            offered = names if is_authors(module.__name__) else names.intersection(dir(module))
            found |= offered - vars(module).keys()
    return found
