"""Operators by name or by path. Each is imported when it is first asked for."""

import copyreg
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dynops
from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.forking import import_whole
from dynops.core.operator import Authored, OpDef
from dynops.io.suffixes import RECORDING_SUFFIXES

BUILT_IN = {name: home for name, home in dynops._HOMES.items() if home.endswith(".op")}

Source = str | os.PathLike[str]


def find_operator(
    operator: Source | OpDef | Authored,
    inputs: Sequence[object] = (),
    keywords: Mapping[str, object] | None = None,
) -> OpDef:
    """The `OpDef` for a built-in operator's name, a user's operator, or a path to one.

    A vectorized function's depends on the call's arguments.
    """
    if isinstance(operator, OpDef):
        return operator
    if operator is None:
        raise MissingArgumentError("plan: operator is required, but missing.")
    if isinstance(operator, str) and operator in BUILT_IN:
        found: OpDef = getattr(import_whole(BUILT_IN[operator]), operator.upper())
        return found
    authored: Authored = operator if isinstance(operator, Authored) else load(operator)
    return authored._record_for(inputs, keywords or {})


def all_built_in() -> list[OpDef]:
    """Every built-in operator, including those that only serve gradients."""
    members = (item for home in BUILT_IN.values() for item in vars(import_whole(home)).values())
    return [*dict.fromkeys(item for item in members if isinstance(item, OpDef))]


def load(source: Source) -> Any:
    """Load a user's `Operator` or vectorized function, by its installed name or its path.

    The path is a folder's or a Python file's. Where a file has several, add `:NAME`. A file is run
    once in a process.
    """
    loading = import_whole("dynops.kit.define.loading")
    found = loading.load(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if found is None and isinstance(source, str) and source in BUILT_IN:
        raise InvalidValueError(f"load: {source} is built in. Call dynops.{source}.")
    if found is None:
        names = ", ".join([*BUILT_IN, *loading.installed()])
        message = f"there is no operator {source!r}. Use one of {names}, or the path of your own."
        is_path = isinstance(source, str | os.PathLike)
        if hasattr(source, "read") or (
            is_path and Path(source).suffix.lower() in RECORDING_SUFFIXES
        ):
            message = f"load: {source!r} is no operator. To read sound, call dynops.read_audio."
        raise InvalidValueError(message)
    return found


def _pickled(operator: OpDef) -> tuple[Callable[..., OpDef], tuple[object, ...]]:
    """Pickle an operator as a way to find it again."""
    if operator.owner:
        return operator.owner._recipe_for(operator)
    if operator.name not in BUILT_IN or find_operator(operator.name) is not operator:
        raise pickle.PicklingError(f"{operator} is not a built-in operator, or a user's.")
    return find_operator, (operator.name,)


copyreg.pickle(OpDef, _pickled)
