"""Operators by name or by path. Each is imported when it is first asked for."""

import copyreg
import os
import pickle
from typing import Any

from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.forking import import_whole
from dynops.core.operator import Operator

BUILT_IN = {  # each one's folder, and the name of its record there
    "stft": ("stft", "OPERATOR"),
    "istft": ("istft", "OPERATOR"),
    "spectrogram": ("spectrogram", "SPECTROGRAM"),
    "log_mel": ("spectrogram", "LOG_MEL"),
    "logdet": ("logdet", "LOGDET"),
    "slogdet": ("logdet", "SLOGDET"),
    "matmul": ("matmul", "OPERATOR"),
    "convert_layout": ("convert_layout", "OPERATOR"),
}

Source = str | os.PathLike[str]


def find_operator(operator: Source | Operator) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if operator is None:
        raise MissingArgumentError("plan: operator is required, but missing.")
    if isinstance(operator, str) and operator in BUILT_IN:
        folder, record = BUILT_IN[operator]
        found: Operator = getattr(import_whole(f"dynops.ops.{folder}.op"), record)
    else:
        found = load(operator)
    return found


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
    if operator.name not in BUILT_IN or find_operator(operator.name) is not operator:
        raise pickle.PicklingError(f"{operator} is not a built-in operator, or a user's.")
    return find_operator, (operator.name,)


copyreg.pickle(Operator, _pickled)
