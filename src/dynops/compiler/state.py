"""Watching the Python objects that a kernel can reach, while it is traced.

Tracing runs each statement once, however often the compiled code will. An object that changes on a
path which is chosen at run time is then left in a state that holds on that path alone. It is
unsettled, and any later use of it is refused.

The author is the user who wrote the kernel. An object's state is the list of words that the walk in
`reach.py` describes it with.
"""

import collections
import ctypes
import gc
import inspect
import sys
import sysconfig
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dynops.compiler.places import Misuse, SourceLine
from dynops.compiler.reach import Walk, globals_of, home_of, is_authors, names_in
from dynops.compiler.values import Composite

MAX_STATES = 16  # how many states Python objects may pass through in a run-time loop
IMMUTABLE = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
SEQUENCES = (tuple, list, set, frozenset, collections.deque)
INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")

T = TypeVar("T")


class State(NamedTuple):
    """An object, and the words that described it at one moment."""

    item: object
    contents: list[str]
    walk: Walk  # some words are ids; the walk keeps them unique by holding their objects


Snapshot = list[State]


class Changing(Misuse):
    """The kernel uses an object that has changed on a run-time path.

    The error carries the line of that use, which is not always the line being traced.
    """

    def __init__(self, item: object, place: SourceLine | None) -> None:
        what = (
            f"what {item.__name__} keeps" if inspect.isroutine(item) else f"a {type(item).__name__}"
        )
        super().__init__(
            f"{what} cannot change inside a run-time loop or branch, or from tile to tile, and "
            "then be used. Use a variable, a tuple or a local buffer."
        )
        self.place = place


class Watcher:
    """Tracks which objects are unsettled, and where each was last used, during one trace."""

    def __init__(self, kernel: Callable[..., object]) -> None:
        self._package = kernel.__module__.partition(".")[0]
        self.unsettled: dict[int, object] = {}  # by id
        self._last_uses: dict[int, SourceLine | None] = {}  # by id, with the latest last

    def use(self, item: T, place: SourceLine | None) -> T:
        """Note a use of an object, and refuse it if the object is unsettled."""
        self._last_uses.pop(id(item), None)
        self._last_uses[id(item)] = place
        if id(item) in self.unsettled:
            raise Changing(item, place)
        return item

    def snapshot(self, items: Iterable[object]) -> Snapshot:
        """The present state of each of the items that can change."""
        unique = {id(item): item for item in items if not isinstance(item, (*IMMUTABLE, Composite))}
        return [*map(self._state_of, unique.values())]

    def changed_since(self, before: Snapshot) -> list[object]:
        return [old.item for old in before if self._state_of(old.item).contents != old.contents]

    def rewind_to(self, earlier: Snapshot) -> None:
        """Mark as unsettled each object that has changed since a snapshot.

        Tracing can return to that earlier point, but the objects cannot.
        """
        self.unsettled |= {id(item): item for item in self.changed_since(earlier)}

    def refusal(self, changed: Sequence[object], place: SourceLine | None) -> Changing:
        """The error for some changed objects. It blames the one that was used last."""
        order = {key: index for index, key in enumerate(self._last_uses)}
        item = max(changed, key=lambda item: order.get(id(item), -1))
        return Changing(item, self._last_uses.get(id(item), place))

    def _state_of(self, root: object) -> State:
        walk = _StateWalk(self._package)
        return State(root, walk.through(root), walk)


class _StateWalk(Walk):
    """A walk that looks into any object that the author's code could change."""

    def __init__(self, package: str) -> None:
        super().__init__()
        self._package, self.is_in_authors = package, True  # every root is the author's

    def _is_watched(self, module: str) -> bool:
        """Whether a module is the author's. An installed library's own state is not watched."""
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_library = file.startswith(INSTALLED) and module.partition(".")[0] != self._package
        return is_authors(module) and not is_library

    def stand_in(self, item: object) -> str | None:
        if isinstance(item, type | types.FunctionType):
            is_constant = not self._is_watched(home_of(item))
        else:  # the language's own objects are frozen, and a cache changes no result
            is_ours = type(item).__module__.startswith("dynops.")
            is_constant = is_ours or hasattr(type(item), "cache_info")
        return f"itself {id(item)}" if is_constant else None

    def parts_of_unknown(self, item: object) -> object:
        match item:
            case _ if isinstance(item, SEQUENCES):
                return tuple(item)
            case dict():
                return tuple(item.items())
            case types.GeneratorType() if frame := item.gi_frame:
                held = (x for x in gc.get_referents(item) if not isinstance(x, types.FrameType))
                return frame.f_lasti, *held
            case Iterator() if not is_authors(home_of(item)):
                # There is no way to ask an iterator where it is, but that is among its bytes.
                start = object.__basicsize__
                position = ctypes.string_at(id(item) + start, type(item).__basicsize__ - start)
                return position, *gc.get_referents(item)
        try:
            with warnings.catch_warnings(action="ignore"):
                return type(item), item.__reduce_ex__(4)[1:3]  # what pickle would rebuild it from
        except Exception:  # whatever an object raises when it cannot be pickled
            return tuple(gc.get_referents(item))


def named(names: list[str], items: Iterable[object]) -> Iterator[object]:
    """The items, with each module replaced by those of its members that have one of the names."""
    pending, modules = [*items], set[types.ModuleType]()
    for item in pending:  # the list grows as the loop runs
        if not isinstance(item, types.ModuleType):
            yield item
        elif item not in modules:
            modules.add(item)
            pending += [vars(item)[name] for name in names if name in vars(item)]


def reachable_from(function: Callable[..., object]) -> list[object]:
    """A function's globals, its closure's values, and the function itself.

    They are listed one by one, so that a change is blamed on the right object.
    """
    own = named(names_in(function.__code__), globals_of(function))
    return [*own, *inspect.getclosurevars(function).nonlocals.values(), function]
