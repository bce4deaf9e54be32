"""Finding a user's operator: in an installed package, a folder or a file."""

import hashlib
import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from dynops.compiler.places import describe, located, raising_place
from dynops.core.errors import Error, InvalidValueError
from dynops.core.forking import LOADING
from dynops.core.operator import Authored
from dynops.runtime import registry

ENTRY_POINT_GROUP = "dynops.operators"
MAIN_FILE = "op.py"
PACKAGE_PREFIX = "_operators_"  # of the packages that are made of folders


def installed() -> dict[str, EntryPoint]:
    """The operators that installed packages offer, by name."""
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def load(source: str) -> Authored | None:
    """Load an operator by its installed name or its path, or return None if there is none.

    An installed name comes first, so that no stray folder can stand in for it.
    """
    if point := installed().get(source):
        return _pick(source, _importing(source, point.load), "")
    head, colon, wanted = source.rpartition(":")
    for name, member in [(source, ""), (head, wanted)][: 1 + bool(colon)]:
        path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        if name and os.path.isdir(path):
            path /= MAIN_FILE
            if not os.path.isfile(path):
                raise InvalidValueError(f"{name} is no operator's folder: it has no {MAIN_FILE}.")
        if path.suffix == ".py" and os.path.isfile(path):
            return _pick(name, _importing(name, partial(_import, path)), member)
    return None


def recipe_by_name(operator: Authored) -> tuple[Callable[[str], object], tuple[str]] | None:
    """How a pickle can find an operator that is a variable of its own module, if it is one."""
    if not (module := sys.modules.get(operator._home.__module__)):
        return None
    for name in (name for name, item in vars(module).items() if item is operator):
        if module.__name__.startswith(PACKAGE_PREFIX):
            return registry.load, (f"{module.__file__}:{name}",)
        return pkgutil.resolve_name, (f"{module.__name__}:{name}",)
    return None


def _import(path: Path) -> ModuleType:
    """Import a file as part of a package made of its folder, so `from . import helper` works."""
    folder = path.parent.resolve()
    name = f"{PACKAGE_PREFIX}{hashlib.sha256(bytes(folder)).hexdigest()[:16]}"
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    if f"{name}.{path.stem}" not in sys.modules:
        importlib.invalidate_caches()
    return importlib.import_module(f"{name}.{path.stem}")


def _importing(source: str, run: Callable[[], object]) -> object:
    """Run an import, and report its failure with the line at fault."""
    try:
        with LOADING:
            return run()
    except Error:
        raise
    except Exception as error:
        if isinstance(error, SyntaxError):
            reason = f'{error.msg}\n  File "{error.filename}", line {error.lineno}'
        else:
            reason = located(describe(error), raising_place(error))
        raise InvalidValueError(f"{source} cannot be imported: {reason}") from error


def _is_at_home(operator: Authored, module: object) -> bool:
    """Whether an operator is defined in this module, and not just imported by it."""
    return inspect.getmodule(operator._home) is module


def _pick(source: str, found: object, wanted: str) -> Authored:
    """Choose the operator called `wanted` from a module, or with no name its only one."""
    members = vars(found) if isinstance(found, ModuleType) else {"": found}
    operators = {name: item for name, item in members.items() if isinstance(item, Authored)}
    chosen = {item for item in operators.values() if wanted in ("", item.name)}
    chosen = {operators[wanted]} if wanted in operators else chosen
    if len(chosen) > 1:  # those that it imports, such as its backward pass, come second
        chosen = {item for item in chosen if _is_at_home(item, found)}
    if len(chosen) == 1:
        return chosen.pop()
    if not operators:
        raise InvalidValueError(f"{source} defines no dynops.Operator or vectorized function.")
    own = [item.name for item in operators.values()]
    names = own if len({*own}) == len(own) else operators  # all lambdas have one name
    ways = " or ".join(f"{source}:{name}" for name in names)
    raise InvalidValueError(f"{source} has no one operator of that name. Use {ways}.")
