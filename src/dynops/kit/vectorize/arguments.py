"""A vectorized function's arguments: their names, their order, and numbers as arrays."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.items.graph import MOST_OPERANDS
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.kit.vectorize.signature import Signature
from dynops.runtime.arrays import Tensor, conversion_errors, is_tensor

Form = tuple[bool, ...]  # for each argument of a call, whether it is a Python number

NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


class Parameters:
    """The parameters of a user's function, which is called `name`."""

    def __init__(
        self, name: str, function: Callable[..., object], signature: Signature | None
    ) -> None:
        try:
            self._declared = inspect.signature(function)
        except ValueError:  # a built-in function, or a ufunc of an older NumPy
            self._declared = inspect.signature(lambda *arrays: None)
        positional = [p for p in self._declared.parameters.values() if p.kind in POSITIONAL]
        self._name, self._signature = name, signature
        self._names = tuple(p.name for p in positional)
        required = sum(p.default is p.empty for p in positional) or getattr(function, "nin", 1)
        self.usual_count = len(signature.inputs) if signature else required
        if self._names[:1] in (("self",), ("cls",)):
            raise InvalidTypeError(
                f"{name}: it is a method, and {self._names[0]} is no array. Vectorize the bound "
                f"method, as in self.{name} = dynops.vectorize(self.{name}, ...), or put "
                "@staticmethod above the decorator."
            )
        if signature:
            self.check_count(self.usual_count)

    def check_count(self, count: int) -> None:
        """Refuse a number of arguments that the function cannot take."""
        if count > MOST_OPERANDS:
            raise InvalidValueError(f"{self._name}: it takes at most {MOST_OPERANDS} arguments.")
        try:
            self._declared.bind(*range(count))
        except TypeError as error:
            source = f"the signature {self._signature}" if self._signature else "the call"
            raise InvalidTypeError(
                f"{self._name}: {source} gives {count} of the arguments {self._declared}: {error}. "
                "Give a setting to the function with functools.partial, before dynops.vectorize."
            ) from None

    def names(self, count: int) -> tuple[str, ...]:
        """The names of the first so many arguments. Those of `*arrays` are numbered."""
        names = [*self._names[:count], *(f"argument{n}" for n in range(len(self._names), count))]
        return tuple(f"{name}_" if name == "out" else name for name in names)

    def in_order(self, inputs: Sequence[object], named: Mapping[str, object]) -> tuple[object, ...]:
        """A call's arguments by position."""
        count = self.usual_count if self._signature else max(1, len(inputs) + len(named))
        if not named and len(inputs) == count:
            return tuple(inputs)
        names = self.names(count)
        rest = names[len(inputs) :]
        if len(inputs) > count or any(name not in rest for name in named):
            raise InvalidTypeError(
                f"{self._name}: it takes the arrays {', '.join(names)}, each once, but got "
                f"{len(inputs)} by position{''.join(f' and {name}=' for name in named)}. Give a "
                "setting to the function with functools.partial, before dynops.vectorize."
            )
        for name in rest:
            if name not in named:
                raise MissingArgumentError(f"{self._name}: {name} is required, but missing.")
        return (*inputs, *[named[name] for name in rest])


def form_of(inputs: Sequence[object]) -> Form:
    """Find a call's form, which says for each argument whether it is a Python number."""
    return tuple([type(x) in (int, float, complex) for x in inputs])


class Conversion(NamedTuple):
    """Turns a call's numbers and lists into arrays, or into tensors if it has a tensor."""

    operator: str
    places: dict[int, str]  # of the arguments to convert, with their names
    tensor: int | None  # the place of the first tensor

    @classmethod
    def of(cls, operator: str, names: Sequence[str], inputs: Sequence[object]) -> "Conversion":
        kinds = int, float, complex, list, tuple, np.generic
        places = {n: names[n] for n, x in enumerate(inputs) if isinstance(x, kinds)}
        return cls(operator, places, next((n for n, x in enumerate(inputs) if is_tensor(x)), None))

    def __call__(self, inputs: Sequence[Any]) -> tuple[object, ...]:
        arrays = [*inputs]
        for place in self.places:
            value = inputs[place]
            try:
                if self.tensor is None:
                    arrays[place] = np.asarray(value, NUMBERS.get(type(value)))
                else:
                    arrays[place] = as_tensor(value, inputs[self.tensor])
            except Exception:
                with conversion_errors(value, f"{self.operator}: {self.places[place]}", False):
                    raise
        return tuple(arrays)


def as_tensor(value: object, beside: Tensor) -> Tensor:
    """Convert a value to a tensor on another's device, with the dtype that NumPy would give it."""
    torch = sys.modules["torch"]
    if is_tensor(value):
        return value
    if name := NUMBERS.get(type(value)):
        return torch.full((), value, dtype=getattr(torch, name), device=beside.device)
    return torch.as_tensor(np.array(value), device=beside.device)
