"""Reading and checking prototypes that are written as JSON."""

import json
import keyword
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from dynops.compiler.tiles.arithmetic import DTYPES
from dynops.core.documents import Document, Keys, Model
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError
from dynops.core.prototype import Attribute, Operand, Prototype

T = TypeVar("T")
N = TypeVar("N", bound="_Named")

FORMAT_VERSION = 1
MAX_RANK = 32
IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
RESERVED = ("out", "threads", "device")  # of `plan` and of a tiling; an output may still be "out"
FORMAT_RANKS = {"ND": None, "NCHW": 4, "NHWC": 4, "NC1HWC0": 5}
DTYPE_ALIASES = {
    **{"half": "float16", "fp16": "float16", "bf16": "bfloat16"},
    **{"float": "float32", "fp32": "float32", "double": "float64", "fp64": "float64"},
}
ATTRIBUTE_TYPES: dict[str, object] = {
    **dict.fromkeys(["int", "int32", "int64"], int),
    **dict.fromkeys(["float", "float32", "float64"], float),
    **{"bool": bool, "string": str, "str": str, "list_int": list[int], "list_float": list[float]},
}


def checked_name(name: str) -> str:
    if not IDENTIFIER.fullmatch(name) or keyword.iskeyword(name):
        raise ValueError(
            f"{name!r} cannot be a name in Python. Use letters, digits and underscores, starting "
            "with a letter, and no keyword"
        )
    return name


def _as_list(item: object) -> object:
    """Split a string of comma-separated words into a list. Anything else is left alone."""
    return [word.strip() for word in item.split(",")] if isinstance(item, str) else item


def _dtype(name: str) -> str:
    if (known := DTYPE_ALIASES.get(name.lower(), name.lower())) not in DTYPES:
        raise ValueError(f"{name!r} is not one of {', '.join(DTYPES)}")
    return known


def _length_range(item: object) -> tuple[int, int | None]:
    """Turn one axis of a `dim_range` into its least and most length, with None for no limit."""
    match item:
        case bool() | [bool(), _] | [_, bool()]:
            pass
        case -1 if type(item) is int:
            return 0, None
        case int() if item >= 0:
            return item, item
        case [int(least), -1 | None] if least >= 0:
            return least, None
        case [int(least), int(most)] if 0 <= least <= most:
            return least, most
    raise ValueError("it must be a length, or [least, most] in that order, with -1 for no limit")


def _attribute_type(name: str) -> str:
    if name not in ATTRIBUTE_TYPES:
        raise ValueError(f"{name!r} is not one of {', '.join(ATTRIBUTE_TYPES)}")
    return name


Name = Annotated[str, AfterValidator(checked_name)]
Lengths = list[Annotated[tuple[int, int | None], BeforeValidator(_length_range)]]


class _Named(Model):
    name: Name
    description: str = ""


class _Operand(_Named):
    data_type: Annotated[
        list[Annotated[str, AfterValidator(_dtype)]], BeforeValidator(_as_list), Field(min_length=1)
    ]
    format: Literal["ND", "NCHW", "NHWC", "NC1HWC0"] = "ND"
    dim_range: Annotated[Lengths | None, Field(max_length=MAX_RANK)] = None
    require: bool = True


class _Attribute(_Named):
    data_type: Annotated[str, AfterValidator(_attribute_type)]
    value: object = None
    require: bool | None = None


class _Prototype(Model):
    op_name: Name
    description: str = ""
    dynamic_shape: bool = True
    input_desc: Annotated[list[_Operand], Field(min_length=1)]
    output_desc: Annotated[list[_Operand], Field(min_length=1)]
    attr_desc: list[_Attribute] = Field(default_factory=list)
    op_type: str = "compute"
    support_device: list[str] = Field(default_factory=list)


def load_prototype(source: object, name: str | None = None, beside: Path = Path()) -> Prototype:
    """Read a prototype from a file or a dict. A relative path is looked for in `beside` first."""
    if isinstance(source, Mapping | list):
        try:
            document = Document("the prototype", json.dumps(source, indent=2))
        except TypeError as error:
            raise InvalidTypeError(
                f"the prototype must hold only what JSON can: {error}."
            ) from None
    elif isinstance(source, str | os.PathLike):
        is_beside = os.path.exists(beside / source) or not os.path.exists(source)
        document = Document.read(beside / source if is_beside else Path(source))
    else:
        raise InvalidTypeError(f"prototype={source!r} must be a path or a dict.")
    return pick_prototype(document, name)[0]


def pick_prototype(document: Document, name: str | None) -> tuple[Prototype, object]:
    """Check all of a document's prototypes. Returns the named or only one, and its JSON."""
    is_list = isinstance(document.content, list)
    contents = document.content if is_list else [document.content]
    found: dict[str, tuple[Prototype, object]] = {}
    for index, content in enumerate(contents):
        keys: Keys = (index,) if is_list else ()
        prototype = _build(document, keys)
        if prototype.name in found:
            document.fail(
                (*keys, "op_name"), f"an earlier prototype is called {prototype.name} too"
            )
        found[prototype.name] = prototype, content
    if not found:
        document.fail((), "the list has no prototype in it")
    if name is None and len(found) == 1:
        (name,) = found
    if name not in found:
        problem = "has several prototypes" if name is None else f"has no prototype {name!r}"
        raise InvalidValueError(f"{document.title} {problem}. Name one of: {', '.join(found)}.")
    return found[name]


def _build(document: Document, keys: Keys) -> Prototype:
    """Check the prototype at these keys of a document, and make a `Prototype` of it."""
    parsed = document.parse(_Prototype, FORMAT_VERSION, keys)
    taken = set[str]()

    def checked(section: str, items: list[N], make: Callable[[Document, Keys, N], T]) -> list[T]:
        """Check the names in one list of arguments, and make an operand or attribute of each."""
        made = []
        for index, item in enumerate(items):
            at = (*keys, section, index)
            if item.name in taken:
                document.fail((*at, "name"), f"another argument is called {item.name!r} too")
            if item.name in RESERVED and (section, item.name) != ("output_desc", "out"):
                document.fail((*at, "name"), f"{item.name!r} is a name that dynops uses itself")
            taken.add(item.name)
            made.append(make(document, at, item))
        return made

    inputs = tuple(checked("input_desc", parsed.input_desc, _operand))
    outputs = tuple(checked("output_desc", parsed.output_desc, _operand))
    attributes = tuple(checked("attr_desc", parsed.attr_desc, _attribute))
    for index, operand in enumerate(inputs):
        has_lengths = operand.max_rank == len(operand.lengths)
        is_fixed = has_lengths and all(least == most for least, most in operand.lengths)
        if not (parsed.dynamic_shape or is_fixed):
            document.fail(
                (*keys, "input_desc", index, "dim_range"),
                "dynamic_shape is false, so this must give one length for each axis",
            )
    if not any(operand.required for operand in inputs):
        document.fail((*keys, "input_desc"), "at least one input must be required")
    return Prototype(parsed.op_name, inputs, outputs, attributes, tuple(parsed.support_device))


def _operand(document: Document, at: Keys, item: _Operand) -> Operand:
    rank = FORMAT_RANKS[item.format]
    if item.dim_range is not None:
        if rank not in (None, len(item.dim_range)):
            document.fail((*at, "dim_range"), f"{item.format} has {rank} axes")
        rank = len(item.dim_range)
    dtypes = tuple(dict.fromkeys(item.data_type))
    formats, lengths = tuple(dict.fromkeys(("ND", item.format))), tuple(item.dim_range or ())
    return Operand(
        dtypes, rank or 0, rank, item.name, item.require, formats=formats, lengths=lengths
    )


def _attribute(document: Document, at: Keys, item: _Attribute) -> Attribute:
    kind = ATTRIBUTE_TYPES[item.data_type]
    try:
        default = Prototype("", (), ()).check_attribute(Attribute("value", kind), item.value)
    except Error as error:
        document.fail((*at, "value"), str(error).removeprefix(": "))
    required = default is None if item.require is None else item.require
    return Attribute(item.name, kind, default, required)
