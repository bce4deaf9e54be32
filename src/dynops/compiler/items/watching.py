"""Seeing a change in what a function can reach: its globals, its closure, and what those hold.

A trace holds the values that they had. So a call checks them first, which must take no longer than
a small kernel: each is compared with the very object that it was, and each array with its bytes.
"""

import collections
import functools
import operator
import random
import types
from collections.abc import Callable, Iterable

import numpy as np

from dynops.compiler.reach import PLAIN, Walk, home_of, is_authors, names_in
from dynops.core.operator import Authored

Test = Callable[[], bool]  # whether something is as it was

ABSENT = object()
MOST_OBJECTS = 2000
BY_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "replace"}
SETUP = "__init__", "__post_init__", "__repr__", "__annotate__", "__annotate_func__"
UNCHANGING = (
    *(tuple, frozenset, slice, np.generic, np.dtype, np.ufunc, type(np.sum), types.CodeType),
    *(types.MethodType, types.BuiltinFunctionType, functools.partial, property),
    *(staticmethod, classmethod),
)


class Watch(Walk):
    """The state of all that some functions can reach.

    Of a module, a class or an instance, that is the attributes whose names the code uses.
    """

    def __init__(self, *functions: object) -> None:
        super().__init__()
        self.is_complete = True  # whether every object that they reach can be watched
        self._bindings: list[tuple[Callable[[str, object], object], str, object]] = []
        self._tests: list[Test] = []
        self._holders: list[tuple[object, set[str]]] = []  # each with the names that are watched
        self._watched: dict[int, object] = {}
        self.through(*functions)
        while values := [x for holder, done in self._holders for x in self._more_of(holder, done)]:
            self.through(*values)

    def has_changed(self) -> bool:
        for get, name, value in self._bindings:
            if get(name, ABSENT) is not value:
                return True
        for test in self._tests:  # noqa: SIM110, as a loop is quicker
            if not test():
                return True
        return False

    def stand_in(self, item: object) -> str | None:
        if id(item) in self._watched or _is_fixed(item):
            return ""
        if len(self._watched) > MOST_OBJECTS:
            self.is_complete = False
            return ""
        self._watched[id(item)] = item
        if type(item) is types.FunctionType:
            self._watch_function(item)
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            self._watch(lambda: (item.shape, item.dtype, item.tobytes()))
            return ""
        elif state := random_state_of(item):
            self._watch(state)
            return ""
        elif isinstance(item, dict | list | set | collections.deque):
            self._watch_contents(
                lambda: [*item, *item.values()] if isinstance(item, dict) else item
            )
        elif _keeps_attributes(item):
            self._holders.append((item, set()))
            return ""
        return None

    def parts_of_unknown(self, item: object) -> object:
        if isinstance(item, dict):
            return type(item), tuple(item.items())
        if isinstance(item, tuple | list | set | frozenset | collections.deque):
            return type(item), tuple(item)
        if hasattr(item, "__wrapped__"):
            return item.__wrapped__
        self.is_complete &= isinstance(item, UNCHANGING) or type(item) is object
        return None

    def _more_of(self, holder: object, done: set[str]) -> list[object]:
        """Watch a holder's attributes under names that are new, and return what they hold."""
        scope, kinds = getattr(holder, "__dict__", {}), []
        if not done:
            done.add("")
            kinds = [*holder.__mro__] if isinstance(holder, type) else [type(holder)]
        names = {*scope} if self.names & BY_ANY_NAME else {*self.names}
        if isinstance(holder, type):  # operators call these
            names |= {
                name
                for name, x in scope.items()
                if name[:2] == "__" and name not in SETUP and callable(x)
            }
        done |= (names := names - done)
        self._watch_names(scope, names)
        slots = [
            x for x in names if type(getattr(type(holder), x, None)) is types.MemberDescriptorType
        ]
        if slots:
            self._watch_contents(lambda: [getattr(holder, name, ABSENT) for name in slots])
        return [
            *kinds,
            *(scope[x] for x in names if x in scope),
            *(getattr(holder, x, None) for x in slots),
        ]

    def _watch_function(self, function: types.FunctionType) -> None:
        if not is_authors(home_of(function)):
            return
        self._watch_names(function.__globals__, names_in(function.__code__))
        if cells := function.__closure__:
            self._watch_contents(lambda: [*map(_contents, cells)])
        if function.__defaults__ or function.__kwdefaults__:
            self._watch_contents(lambda: (function.__defaults__, function.__kwdefaults__))

    def _watch_names(self, scope: "dict[str, object]", names: Iterable[str]) -> None:
        self._bindings += [(scope.get, name, scope[name]) for name in names if name in scope]

    def _watch(self, read: Callable[[], object]) -> None:
        then = read()
        self._tests.append(lambda: read() == then)

    def _watch_contents(self, read: Callable[[], Iterable[object]]) -> None:
        """Watch some objects by their identity, since 1 == 1.0, and arrays have no truth."""
        then = [*read()]

        def is_same() -> bool:
            now = [*read()]
            return len(now) == len(then) and all(map(operator.is_, now, then))

        self._tests.append(is_same)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _keeps_attributes(item: object) -> bool:
    """Whether all of an item's state is in its attributes."""
    if isinstance(item, types.ModuleType | type | types.SimpleNamespace):
        return True
    bases = (base for base in type(item).__mro__[:-1] if base.__module__ not in ("abc", "typing"))
    return type(item) is not object and all(
        is_authors(x.__module__) and x.__new__ is object.__new__ for x in bases
    )


def _is_fixed(item: object) -> bool:
    """Whether an item is part of a library, or of a trace, and so needs no watching."""
    if type(item) in PLAIN or home_of(type(item)).startswith("dynops.compiler.items"):
        return True
    if isinstance(item, types.ModuleType | type):
        return not is_authors(home_of(item))
    is_ours = isinstance(item, Authored) or (
        type(item) is types.FunctionType and not is_authors(home_of(item))
    )
    return is_ours and not hasattr(item, "__wrapped__")


def random_state_of(item: object) -> Callable[[], object] | None:
    """A function that reads a random generator's state, or None if the item is no generator."""
    if home_of(item).startswith("numpy.random"):
        bits = getattr(item, "bit_generator", item)
        if hasattr(bits, "get_state"):
            return lambda: (state := bits.get_state())[1][:2].tolist() + [*state[2:]]
        if hasattr(bits, "state"):
            return lambda: repr(bits.state)
    return item.getstate if type(item) is random.Random else None
