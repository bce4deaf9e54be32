"""A tile kernel's arguments, split into what decides its code and what it reads at run time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.records import float_bits
from dynops.compiler.tiles.operands import Number
from dynops.compiler.tiles.views import Memory, View
from dynops.core.dtypes import Array

INT64_LIMIT = 1 << 63
PARAMETERS = 5  # a step's routine takes arguments, operands, first tile, stop tile and scratch


class Placement(NamedTuple):
    """Where an array lies: at an offset from one of the step's operands, or in the scratch.

    For a table, `offset` is the table itself, and becomes its address.
    """

    memory: Memory
    operand: int  # an index into the step's `operands`; unused for a table or a local buffer
    offset: int | Array  # in bytes, as are the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Arguments(NamedTuple):
    """All that one step passes to its kernel."""

    data: Mapping[str, object]  # what the kernel reads from `t`
    operands: tuple[Placement | None, ...]
    local: tuple[Placement, ...]


@dataclass(frozen=True)
class Constant:
    """A value of the tiling's data that is compiled into the kernel."""

    value: Any


class ArrayForm(NamedTuple):
    """What the kernel's code depends on about one array.

    It repeats the name and `is_double`, which `Memory` leaves out of its comparisons.
    """

    name: str
    memory: Memory
    rank: int
    is_double: bool


class Signature(NamedTuple):
    """What decides a kernel's code: dtypes, ranks and constants, but no length or other number."""

    data: tuple[tuple[str, Any], ...]  # each name in `t`, with what `_form` gives for it
    operands: tuple[ArrayForm | None, ...]
    local: tuple[ArrayForm, ...]


def plain_data(name: str, value: object) -> Any:
    """Convert a value that a kernel will read to Python's own types, or raise `TypeError`."""
    if isinstance(value, tuple | list):
        return tuple(plain_data(name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and not -INT64_LIMIT <= value < INT64_LIMIT:
        raise TypeError(f"{name}={value} does not fit 64 bits")
    if not isinstance(value, int | float | str | np.dtype | None):
        raise TypeError(f"{name} must be a number, string, dtype or tuple, not {value!r}")
    return value


def _form(value: object, words: list[int | Array]) -> Any:
    """The compile-time part of a value. Its run-time numbers are appended to `words`."""
    if isinstance(value, tuple):
        return tuple(_form(item, words) for item in value)
    if type(value) not in (int, float):
        return Constant(value)
    words.append(value if type(value) is int else float_bits(value))
    return type(value)


def split(arguments: Arguments) -> tuple[Signature, list[int | Array]]:
    """Split arguments into a signature, and the words that the kernel reads at run time."""
    words: list[int | Array] = []

    def array_form(array: Placement) -> ArrayForm:
        words.extend((array.operand, array.offset, *array.shape, *array.strides))
        return ArrayForm(array.memory.name, array.memory, len(array.shape), array.memory.is_double)

    data = tuple((name, _form(value, words)) for name, value in arguments.data.items())
    operands = tuple(array and array_form(array) for array in arguments.operands)
    return Signature(data, operands, tuple(map(array_form, arguments.local))), words


def rebuild(
    signature: Signature,
    words: Iterator[Any],
    as_float: Callable[[Any], Any],
    base: Callable[[Memory, Any], Any],
) -> list[Any]:
    """Undo `split`, and return the kernel's parameters after `tile`.

    `as_float` reads a word as a float. `base` gives the address that an array's offset counts from.
    """

    def datum(form: Any) -> Any:
        if isinstance(form, tuple):
            return tuple(map(datum, form))
        if isinstance(form, Constant):
            return form.value
        return next(words) if form is int else as_float(next(words))

    def view(form: ArrayForm) -> View:
        start = base(form.memory, next(words)) + next(words)
        shape, strides = ([next(words) for _ in range(form.rank)] for _ in range(2))
        if form.memory.role not in ("input", "output") and form.rank:  # known to be dense
            strides[-1] = form.memory.dtype.itemsize
        return View(form.memory, start, tuple(shape), tuple(strides))

    data = Namespace("t", {name: datum(form) for name, form in signature.data})
    operands = [form and view(form) for form in signature.operands]
    local = {form.name.removeprefix("local."): view(form) for form in signature.local}
    return [data, *operands, Namespace("local", local)]


def with_own_sums(tile: int | Number, arrays: Sequence[View | None]) -> list[View | None]:
    """Replace each array of sums across tiles with this tile's own part, set to zero.

    A sum across tiles has a part for each tile, so that no two tiles write to the same memory.
    """
    own = [x.part(tile) if x is not None and x.memory.role == "sums" else x for x in arrays]
    for x in own:
        if x is not None and x.memory.role == "sums":
            x.assign(0)
    return own


class Namespace:
    """A kernel's `t` or `local`."""

    def __init__(self, title: str, members: Mapping[str, object]) -> None:
        vars(self).update(members, **{"<title>": title})

    def __repr__(self) -> str:
        return f"{vars(self)['<title>']}{members(self)}"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        declared = ", ".join(members(self)) or "none"
        raise Misuse(f"there is no {vars(self)['<title>']}.{name}. The tiling gives: {declared}.")

    def __setattr__(self, name: str, source: object) -> None:
        target = getattr(self, name)
        if not isinstance(target, View):
            raise Misuse(f"t.{name} is shared by all tiles, and cannot be changed.")
        if source is not target:  # after `local.x += y` they are one, and the work is done
            target.assign(source)


def members(namespace: Namespace) -> dict[str, Any]:
    """The names and values in a namespace. It is no method, since a member could have its name."""
    return {name: value for name, value in vars(namespace).items() if name != "<title>"}
