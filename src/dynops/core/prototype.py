"""`Prototype`: what an operator accepts, and the checks that follow from that alone."""

from __future__ import annotations

import inspect
import math
import numbers
import operator
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from dynops.core.dtypes import as_dtype, name_of
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.replay import Symbol
from dynops.core.spec import STRIDED, Spec, is_symbolic, may_overlap_itself

AttributeValue: TypeAlias = "bool | int | float | str | tuple[float, ...] | None"
Parameter: TypeAlias = "Operand | Attribute"
# For an argument whose None means "none" in other libraries. Given a call's keywords, it says how
# to ask for that here, or returns "" if None is not ambiguous in this call.
NoneRule: TypeAlias = Callable[[Mapping[str, object]], str]


class Rule(NamedTuple):
    """A condition that an attribute's value must meet."""

    holds: Callable[[float], bool]
    words: str  # the rule in a message, after "must be"


NUMBER_OR_NAME = float | str
POSITIVE = Rule(lambda value: 0 < value < math.inf, "finite, and positive")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "finite, and 0 or more")


@dataclass(frozen=True)
class Operand:
    """An input or output. An input with `presets` may be given as one of those names instead."""

    dtypes: tuple[str, ...]
    min_rank: int = 0
    max_rank: int | None = None
    name: str = "out"
    required: bool = True
    presets: tuple[str, ...] = ()
    formats: tuple[str, ...] = (STRIDED,)
    dtype_hint: str = ""  # the way out, when the dtype is refused
    lengths: tuple[tuple[int, int | None], ...] = ()  # the least and the most, for each axis
    for_none: NoneRule | None = None
    may_be_on_host: bool = False  # even in a call on a GPU, since the host checks its values
    may_be_out: bool = False  # a one-call function copies it if `out` overlaps it, as NumPy does
    known_as: tuple[str, ...] = ()  # its names in other libraries
    # For presets with parameters: turns a name, a tuple or a callable into a preset's name or an
    # array, given the call's arguments. It raises a ValueError for a name that it does not know.
    spelling: Callable[[object, Mapping[str, object]], object] | None = None

    def needs_no_array(self, value: object) -> TypeGuard[str | None]:
        """Whether the input is absent, or given by name."""
        return value is None or (isinstance(value, str) and bool(self.presets))


@dataclass(frozen=True)
class Attribute:
    """An argument that is a setting and not an array. A value of None stands for the default."""

    name: str = ""
    type: object = None  # one of _CONVERTERS. A dtype is passed on by name, and a list as a tuple
    default: AttributeValue = None
    required: bool = False
    minimum: int | None = None
    maximum: int | None = None
    choices: tuple[str, ...] = ()  # the strings that are allowed
    rule: Rule | None = None
    is_length: bool = False  # whether it changes from call to call, as an axis's length does
    for_none: NoneRule | None = None
    known_as: tuple[str, ...] = ()
    aliases: tuple[tuple[str, AttributeValue], ...] = ()  # other libraries' words for its values
    # In a one-call function: an input, and how the default follows from it where that is given.
    default_from: tuple[str, Callable[[object], object]] | None = None
    # Whether a call uses this attribute, given the attributes that are always used. If it does not,
    # any value of the right type stands for the default.
    is_used: Callable[[Mapping[str, AttributeValue]], bool] | None = None


@dataclass(frozen=True)
class Call:
    """The checked arguments of a call. An input given by name is found among the attributes."""

    operator: str  # the operator's name
    inputs: Mapping[str, Spec]  # absent inputs are left out
    attributes: Mapping[str, Any]  # defaults are filled in
    given: Mapping[str, AttributeValue] = field(default_factory=dict)  # what the caller set


@dataclass(frozen=True)
class Prototype:
    """An operator's name, inputs, outputs and attributes."""

    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attributes: tuple[Attribute, ...] = ()
    devices: tuple[str, ...] = ()  # the profiles that it may be simulated on; by default any

    @classmethod
    def of(cls, function: Callable[..., object], *outputs: Operand) -> Prototype:
        """Read a prototype from a signature whose inputs are annotated with an `Operand`.

        Each other parameter but `out` is an attribute, of the first type in its annotation. An
        `Attribute` there adds its rules, and a default that the signature leaves as None.
        """
        hints, items = typing.get_type_hints(function, include_extras=True), list[Parameter]()
        for name, parameter in inspect.signature(function).parameters.items():
            kind, item = hints[name], Attribute()
            if typing.get_origin(kind) is Annotated:
                kind, *_, item = typing.get_args(kind)
            item = replace(item, name=name, required=parameter.default is parameter.empty)
            if isinstance(item, Attribute):
                kind = item.type or (*typing.get_args(kind), kind)[0]
                is_unset = item.required or parameter.default is None
                default = item.default if is_unset else parameter.default
                item = replace(item, type=kind, default=default)
            if name != "out" and parameter.kind is not parameter.VAR_KEYWORD:
                items.append(item)
        inputs = tuple(item for item in items if isinstance(item, Operand))
        attributes = tuple(item for item in items if isinstance(item, Attribute))
        return cls(function.__name__, inputs, outputs, attributes)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.inputs, *self.attributes)

    @property
    def snake_name(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.name).lower()

    def named(self, attributes: Sequence[object]) -> dict[str, object]:
        """Give names to attribute values that come in the prototype's order."""
        return {each.name: value for each, value in zip(self.attributes, attributes, strict=True)}

    def checked_values(self, attributes: Sequence[object]) -> tuple[AttributeValue, ...]:
        """Check a value for each attribute, and return them as plain constants. None stays None."""
        found = self._check_attributes(self.attributes, given := self.named(attributes))
        return tuple([None if value is None else found[name] for name, value in given.items()])

    def bind(self, inputs: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
        """Give every argument its name. This is the first check: none may be missing."""
        names, known = [each.name for each in self.inputs], [each.name for each in self.parameters]
        self.refuse_peers_names(keywords)
        given = {**keywords, **dict(zip(names, inputs, strict=False))}
        for item in self.parameters:
            if item.required and given.get(item.name) is None:
                raise MissingArgumentError(f"{self.name}: {item.name} is required, but missing.")
        if len(inputs) > len(names):
            raise InvalidTypeError(
                f"{self.name}: got {len(inputs)} inputs, but takes only {', '.join(names)}. "
                "Pass attributes by keyword."
            )
        for name in keywords:
            if name in names[: len(inputs)]:
                raise InvalidTypeError(f"{self.name}: {name} is given by position and by keyword.")
            if name not in known:
                raise InvalidTypeError(
                    f"{self.name}: there is no argument {name!r}. Use {_either(known)}."
                )
        return {name: given.get(name) for name in known}

    def refuse_peers_names(self, keywords: Mapping[str, object]) -> None:
        """Refuse a keyword that is another library's name for an argument, and give ours."""
        for item in self.parameters:
            for name in filter(keywords.__contains__, item.known_as):
                raise InvalidTypeError(
                    f"{self.name}: there is no argument {name!r}. Here it is called {item.name}."
                )

    def spelled(self, operand: Operand, value: object, attributes: Mapping[str, object]) -> object:
        """Resolve an input given as a name, a tuple or a callable, if it has a `spelling`."""
        kinds = str, tuple  # PyTorch 2.6 compiles no union
        if not (operand.spelling and (isinstance(value, kinds) or callable(value))):
            return value
        try:
            return operand.spelling(value, attributes)
        except ValueError as error:
            raise InvalidValueError(f"{self.name}: {operand.name}={value!r} {error}") from None

    def refuse_ambiguous_nones(self, keywords: Mapping[str, object]) -> None:
        """Check keywords as the caller wrote them, before each absent one becomes None."""
        for item in self.parameters:
            is_none = item.name in keywords and keywords[item.name] is None
            if is_none and item.for_none and (way_out := item.for_none(keywords)):
                raise InvalidValueError(
                    f"{self.name}: {item.name}=None is ambiguous, because other libraries do not "
                    f"take it for this default. For the default, leave it out. {way_out}"
                )

    def check(self, arguments: Mapping[str, object], outs: Sequence[Spec] = ()) -> Call:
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
        presets = []
        for operand, name in given:
            if isinstance(name, str):
                self.spelled(operand, name, {})  # a spelling checks its own names
                choices = () if operand.spelling else operand.presets
                presets.append(Attribute(operand.name, str, choices=choices))
        attributes = self._check_attributes((*self.attributes, *presets), arguments)
        specs = {operand.name: spec for operand, spec in inputs}
        chosen = {name: value for name, value in attributes.items() if arguments[name] is not None}
        return Call(self.name, MappingProxyType(specs), MappingProxyType(attributes), chosen)

    def check_results(self, results: Sequence[Spec]) -> None:
        """Check the dtypes and shapes that an operator's `infer` has given."""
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

    def _check_attributes(
        self, attributes: Sequence[Attribute], arguments: Mapping[str, object]
    ) -> dict[str, AttributeValue]:
        """Check each attribute. One that is absent, or that the call ignores, gets its default."""
        found = {
            a.name: a.default if a.is_used else self.check_attribute(a, arguments[a.name])
            for a in attributes
        }
        for a in attributes:
            if a.is_used and (value := arguments[a.name]) is not None:
                if a.is_used(found):
                    found[a.name] = self.check_attribute(a, value)
                else:
                    self.check_attribute(Attribute(a.name, a.type, is_length=a.is_length), value)
        return found

    def check_attribute(self, attribute: Attribute, value: Any) -> AttributeValue:
        """Convert a value to an attribute's type, and check it against the attribute's rules."""
        if value is None:
            return attribute.default
        if attribute.is_length and is_symbolic(value):
            return typing.cast(int, value)
        error: type[Error] = InvalidValueError
        convert, rule = _CONVERTERS[attribute.type]
        if isinstance(value, str):
            value = dict(attribute.aliases).get(value, value)
        try:
            value = convert(value)
        except (TypeError, OverflowError):
            error = InvalidTypeError
        except RuntimeError as cause:  # from a tensor that has no data
            raise InvalidTypeError(
                f"{self.name}: {attribute.name} is a {type(value).__name__} whose value cannot be "
                f"read. Pass {rule}."
            ) from cause
        else:
            if not (rule := _broken_rule(attribute, value)):
                return typing.cast(AttributeValue, value)
        raise error(f"{self.name}: {attribute.name}={value!r} must be {rule}.")


def _broken_rule(attribute: Attribute, value: Any) -> str:
    """The words for the first rule that a value breaks, or "" if it breaks none."""
    if attribute.minimum is not None and value < attribute.minimum:
        way_out = "" if attribute.required else ". For the default, leave it out or pass None"
        return f"at least {attribute.minimum}{way_out}"
    if attribute.maximum is not None and value > attribute.maximum:
        return f"at most {attribute.maximum}"
    if attribute.choices and isinstance(value, str) and value not in attribute.choices:
        numeric = ["a number"] if attribute.type == NUMBER_OR_NAME else []
        return _either([*numeric, *map(repr, attribute.choices)])
    return attribute.rule.words if attribute.rule and not attribute.rule.holds(value) else ""


def _to_int(value: Any) -> int | Symbol:
    if isinstance(value, bool):
        raise TypeError
    return value if isinstance(value, Symbol) else operator.index(value)


def _to_bool(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _to_str(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _to_dtype_name(value: object) -> str:
    return name_of(dtype) if (dtype := as_dtype(value)).isnative else str(dtype)


def _to_float(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _to_number_or_name(value: object) -> float | str:
    """Convert to a float or a name. A number may come as text, as from PyTorch's operators."""
    try:
        return float(value) if isinstance(value, str) else _to_float(value)
    except ValueError:
        return str(value)


def _to_tuple(convert: Callable[[object], object]) -> Callable[[object], object]:
    def each(values: object) -> tuple[object, ...]:
        if not isinstance(values, tuple | list):
            raise TypeError
        return tuple(map(convert, values))

    return each


_CONVERTERS: dict[object, tuple[Callable[[object], object], str]] = {
    int: (_to_int, "an integer"),
    float: (_to_float, "a real number"),
    bool: (_to_bool, "True or False"),
    str: (_to_str, "a string"),
    NUMBER_OR_NAME: (_to_number_or_name, "a number or a name"),
    np.dtype: (_to_dtype_name, "a dtype"),
    list[int]: (_to_tuple(_to_int), "a list of integers"),
    list[float]: (_to_tuple(_to_float), "a list of real numbers"),
}


def _either(words: Iterable[str]) -> str:
    """List alternatives as "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last
