"""Watching the Python objects that a kernel can reach, while it is traced.

Tracing runs each statement once, however often the compiled code will. An object that changes on a
path which is chosen at run time is then left in a state that holds on that path alone. It is
unsettled, and any later use of it is refused.
"""

import collections
import ctypes
import gc
import inspect
import sys
import sysconfig
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dynops.compiler.fingerprint import is_authors, names_in
from dynops.compiler.places import Misuse, Place
from dynops.compiler.source import HOOKS
from dynops.compiler.values import Composite

CONSTANTS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
SEQUENCES = (tuple, list, set, frozenset, collections.deque)
INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")

T = TypeVar("T")


class State(NamedTuple):
    item: object
    contents: Hashable
    parts: list[object]  # some are known by their ids, which holding them keeps unique


Snapshot = list[State]


class Changing(Misuse):
    """It carries its own place: that of a use, which is not always the line being traced."""

    def __init__(self, item: object, place: Place | None) -> None:
        what = (
            f"what {item.__name__} keeps" if inspect.isroutine(item) else f"a {type(item).__name__}"
        )
        super().__init__(
            f"{what} cannot change inside a run-time loop or branch, or from tile to tile, and "
            "then be used. Use a variable, a tuple or a local buffer."
        )
        self.place = place


class Watcher:
    """For one trace of a kernel."""

    def __init__(self, kernel: Callable[..., object]) -> None:
        self._package = kernel.__module__.partition(".")[0]
        self.unsettled: dict[int, object] = {}  # by id
        self._last_uses: dict[int, Place | None] = {}  # likewise, with the latest last

    def use(self, item: T, place: Place | None) -> T:
        self._last_uses.pop(id(item), None)
        self._last_uses[id(item)] = place
        if id(item) in self.unsettled:
            raise Changing(item, place)
        return item

    def snapshot(self, items: Iterable[object]) -> Snapshot:
        unique = {id(item): item for item in items if not isinstance(item, (*CONSTANTS, Composite))}
        return [*map(self._state_of, unique.values())]

    def changed_since(self, before: Snapshot) -> list[object]:
        return [old.item for old in before if self._state_of(old.item).contents != old.contents]

    def go_on_from(self, earlier: Snapshot) -> None:
        """Tracing returns to an earlier point, but the objects cannot."""
        self.unsettled |= {id(item): item for item in self.changed_since(earlier)}

    def refusal(self, changed: Sequence[object], place: Place | None) -> Changing:
        """It blames the one that was used last."""
        order = {key: index for index, key in enumerate(self._last_uses)}
        item = max(changed, key=lambda item: order.get(id(item), -1))
        return Changing(item, self._last_uses.get(id(item), place))

    def _state_of(self, root: object) -> State:
        parts: list[object] = []
        seen: dict[int, int] = {}

        def describe(item: object) -> Hashable:
            if isinstance(item, CONSTANTS):
                return repr(item)
            if id(item) in seen:
                return seen[id(item)]
            seen[id(item)] = len(parts)
            parts.append(item)
            inside = self._inside(item)
            return ("itself", id(item)) if inside is None else tuple(map(describe, inside))

        return State(root, describe(root), parts)

    def _is_watched(self, module: object) -> bool:
        """The author's code is; what installed libraries keep for themselves is not."""
        name = str(module)
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        is_library = file.startswith(INSTALLED) and name.partition(".")[0] != self._package
        return is_authors(name) and not is_library

    def _inside(self, item: object) -> Iterable[object] | None:
        """None for what is constant as far as a kernel goes."""
        module = str(type(item).__module__)
        match item:
            case types.ModuleType() | types.CodeType():
                return None
            case _ if module.startswith("dynops.") or hasattr(type(item), "cache_info"):
                return None  # the language's own objects are frozen, and a cache changes no result
            case _ if isinstance(item, SEQUENCES):
                return [*item]
            case dict():
                return [part for pair in item.items() for part in pair]
            case np.ndarray() if not item.dtype.hasobject:
                return item.shape, item.tobytes()
            case type() | types.FunctionType() if not self._is_watched(item.__module__):
                return None
            case type():
                return vars(item).copy(), item.__bases__
            case types.FunctionType():
                return item.__closure__, item.__defaults__, vars(item), *_globals_of(item)
            case types.GeneratorType() if frame := item.gi_frame:
                held = (x for x in gc.get_referents(item) if not isinstance(x, types.FrameType))
                return frame.f_lasti, *held
            case types.MethodType():
                return item.__self__, item.__func__
            case types.BuiltinMethodType() | types.MethodWrapperType():
                return [item.__self__]
            case Iterator() if not is_authors(module):
                # There is no way to ask an iterator where it is, but that is among its bytes.
                start = object.__basicsize__
                position = ctypes.string_at(id(item) + start, type(item).__basicsize__ - start)
                return position, *gc.get_referents(item)
        try:
            with warnings.catch_warnings(action="ignore"):
                return type(item), item.__reduce_ex__(4)[1:3]
        except Exception:  # whatever an object raises when it cannot be pickled
            return gc.get_referents(item)


def named(names: list[str], items: Iterable[object]) -> Iterator[object]:
    """The items, with each module replaced by those of its members that have one of the names."""
    pending, modules = [*items], set[types.ModuleType]()
    for item in pending:
        if not isinstance(item, types.ModuleType):
            yield item
        elif item not in modules:
            modules.add(item)
            pending += [vars(item)[name] for name in names if name in vars(item)]


def _globals_of(function: Callable[..., object]) -> Iterator[object]:
    """Those that it names. A function that the kernel defines names only watched variables."""
    if HOOKS not in (scope := function.__globals__):
        names = names_in(function.__code__)
        yield from named(names, (scope[name] for name in names if name in scope))


def reachable_from(function: Callable[..., object]) -> list[object]:
    """Its globals and its closure, apart, so that a change is put down to the right one."""
    return [*_globals_of(function), *inspect.getclosurevars(function).nonlocals.values(), function]
