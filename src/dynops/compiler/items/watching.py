"""Seeing a change in what a function can reach: its globals, its closure, and what those hold.

A trace holds the values that they had. So a call checks them first, which must take no longer than
a small kernel: each is compared with the very object that it was, and each array with its bytes.
"""

import collections
import dis
import functools
import gc
import itertools
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum

import numpy as np

from dynops.compiler.reach import PLAIN, home_of, is_authors, names_in
from dynops.core.operator import Authored

ABSENT = object()
MOST_OBJECTS = 2000
HEAP_TYPE = 1 << 9  # the flag of a class that is made at run time
# Code that uses one of these may read any attribute.
BY_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "MATCH_CLASS"}
PROCESS_STATE = {"environ", "argv"}  # libraries hold these, and so they go unwatched
SETUP = {"__init__", "__post_init__"}  # these matter only if the code can make an instance
BY_INSTANCE = {"type", "__class__", "replace"}  # which it can with these, without naming the class
DESCRIPTIONS = {"__repr__", "__annotate__", "__annotate_func__"}
ATTRIBUTES_ONLY = "abc", "argparse", "typing"  # modules whose classes keep no other state
UNCHANGING = (*PLAIN, np.number, np.bool_, np.dtype, np.ufunc, np.finfo, np.iinfo, type(np.sum))
BUILT_IN = "builtins", "collections", "_collections"
CONTAINERS = list, set, collections.deque
# These never change, but what they refer to may.
WRAPPERS = (
    *(tuple, frozenset, slice, types.MappingProxyType, functools.partial, types.MethodType),
    *(property, staticmethod, classmethod),
)


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether a module is the user's own, and no library that a function may call on constants."""
    return is_authors(module) and (module or "").partition(".")[0] not in ("scipy", "torch")


class Watch:
    """The state of all that some functions can reach.

    For a module, a class or an instance, that is the attributes whose names the code uses.
    """

    def __init__(self, *functions: object) -> None:
        self.is_complete = True  # whether every object that they reach can be watched
        self.names: set[str] = set()  # that the user's code uses
        self._bindings: list[tuple[Callable[[str, object], object], str, object]] = []
        self._values: list[tuple[Callable[[], object], object]] = []
        self._holders: dict[int, tuple[object, set[str]]] = {}  # each with its watched names
        self._seen: dict[int, object] = {}
        pending = [*functions]
        while pending and len(self._seen) < MOST_OBJECTS:
            if type(item := pending.pop()) not in PLAIN and id(item) not in self._seen:
                self._seen[id(item)] = item
                pending += self._watch(item)
            if not pending:  # the code that was found may use more names
                for holder, done in self._holders.values():
                    pending += self._watch_attributes(holder, done)
        self.is_complete &= not (pending or self.names & PROCESS_STATE)

    def has_changed(self) -> bool:
        """Whether anything differs from what it was when the watch began."""
        for get, name, value in self._bindings:
            if get(name, ABSENT) is not value:
                return True
        for read, value in self._values:  # noqa: SIM110, as a loop is quicker
            if read() != value:
                return True
        return False

    def _watch(self, item: object) -> Iterable[object]:
        """Watch an object's own state, and return the objects that it leads to."""
        kind, home = type(item), home_of(item)
        if home == "dynops.compiler.items.traced":
            return ()
        if isinstance(item, types.FunctionType):
            return self._watch_function(item) if is_users(home) else vars(item).values()
        for holder in (item, *kind.__mro__):
            is_holder = is_users(home_of(holder)) or _has_only_attributes(type(holder))
            if is_holder and id(holder) not in self._holders:
                self._holders[id(holder)] = holder, set()
                self._watch_value(getattr(holder, "__dict__", {}).__len__)
        if isinstance(item, types.ModuleType | type):
            if home == "numpy.random":  # whatever it was imported as
                self.names.add("random")
            return getattr(item, "__bases__", ())
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            self._watch_value(lambda: (item.shape, item.dtype, item.tobytes()))
        elif state := random_state_of(item):
            self._watch_value(state)
        elif isinstance(item, dict):
            return self._watch_contents(item) + self._watch_contents(item.values())
        elif isinstance(item, CONTAINERS):
            return self._watch_contents(item)
        elif isinstance(item, WRAPPERS):
            return gc.get_referents(item)
        elif isinstance(item, types.BuiltinMethodType):
            return (item.__self__,)
        elif isinstance(item, functools.cached_property):
            return (item.func,)
        elif "__wrapped__" in getattr(item, "__dict__", ()):  # a cached or a vectorized function
            return (vars(item)["__wrapped__"],)
        elif not (isinstance(item, (*UNCHANGING, Authored, Enum)) or _has_only_attributes(kind)):
            # What is left is fixed only if it is a slot, a field or a method of a built-in class.
            self.is_complete &= hasattr(kind, "__get__") and home in BUILT_IN
        return ()

    def _watch_function(self, function: types.FunctionType) -> Iterable[object]:
        """Watch a function's code, defaults, closure, globals and imports."""
        code, scope = function.__code__, function.__globals__
        operands = _operands_in(code)
        self.names.update(names_in(code), operands.keys() & BY_ANY_NAME)
        own = ["__code__", *(x for x in ("__defaults__", "__kwdefaults__") if getattr(function, x))]
        found = self._watch_names(functools.partial(getattr, function), own)[1:]
        found += self._watch_names(scope.get, operands["LOAD_GLOBAL"] | operands["LOAD_NAME"])
        for cell in function.__closure__ or ():
            found += self._watch_names(functools.partial(_attribute, cell), ["cell_contents"])
        # An import may be relative to any package that the function is in.
        parts = (scope.get("__package__") or "").split(".")
        packages = ["", *itertools.accumulate(f"{part}." for part in parts if part)]
        imports = {f"{x}{name}".rstrip(".") for x in packages for name in operands["IMPORT_NAME"]}
        self.names.update(part for name in imports for part in name.split("."))
        found += self._watch_names(vars(function).get, vars(function))
        return found + self._watch_names(sys.modules.get, imports)

    def _watch_attributes(self, holder: object, done: set[str]) -> list[object]:
        """Watch a holder's attributes under names that are new, and return what they hold."""
        scope: Mapping[str, object] = getattr(holder, "__dict__", {})
        slots = _slots_of(type(holder))
        names = self.names
        if names & BY_ANY_NAME:
            names = names | {x for x in (*scope, *slots) if x[:2] != "__" and x != "_abc_impl"}
        if isinstance(holder, type):  # operators call its special methods
            is_called = id(holder) in self._seen or names & BY_INSTANCE
            special = {x for x in scope if x[:2] == "__" and callable(scope[x])} - DESCRIPTIONS
            names = names | (special if is_called else special - SETUP)
        done |= (names := names - done)
        found = self._watch_names(scope.get, names & scope.keys())
        return found + self._watch_names(functools.partial(getattr, holder), names & slots)

    def _watch_names(
        self, get: Callable[[str, object], object], names: Iterable[str]
    ) -> list[object]:
        """Watch what some names stand for, even if that is nothing yet, and return the objects."""
        new = [(get, name, get(name, ABSENT)) for name in names]
        self._bindings += new
        return [value for _, _, value in new]

    def _watch_value(self, read: Callable[[], object]) -> None:
        self._values.append((read, read()))

    def _watch_contents(self, contents: Collection[object]) -> list[object]:
        """Watch a container's objects by identity, since 1 == 1.0, and arrays have no truth."""
        then = [*contents]
        self._watch_value(
            lambda: len(contents) == len(then) and all(map(operator.is_, contents, then))
        )
        return then


@functools.lru_cache(1024)
def _operands_in(code: types.CodeType) -> dict[str, set[str]]:
    """The names that a function loads or imports, by instruction, nested functions included."""
    found = {name: set[str]() for name in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")}
    for instruction in dis.get_instructions(code):
        if instruction.opname in (*found, "MATCH_CLASS"):
            found.setdefault(instruction.opname, set()).add(instruction.argval)
        elif isinstance(instruction.argval, types.CodeType):
            for name, operands in _operands_in(instruction.argval).items():
                found.setdefault(name, set()).update(operands)
    return found


def _attribute(cell: types.CellType, name: str, default: object) -> object:
    """`getattr` for a closure's cell, which raises another error if it is empty."""
    try:
        return getattr(cell, name)
    except ValueError:
        return default


def _slots_of(kind: type) -> set[str]:
    """The names in the `__slots__` of a class and its bases."""
    members = (
        pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items()
    )
    return {name for name, member in members if type(member) is types.MemberDescriptorType}


def _has_only_attributes(kind: type) -> bool:
    """Whether all the state of a class's instances is in their attributes."""
    return kind is types.SimpleNamespace or all(
        (is_users(base.__module__) or base.__module__ in ATTRIBUTES_ONLY)
        and base.__flags__ & HEAP_TYPE
        and not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in kind.__mro__[:-1]
    )


def random_state_of(item: object) -> Callable[[], object] | None:
    """A function that reads a random generator's state, or None if the item is no generator."""
    if home_of(item).startswith("numpy.random"):
        if hasattr(item, "get_state"):
            return lambda: pickle.dumps(item.get_state())
        bits = getattr(item, "bit_generator", item)
        return (lambda: pickle.dumps(bits.state)) if hasattr(bits, "state") else None
    return item.getstate if type(item) is random.Random else None
