"""A digest of everything that decides a kernel's machine code.

It follows live objects, not files: from a function to the globals that it names, in whatever
module they are. So an edited helper changes the digest, and a file edited after it was imported
cannot put old code under a new name.
"""

import enum
import functools
import hashlib
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from dynops.core.forking import cached_property
from dynops.lang.pointers import RecordClass, fields

LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "numba", "llvmlite", "ml_dtypes"})
PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, range)


def _compiler_digest() -> bytes:
    """This package is covered by its source: its compiler is not even imported on a cache hit."""
    digest = hashlib.sha256(f"{sys.version_info[:2]} {llvmlite.__version__}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py*")):
        digest.update(source.read_bytes())
    return digest.digest()


COMPILER_DIGEST = _compiler_digest()


def fingerprint(*roots: Any) -> str:
    digest = hashlib.sha256(COMPILER_DIGEST)
    for word in _describe(roots, {}):
        digest.update(word.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()


def _is_opaque(module: str | None) -> bool:
    """Whether a module's objects are known by name alone."""
    return not module or module.partition(".")[0] in LIBRARIES or module.startswith("dynops.lang")


def _describe(item: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    if isinstance(item, PLAIN):
        yield repr(item)
    elif isinstance(item, tuple | list):
        yield f"sequence of {len(item)}"
        for part in item:
            yield from _describe(part, seen)
    elif isinstance(item, types.FunctionType | type) and id(item) in seen:
        yield f"again {seen[id(item)][0]}"
    else:
        seen.setdefault(id(item), (len(seen), item))  # holding it keeps its id unique
        yield type(item).__name__
        yield from _describe(_parts(item), seen)


def _parts(item: Any) -> Any:
    """What an object is made of."""
    match item:
        case types.FunctionType() | type() if _is_opaque(item.__module__):
            return item.__module__, item.__qualname__
        case types.FunctionType():
            closure = [cell.cell_contents for cell in item.__closure__ or ()]
            names = names_in(item.__code__)
            scope = [*closure, *(item.__globals__.get(name) for name in names)]
            reached = [_members(value, names, ()) for value in scope]
            return item.__code__, item.__defaults__, item.__kwdefaults__, reached
        case types.BuiltinFunctionType():
            return item.__module__, item.__qualname__
        case np.dtype():
            return repr(item), item.str  # the repr of bfloat16 leaves out its byte order
        case enum.Enum():
            return item.name, item.value, type(item)
        case types.CodeType():
            return item.co_code, item.co_consts, item.co_names, item.co_varnames
        case RecordClass():
            return item.__mro__[1:], fields(item)
        case type():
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
        case dict():
            return list(item.items())
        case set() | frozenset():
            return sorted(map(fingerprint, item))
        case np.ndarray():
            return item.dtype, item.shape, hashlib.sha256(item.tobytes()).hexdigest()
        case types.ModuleType():
            return item.__name__
        case _ if hasattr(item, "__wrapped__"):
            return item.__wrapped__
        case _ if hasattr(item, "__dataclass_fields__"):
            return type(item), [getattr(item, name) for name in item.__dataclass_fields__]
        case _ if " at 0x" in repr(item):
            raise TypeError(f"a kernel can reach {item!r}, which differs between processes.")
        case _:
            return type(item), repr(item)


def _shapes_code(name: str, member: Any) -> bool:
    """Methods and class constants, without Python's own bookkeeping."""
    return isinstance(member, types.FunctionType) or not name.startswith("__")


def names_in(code: types.CodeType) -> list[str]:
    """The global and attribute names that a function uses, nested functions included."""
    nested = [names_in(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    return sorted(set(code.co_names).union(*nested))


def _members(value: Any, names: list[str], parents: tuple[Any, ...]) -> Any:
    """Of a module, the members that `module.name` could reach. Anything else stands for itself."""
    if not isinstance(value, types.ModuleType) or _is_opaque(value.__name__) or value in parents:
        return value
    return [_members(vars(value).get(name), names, (*parents, value)) for name in names]
