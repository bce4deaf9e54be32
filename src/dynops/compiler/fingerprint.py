"""A digest of everything that decides a kernel's machine code, found without tracing it.

It follows live objects: from a function to the globals that it names, in whatever module they are.
So an edited helper changes the digest.
"""

import enum
import functools
import hashlib
import linecache
import opcode
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable

import llvmlite
import numpy as np

from dynops.compiler.pointers import RecordClass, fields
from dynops.core.forking import cached_property

LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "llvmlite", "ml_dtypes"})
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
# What a user's kernel may reach and still be known by its fingerprint.
PURE_LIBRARIES = frozenset(
    {"builtins", "cmath", "collections", "dataclasses", "enum", "functools", "itertools", "math"}
    | {"ml_dtypes", "numpy", "operator", "_functools", "_operator", "typing"}
)
IMPURE_NAMES = frozenset(
    {"eval", "exec", "getattr", "globals", "hasattr", "hash", "id", "input", "open", "vars"}
    | {"__dict__", "__globals__", "__import__"}
)
IMPURE_NUMPY = frozenset({"fromfile", "genfromtxt", "lib", "load", "loadtxt", "memmap", "random"})


class Unstable(Exception):
    """The kernel reaches something that no fingerprint can stand for, such as a file."""


class Traced:
    """A function that is compiled from its source, which is read before its file can change."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = self.__wrapped__ = function
        source_of(function)


_SOURCES = weakref.WeakKeyDictionary[Callable[..., object], list[str]]()


def source_of(function: Callable[..., object]) -> str:
    """Its whole file as it was when first asked for, be that in a folder, a zip or a notebook."""
    if function not in _SOURCES:
        linecache.checkcache(file := function.__code__.co_filename)
        _SOURCES[function] = linecache.getlines(file, function.__globals__)
    return "".join(_SOURCES[function])


def is_authors(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in {*LIBRARIES, "dynops"}


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.name in ("compiler", "tiles"):
            yield from _sources(entry)


# The compiler is covered by its source, since most of it is not even imported on a cache hit.
VERSIONS = f"{sys.version_info[:2]} {llvmlite.__version__}".encode()
COMPILER_DIGEST = hashlib.sha256(VERSIONS + b"".join(_sources(resources.files("dynops"))))


def fingerprint(*roots: object) -> str:
    walk = _Walk()
    walk.describe(roots)
    walk.describe_members()
    digest = COMPILER_DIGEST.copy()
    digest.update("\0".join(walk.words).encode(errors="backslashreplace"))
    return digest.hexdigest()


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> list[str]:
    """The global and attribute names that a function uses, nested functions included."""
    nested = [names_in(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    imports = ["__import__"] * (opcode.opmap["IMPORT_NAME"] in code.co_code[::2])
    return sorted({*code.co_names, *imports}.union(*nested))


@functools.lru_cache(4096)
def _code_digest(code: types.CodeType) -> str:
    return fingerprint(code.co_code, code.co_consts, " ".join((*code.co_names, *code.co_varnames)))


class _Walk:
    def __init__(self) -> None:
        self.words: list[str] = []
        self._seen: dict[int, tuple[int, object]] = {}  # holding an object keeps its id unique
        self._names: set[str] = set()
        self._impure = {*IMPURE_NAMES}
        self._modules: list[types.ModuleType] = []
        self._is_users = False  # whether it has met a user's function; our own are known to be pure

    def describe(self, item: object) -> None:
        if type(item) in PLAIN:
            self.words.append(repr(item))
        elif type(item) in (tuple, list):
            self.words.append(f"{type(item).__name__} of {len(item)}")  # type: ignore[arg-type]
            for part in item:  # type: ignore[attr-defined]
                self.describe(part)
        elif (
            isinstance(item, types.FunctionType | type | types.ModuleType)
            and id(item) in self._seen
        ):
            self.words.append(f"again {self._seen[id(item)][0]}")
        else:
            self._seen.setdefault(id(item), (len(self._seen), item))
            self.words.append(type(item).__name__)
            self.describe(self._parts(item))

    def describe_members(self) -> None:
        """A module can be passed around, so any name in any function may be one of its members."""
        done: set[tuple[types.ModuleType, str]] = set()
        while pending := [
            (module, name)
            for module in self._modules
            for name in sorted(self._names & vars(module).keys())
            if (module, name) not in done and not name.startswith("__")
        ]:
            done.update(pending)
            self.describe([(name, vars(module)[name]) for module, name in pending])
        if self._is_users and (found := self._names & self._impure):
            raise Unstable(f"it uses {min(found)}")

    def _is_known_by_name(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        is_impure = package not in PURE_LIBRARIES or str(module).startswith("numpy.random")
        if self._is_users and package in LIBRARIES and is_impure:
            raise Unstable(f"it uses {module}")
        self._impure |= IMPURE_NUMPY if package == "numpy" else set()
        return package in LIBRARIES or str(module).startswith("dynops.compiler")

    def _parts(self, item: object) -> object:
        """What an object is made of."""
        match item:
            case types.FunctionType() | type() if self._is_known_by_name(item.__module__):
                self._names.add(item.__name__)  # it may go by another name here
                return item.__module__, item.__qualname__
            case types.FunctionType():
                return self._function(item)
            case types.CodeType():
                return _code_digest(item)
            case types.ModuleType(__name__="dynops"):
                self._impure |= {*item.__all__} - {"simd", "tl"}
                return item.__name__
            case types.ModuleType():
                if not self._is_known_by_name(item.__name__):
                    if "__getattr__" in vars(item):
                        raise Unstable(f"the members of {item.__name__} are made on demand")
                    self._modules.append(item)
                return item.__name__
            case types.BuiltinFunctionType():
                self._names.add(item.__name__)
                return item.__self__, item.__qualname__
            case np.dtype():
                return repr(item), item.str  # the repr of bfloat16 leaves out its byte order
            case np.ndarray() | np.generic() if _is_plain_array(item):
                return item.dtype, item.shape, hashlib.sha256(item.tobytes()).hexdigest()
            case np.ufunc(__name__=name) if vars(np).get(name) is item:
                return name
            case enum.Enum():
                return item.name, item.value, type(item)
            case RecordClass():
                return item.__mro__[1:], fields(item)
            case type():
                self._is_users |= is_authors(item.__module__)
                own = {k: v for k, v in vars(item).items() if _shapes_code(k, v)}
                return item.__qualname__, item.__bases__, own
            case property():
                return item.fget
            case cached_property():
                return item.func
            case functools.partial():
                return item.func, item.args, item.keywords
            case types.MethodType():
                return item.__func__, item.__self__
            case tuple() if hasattr(item, "_fields"):
                return type(item), tuple(item)
            case dict() if type(item) is dict:
                return list(item.items())
            case set() | frozenset() if all(type(each) in PLAIN for each in item):
                return sorted(map(repr, item))
            case _ if hasattr(item, "__dataclass_fields__"):
                declared = {name: getattr(item, name) for name in item.__dataclass_fields__}
                is_users = is_authors(type(item).__module__)  # ours add only cached properties
                return type(item), declared | (getattr(item, "__dict__", {}) if is_users else {})
            case _ if hasattr(item, "__wrapped__") and not is_authors(type(item).__module__):
                return item.__wrapped__
            case _ if not self._is_users and " at 0x" not in repr(item):
                return type(item), repr(item)
        raise Unstable(f"it uses a {type(item).__name__}")

    def _function(self, function: types.FunctionType) -> object:
        names, scope, text = names_in(function.__code__), function.__globals__, ""
        if is_authors(function.__module__):  # a fault at run time names its file and line
            self._is_users, text = True, function.__code__.co_filename + source_of(function)
        self._names.update(names)
        try:
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:
            raise Unstable(f"a variable of {function.__name__} has no value") from None
        own = function.__defaults__, function.__kwdefaults__, vars(function) or None
        return text, function.__code__, own, closure, [scope[n] for n in names if n in scope]


def _is_plain_array(array: np.ndarray | np.generic) -> bool:
    return not array.dtype.hasobject and (type(array) is np.ndarray or not array.ndim)


def _shapes_code(name: str, member: object) -> bool:
    """Methods and class constants, but not what Python adds to dataclasses and named tuples."""
    if isinstance(member, types.FunctionType):
        return name != "__repr__" and member.__code__.co_filename != "<string>"
    return not name.startswith("__") and type(member).__name__ != "_tuplegetter"
