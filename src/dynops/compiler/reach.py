"""The walk over all that a kernel can reach, which writes it down as a list of words.

It follows live objects: from a function to its closure and the globals that it names, in whatever
module they are, and from a container to its contents. Equal words mean equal objects, so the code
cache hashes them (`fingerprint.py`), and the tracer compares them to see a change (`state.py`).

The author is the user who wrote a kernel, and the author's code is what `is_authors` accepts.
"""

import builtins
import enum
import functools
import hashlib
import opcode
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from dynops.compiler.pointers import RecordClass, fields
from dynops.core.forking import cached_property

LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "llvmlite", "ml_dtypes"})
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
HOOKS = "<tracer>"  # the tracer's name in a traced function's scope; no author could write it
DEFINITIONS = (types.FunctionType, type, types.ModuleType)
GENERATORS = ("collections", "dataclasses", "enum", "reprlib")  # modules that add methods


def is_authors(module: str | None) -> bool:
    """Whether a module is the user's: neither ours, the standard library's nor in `LIBRARIES`."""
    return (module or "").partition(".")[0] not in {*LIBRARIES, "dynops"}


def home_of(item: object) -> str:
    """The name of the module whose code defines an object, or its class."""
    if isinstance(item, types.FunctionType):  # `functools.wraps` overwrites its `__module__`
        return str(item.__globals__.get("__name__"))
    if isinstance(item, types.ModuleType):
        return item.__name__
    return str((item if isinstance(item, type) else type(item)).__module__)


def is_known_by_name(item: object) -> bool:
    """Whether a definition is a library's or the compiler's, so that its name can stand for it.

    The cache's key covers the versions of those.
    """
    home = home_of(item)
    return home.partition(".")[0] in LIBRARIES or home.startswith("dynops.compiler")


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> list[str]:
    """The global and attribute names that a function uses, nested functions included."""
    nested = [names_in(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    imports = ["__import__"] * (opcode.opmap["IMPORT_NAME"] in code.co_code[::2])
    return sorted({*code.co_names, *imports}.union(*nested))


def globals_of(function: Callable[..., object]) -> list[object]:
    """The values of the globals that a function names.

    A function that is defined inside a kernel gives none, since its globals are the kernel's
    variables.
    """
    scope = function.__globals__
    names = () if HOOKS in scope else names_in(function.__code__)
    return [scope[name] for name in names if name in scope]


class Walk(ABC):
    """One walk over some objects and all that they reach.

    A subclass says where the walk stops, and what to make of objects of unknown kinds.
    """

    def __init__(self) -> None:
        self.words: list[str] = []
        self.names: set[str] = set()  # the names that the author's functions use
        self.authors_modules: list[types.ModuleType] = []  # the modules that they can reach
        self.is_in_authors = False  # whether the item at hand was reached from the author's code
        self._seen: dict[int, tuple[int, object]] = {}  # holding an object keeps its id unique
        self._modules: list[tuple[types.ModuleType, bool]] = []  # and whether the author reached it
        self._all_names: set[str] = set()  # the names that any function uses, ours included

    def through(self, *roots: object) -> list[str]:
        """Describe the roots and all that they reach."""
        self._describe(roots)
        # A module can be passed around, so any name in any function may be one of its members.
        done: set[tuple[types.ModuleType, bool, str]] = set()
        while pending := [
            (module, is_in_authors, name)
            for module, is_in_authors in self._modules
            for name in sorted(self.names if is_in_authors else self._all_names)
            if name in vars(module) and (module, is_in_authors, name) not in done
        ]:
            done.update(pending)
            for module, self.is_in_authors, name in pending:
                self._describe((name, None if name.startswith("__") else vars(module)[name]))
        return self.words

    @abstractmethod
    def stand_in(self, item: object) -> str | None:
        """A word that stands for the item, or None to look inside it."""

    @abstractmethod
    def parts_of_unknown(self, item: object) -> object:
        """What stands for an object that is of no kind that `_parts` knows."""

    def _describe(self, item: object) -> None:
        """Append the words for an item."""
        if type(item) in PLAIN:
            self.words.append(repr(item))
        elif type(item) is tuple:
            self.words.append(f"tuple of {len(item)}")
            for part in item:
                self._describe(part)
        elif (word := self.stand_in(item)) is not None:
            self._seen.setdefault(id(item), (len(self._seen), item))
            self.words.append(word)
        else:
            self._enter(item)

    def _enter(self, item: object) -> None:
        """Append the words for an object's parts, or a reference back if it has been seen."""
        was_in_authors = self.is_in_authors
        if isinstance(item, types.ModuleType):
            self._note_module(item)
        # Whether two of our own equal values are one object depends on the calls that came before.
        if was_in_authors or isinstance(item, DEFINITIONS):
            if id(item) in self._seen:
                self.words.append(f"again {self._seen[id(item)][0]}")
                return
            self._seen[id(item)] = len(self._seen), item
        if isinstance(item, DEFINITIONS) or is_authors(home_of(item)):
            self.is_in_authors = is_authors(home_of(item))
        self.words.append(type(item).__name__)
        self._describe(self._parts(item))
        self.is_in_authors = was_in_authors

    def _note_module(self, module: types.ModuleType) -> None:
        """Remember a module, whose members `through` describes at the end."""
        entry = module, self.is_in_authors
        if entry not in self._modules and (self.is_in_authors or not is_known_by_name(module)):
            self._modules.append(entry)
            self.authors_modules += [module] * self.is_in_authors

    def _parts(self, item: object) -> object:
        """What an object is made of."""
        match item:
            case types.ModuleType():
                return item.__name__
            case types.FunctionType() | type() if is_known_by_name(item):
                return item.__module__, item.__qualname__
            case types.FunctionType():
                return self._function(item)
            case types.CodeType():
                return _code_digest(item)
            case types.BuiltinFunctionType() if isinstance(item.__self__, types.ModuleType | None):
                return item.__module__, item.__qualname__
            case types.BuiltinMethodType() | types.MethodWrapperType():
                self._use_names([item.__name__])
                return item.__self__, item.__name__
            case np.dtype():
                return repr(item), item.str  # the repr of bfloat16 leaves out its byte order
            case np.ndarray() | np.generic() if _is_plain_array(item):
                digest = hashlib.sha256(item.tobytes()).hexdigest()
                return item.dtype, item.shape, item.strides, digest
            case _ if _is_numpy_function(item):
                return item.__name__  # type: ignore[attr-defined]
            case enum.Enum():
                return item.name, item.value, type(item)
            case RecordClass():
                return item.__mro__[1:], fields(item)
            case type():
                return item.__qualname__, type(item), item.__bases__, *_members(item)
            case property():
                return item.fget, item.fset
            case cached_property():
                return item.func
            case staticmethod() | classmethod():
                return item.__func__
            case functools.partial():
                return item.func, item.args, item.keywords
            case types.MethodType():
                return item.__func__, item.__self__
            case slice():
                return item.start, item.stop, item.step
            case tuple() if hasattr(item, "_fields"):
                return type(item), tuple(item), getattr(item, "__dict__", None)
            case list() if type(item) is list:
                return tuple(item)
            case dict() if type(item) is dict:
                return tuple(item.items())
            case set() | frozenset() if _is_plain_set(item):
                return tuple(sorted(map(repr, item)))
            case _ if hasattr(type(item), "__dataclass_fields__"):
                declared = {name: getattr(item, name, None) for name in item.__dataclass_fields__}  # type: ignore[attr-defined]
                is_users = is_authors(home_of(item))  # ours add only cached properties
                return type(item), declared | (getattr(item, "__dict__", {}) if is_users else {})
        return self.parts_of_unknown(item)

    def _use_names(self, names: list[str]) -> None:
        self._all_names.update(names)
        self.names.update(names if self.is_in_authors else ())

    def _function(self, function: types.FunctionType) -> object:
        """What a function is made of: its code, defaults, closure and the globals that it names."""
        self._use_names(names := names_in(function.__code__))
        unbound = (name for name in names if name not in function.__globals__)
        built_in = [vars(builtins).get(name) for name in unbound] if self.is_in_authors else None
        own = function.__defaults__, function.__kwdefaults__, vars(function) or None
        closure = tuple(map(_contents, function.__closure__ or ()))
        return function.__code__, own, closure, *globals_of(function), built_in


def _is_numpy_function(item: object) -> bool:
    """Whether an item is a callable in NumPy's top level. Most of those are not functions."""
    return callable(item) and vars(np).get(str(getattr(item, "__name__", ""))) is item


def _is_plain_set(item: set[object] | frozenset[object]) -> bool:
    return type(item) in (set, frozenset) and all(type(each) in PLAIN for each in item)


def _is_plain_array(array: np.ndarray | np.generic) -> bool:
    is_subclass = isinstance(array, np.ndarray) and type(array) is not np.ndarray
    return not (array.dtype.hasobject or is_subclass)


def _contents(cell: types.CellType) -> tuple[object, ...]:
    """A closure's variable, or nothing if it has no value yet."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


@functools.lru_cache(4096)
def _code_digest(code: types.CodeType) -> str:
    """A digest of a function's bytecode, constants and names, the same in every process."""

    def text(constant: object) -> str:
        if isinstance(constant, types.CodeType):
            return _code_digest(constant)
        if isinstance(constant, frozenset):  # whose order differs between processes
            return repr(sorted(map(repr, constant)))
        return repr(constant)

    parts = code.co_code, [*map(text, code.co_consts)], code.co_names, code.co_varnames
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def _members(cls: type) -> list[tuple[str, object]]:
    """A class's methods and constants, without what Python generates for it."""
    members = {name: each for name, each in vars(cls).items() if not _is_generated(name, each)}
    if issubclass(cls, enum.Enum):
        members = {name: each for name, each in members.items() if not _is_sunder(name)}
        members |= cls.__members__
    declared = vars(cls).get("__dataclass_fields__", {}).values()
    factories = [(f.name, f.default_factory) for f in declared if callable(f.default_factory)]
    return [*members.items(), *factories]


def _is_sunder(name: str) -> bool:
    """Whether a name has the form `_name_`, which `enum` keeps for its own use."""
    return name[0] == name[-1] == "_" != name[1]


def _is_generated(name: str, member: object) -> bool:
    """Whether a member is the machinery of a class, a dataclass or a named tuple."""
    function = getattr(member, "__func__", member)
    if name.startswith("__annotate") or isinstance(member, types.MemberDescriptorType):
        return True
    if isinstance(function, types.FunctionType) and name.startswith("_"):
        is_from_template = function.__code__.co_filename == "<string>"
        return is_from_template or home_of(function) in GENERATORS
    is_description = name.startswith("__") and not callable(function)
    return is_description or type(member).__name__ == "_tuplegetter"
