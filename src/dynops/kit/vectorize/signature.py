"""A vectorized function's signature: reading it, and holding shapes to it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dynops.core.errors import InvalidTypeError, InvalidValueError

Core = tuple[str | int, ...]  # an operand's item axes: a name, or a fixed length

MOST_CHARACTERS, MOST_OPERANDS, MOST_AXES = 2000, 64, 16
AXIS = r"(?:[^\W\d]\w*|[0-9]{1,9})"
CORE = rf"\((?:{AXIS}(?:,{AXIS})*,?)?\)"
SIGNATURE = re.compile(rf"{CORE}(?:,{CORE})*->{CORE}(?:,{CORE})*")


class Signature(NamedTuple):
    """The item axes of each input and output."""

    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]
    dynamic: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return "->".join(",".join(map(show_core, cores)) for cores in self[:2])  # type: ignore[arg-type]


def show_core(core: Core) -> str:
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
            tuple(int(axis) if axis.isdigit() else axis for axis in re.findall(r"\w+", core))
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
                f"{name}: dynamic={axis!r} names no axis of an argument in {text!r}."
            )
    for core in inputs + outputs:
        if sum(axis in names for axis in core) > 1:
            raise InvalidValueError(
                f"{name}: {show_core(core)} has two dynamic axes, but an array can have only one."
            )
    return Signature(inputs, outputs, frozenset(names))


def bind_lengths(
    name: str, operands: Iterable[tuple[str, Core, Sequence[int | str]]]
) -> dict[str, int | str]:
    """The length of each named axis, from each operand's name, core and item shape."""
    lengths: dict[str, tuple[int | str, str]] = {}
    for operand, core, shape in operands:
        shown = f"{operand} has items of shape {show_core(tuple(shape))}, for {show_core(core)}"
        if len(shape) != len(core):
            raise InvalidValueError(f"{name}: {shown} in the signature.")
        for axis, length in zip(core, shape, strict=True):
            known, source = (
                lengths.setdefault(axis, (length, operand)) if isinstance(axis, str) else (axis, "")
            )
            if known != length:
                clash = f", but {axis} is {known} in {source}" if source else ""
                raise InvalidValueError(f"{name}: {shown} in the signature{clash}.")
    return {axis: length for axis, (length, _) in lengths.items()}
