"""A vectorized function's signature: reading it, and holding shapes to it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from dynops.compiler.items.graph import MOST_OPERANDS
from dynops.core.errors import InvalidTypeError, InvalidValueError

Core = tuple[str | int, ...]  # an operand's item axes: a name, or a fixed length

MOST_CHARACTERS, MOST_AXES = 2000, 16
AXIS = r"(?:[^\W\d]\w*|[0-9]{1,9})"
CORE = rf"\((?:{AXIS}(?:,{AXIS})*,?)?\)"
SIGNATURE = re.compile(rf"{CORE}(?:,{CORE})*->{CORE}(?:,{CORE})*")


class Signature(NamedTuple):
    """The item axes of each input and output."""

    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]
    dynamic: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return "->".join(",".join(map(show_core, side)) for side in (self.inputs, self.outputs))


def show_core(core: Sequence[str | int]) -> str:
    return f"({','.join(map(str, core))})"


def parse(name: str, text: object, dynamic: Iterable[str]) -> Signature:
    """Read a signature such as "(n),(n,n)->(n)". `name` is the function's."""
    if not isinstance(text, str):
        raise InvalidTypeError(f"{name}: signature={text!r} must be a string or None.")
    if len(text) > MOST_CHARACTERS:
        raise InvalidValueError(f"{name}: a signature has at most {MOST_CHARACTERS} characters.")
    if re.search(r"\w\s+\w", text) or not SIGNATURE.fullmatch(plain := "".join(text.split())):
        raise InvalidValueError(
            f"{name}: signature={text!r} cannot be read. Give each argument's axes in parentheses, "
            "then an arrow, then each result's, as in '(n),(n,n)->(n),()'."
        )
    inputs, outputs = (
        tuple(
            tuple(
                int(axis) if axis.isascii() and axis.isdigit() else axis
                for axis in re.findall(r"\w+", core)
            )
            for core in re.findall(CORE, side)
        )
        for side in plain.split("->")
    )
    if len(inputs + outputs) > MOST_OPERANDS or max(map(len, inputs + outputs)) > MOST_AXES:
        raise InvalidValueError(
            f"{name}: a signature has at most {MOST_OPERANDS} operands, each with {MOST_AXES} axes."
        )
    names = [*dynamic]
    for axis in names:
        if not isinstance(axis, str) or not any(axis in core for core in inputs):
            raise InvalidValueError(
                f"{name}: dynamic={axis!r} names no axis of an argument in {text!r}. Give one "
                "name, or a tuple of them."
            )
    for core in inputs + outputs:
        if sum(axis in names for axis in core) > 1:
            raise InvalidValueError(
                f"{name}: {show_core(core)} has two dynamic axes, but an array can have only one. "
                "Leave the other out of dynamic=."
            )
    return Signature(inputs, outputs, frozenset(names))


class Shaped(NamedTuple):
    """An argument or a result, with its axes in the signature and the shape of its items."""

    name: str
    core: Core
    shape: Sequence[int | str]  # in a traced item, a dynamic axis has its name


def bind_lengths(name: str, operands: Iterable[Shaped], way_out: str) -> dict[str, int | str]:
    """The length of each named axis. Refuses shapes that do not fit the signature."""

    def refuse(operand: Shaped, clash: str = "") -> NoReturn:
        given = f"the signature gives it {show_core(operand.core)}"
        rule = f"and {given}, but {clash}" if clash else f"but {given}"
        raise InvalidValueError(
            f"{name}: {operand.name} has items of shape {show_core(operand.shape)}, {rule}. "
            f"{way_out}"
        )

    lengths, sources = dict[str, int | str](), dict[str, str]()
    for operand in operands:
        if len(operand.shape) != len(operand.core):
            refuse(operand)
        for axis, length in zip(operand.core, operand.shape, strict=True):
            if isinstance(axis, int):
                if length != axis:
                    refuse(operand)
            elif axis not in lengths:
                lengths[axis], sources[axis] = length, operand.name
            elif length != lengths[axis]:
                refuse(operand, f"{axis} is {lengths[axis]} in {sources[axis]}")
    return lengths
