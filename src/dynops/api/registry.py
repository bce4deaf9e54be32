"""Operators by name or by path. Each is imported when it is first asked for."""

import copyreg
import os
import pickle
from typing import Any

from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.forking import import_whole
from dynops.core.operator import Authored, Operator

BUILT_IN = {  # each one's folder, where its record has its name in capitals
    "stft": "stft",
    "istft": "istft",
    "spectrogram": "spectrogram",
    "log_mel": "spectrogram",
    "logdet": "logdet",
    "slogdet": "logdet",
    "matmul": "matmul",
    "convert_layout": "convert_layout",
}

Source = str | os.PathLike[str]


def find_operator(operator: Source | Operator | Authored) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if operator is None:
        raise MissingArgumentError("plan: operator is required, but missing.")
    if isinstance(operator, str) and operator in BUILT_IN:
        module = import_whole(f"dynops.ops.{BUILT_IN[operator]}.op")
        found: Operator = getattr(module, operator.upper())
        return found
    return (operator if isinstance(operator, Authored) else load(operator))._record


def load(source: Source) -> Any:
    """A user's `Operator`: an installed one by name, or one from its folder or Python file.

    Where a file has several, add `:NAME`. A file is run once in a process.
    """
    loading = import_whole("dynops.kit.loading")
    found = loading.load(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if found is None and isinstance(source, str) and source in BUILT_IN:
        raise InvalidValueError(f"load: {source} is built in. Call dynops.{source}.")
    if found is None:
        names = ", ".join([*BUILT_IN, *loading.installed()])
        raise InvalidValueError(
            f"there is no operator {source!r}. Use one of {names}, or the path of your own."
        )
    return found


def _pickled(operator: Operator) -> tuple[Any, ...]:
    if owner := operator.definition and operator.definition.owner:
        return find_operator, (owner,)
    if operator.name not in BUILT_IN or find_operator(operator.name) is not operator:
        raise pickle.PicklingError(f"{operator} is not a built-in operator, or a user's.")
    return find_operator, (operator.name,)


copyreg.pickle(Operator, _pickled)
