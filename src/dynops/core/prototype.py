"""`Prototype`: what an operator accepts, and the checks that follow from that alone."""

from __future__ import annotations

import numbers
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from dynops.core.dtypes import as_dtype, name_of
from dynops.core.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    MissingArgumentError,
    warn,
)
from dynops.core.spec import STRIDED, Spec, is_symbolic, may_overlap_itself


@dataclass(frozen=True)
class Operand:
    """An input or output. An input with `presets` may be given as one of those names instead."""

    name: str
    dtypes: tuple[str, ...]
    min_rank: int = 0
    max_rank: int | None = None
    required: bool = True
    presets: tuple[str, ...] = ()
    formats: tuple[str, ...] = (STRIDED,)
    dtype_hint: str = ""  # the way out, when the dtype is refused
    lengths: tuple[tuple[int, int | None], ...] = ()  # the least and the most, for each axis


@dataclass(frozen=True)
class Attribute:
    """A setting. None stands for the default."""

    name: str
    type: Any  # one of _CONVERTERS. A dtype is passed on by name, and a list as a tuple
    default: Any = None
    required: bool = False
    minimum: int | None = None
    maximum: int | None = None
    choices: tuple[str, ...] = ()
    is_length: bool = False  # of an axis, so that it may stay symbolic while PyTorch compiles


@dataclass(frozen=True)
class Call:
    """Arguments that passed a prototype. An input given by name is found among the attributes."""

    inputs: Mapping[str, Spec]  # those that are present
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Prototype:
    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attributes: tuple[Attribute, ...] = ()
    devices: tuple[str, ...] = ()  # the profiles that it may be simulated on; by default any
    # For each argument whose None means "none" in other libraries, how to ask for that here.
    for_none: tuple[tuple[str, str], ...] = ()

    @property
    def snake_name(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.name).lower()

    def bind(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Give every argument its name. This is the first check: none may be missing."""
        names = [operand.name for operand in self.inputs]
        given = {**keywords, **dict(zip(names, inputs, strict=False))}
        declared: list[Operand | Attribute] = [*self.inputs, *self.attributes]
        for item in declared:
            if item.required and given.get(item.name) is None:
                raise MissingArgumentError(f"{self.name}: {item.name} is required, but missing.")
        if len(inputs) > len(names):
            raise InvalidTypeError(
                f"{self.name}: got {len(inputs)} inputs, but takes only {', '.join(names)}. "
                "Pass attributes by keyword."
            )
        known = [item.name for item in declared]
        for name in keywords:
            if name in names[: len(inputs)]:
                raise InvalidTypeError(f"{self.name}: {name} is given by position and by keyword.")
            if name not in known:
                raise InvalidTypeError(
                    f"{self.name}: there is no argument {name!r}. Use {_either(known)}."
                )
        return {name: given.get(name) for name in known}

    def warn_of_nones(self, keywords: Mapping[str, object]) -> None:
        """For keywords as the caller wrote them."""
        for name, way_out in self.for_none:
            if keywords.get(name, True) is None and not keywords.get("preset"):
                warn(f"{self.name}: {name}=None means the default here, and not none. {way_out}")

    def check(self, arguments: Mapping[str, Any], outs: Sequence[Spec] = ()) -> Call:
        """Check bound arguments, with arrays as specs: dtype, format, shape, then attributes."""
        given = [(o, arguments[o.name]) for o in self.inputs]
        inputs = [(o, spec) for o, spec in given if isinstance(spec, Spec)]
        outputs = list(zip(self.outputs, outs, strict=False))
        for operand, spec in inputs + outputs:
            self._check_dtype(operand, spec)
        for operand, spec in inputs + outputs:
            self._check_format(operand, spec)
        for operand, spec in outputs:
            self._check_distinct(operand, spec)
        for operand, spec in inputs:
            self._check_shape(operand, spec)
        presets = [
            Attribute(o.name, str, choices=o.presets) for o, name in given if isinstance(name, str)
        ]
        attributes = {
            a.name: self.check_attribute(a, arguments[a.name]) for a in (*self.attributes, *presets)
        }
        specs = {operand.name: spec for operand, spec in inputs}
        return Call(MappingProxyType(specs), MappingProxyType(attributes))

    def check_results(self, results: Sequence[Spec]) -> None:
        for operand, spec in zip(self.outputs, results, strict=True):
            self._check_dtype(operand, spec)
            self._check_shape(operand, spec)

    def _check_dtype(self, operand: Operand, spec: Spec) -> None:
        if name_of(spec.dtype) not in operand.dtypes:
            raise InvalidTypeError(
                f"{self.name}: {operand.name} has dtype {spec.dtype}, but must be "
                f"{_either(operand.dtypes)}. {operand.dtype_hint}".rstrip()
            )

    def _check_format(self, operand: Operand, spec: Spec) -> None:
        if spec.format not in operand.formats:
            raise InvalidValueError(
                f"{self.name}: {operand.name} is {spec.format}, but must be an ordinary array (ND)."
            )

    def _check_distinct(self, operand: Operand, spec: Spec) -> None:
        if may_overlap_itself(spec):
            raise InvalidValueError(
                f"{self.name}: the elements of {operand.name} overlap in memory (shape "
                f"{spec.shape}, strides {spec.strides} in bytes). Pass an array that is not "
                "broadcast or expanded."
            )

    def _check_shape(self, operand: Operand, spec: Spec) -> None:
        self._check_rank(operand, spec)
        for axis, (least, most) in enumerate(operand.lengths):
            if spec.shape[axis] < least or (most is not None and spec.shape[axis] > most):
                rule = f"at least {least}" if most is None else f"from {least} to {most}"
                raise InvalidValueError(
                    f"{self.name}: {operand.name} has shape {spec.shape}, but the length of its "
                    f"axis {axis} must be {least if least == most else rule}."
                )

    def _check_rank(self, operand: Operand, spec: Spec) -> None:
        if spec.ndim < operand.min_rank:
            rule = f"at least {operand.min_rank}-D"
        elif operand.max_rank is not None and spec.ndim > operand.max_rank:
            rule = f"at most {operand.max_rank}-D"
        else:
            return
        if operand.min_rank == operand.max_rank:
            rule = f"{operand.min_rank}-D"
        raise InvalidValueError(
            f"{self.name}: {operand.name} has shape {spec.shape}, but must be {rule}."
        )

    def check_attribute(self, attribute: Attribute, value: Any) -> Any:
        if value is None:
            return attribute.default
        if attribute.is_length and is_symbolic(value):
            return value
        error: type[Error] = InvalidValueError
        convert, rule = _CONVERTERS[attribute.type]
        try:
            value = convert(value)
        except (TypeError, OverflowError):
            error = InvalidTypeError
        else:
            if not (rule := _broken_rule(attribute, value)):
                return value
        raise error(f"{self.name}: {attribute.name}={value!r} must be {rule}.")


def _broken_rule(attribute: Attribute, value: Any) -> str:
    if attribute.minimum is not None and value < attribute.minimum:
        way_out = "" if attribute.required else ". For the default, leave it out or pass None"
        return f"at least {attribute.minimum}{way_out}"
    if attribute.maximum is not None and value > attribute.maximum:
        return f"at most {attribute.maximum}"
    if attribute.choices and value not in attribute.choices:
        return _either(map(repr, attribute.choices))
    return ""


def _to_int(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _to_bool(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _to_str(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _to_dtype_name(value: Any) -> str:
    return str(as_dtype(value))


def _to_float(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _to_tuple(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def each(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, tuple | list):
            raise TypeError
        return tuple(map(convert, values))

    return each


_CONVERTERS: dict[Any, tuple[Callable[[Any], Any], str]] = {
    int: (_to_int, "an integer"),
    float: (_to_float, "a real number"),
    bool: (_to_bool, "True or False"),
    str: (_to_str, "a string"),
    np.dtype: (_to_dtype_name, "a dtype"),
    list[int]: (_to_tuple(_to_int), "a list of integers"),
    list[float]: (_to_tuple(_to_float), "a list of real numbers"),
}


def _either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last
