"""C entries. Each is a narrower prototype and an order of arguments over an ordinary operator."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dynops.api.registry import find_operator
from dynops.core.dtypes import COMPLEXES, complex_dtype, part_dtype
from dynops.core.errors import InvalidTypeError
from dynops.core.forking import cached_property
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Operand, Prototype

MAX_MATMUL_SIDE = 65536


@dataclass(frozen=True, eq=False)
class Entry:
    function: str  # the second phase; the first has GetWorkspaceSize after it
    headers: tuple[str, ...]
    source: str  # where the operator is found
    parameters: Mapping[str, str]  # in C's order: the operator's name for each, and C's
    narrowed: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)  # attributes that C cannot set
    check_dtypes: Callable[[Mapping[str, Any]], None] = lambda _: None  # rules that join several

    @cached_property
    def operator(self) -> Operator:
        return find_operator(self.source)

    @cached_property
    def prototype(self) -> Prototype:
        def narrow(items: tuple[Any, ...]) -> tuple[Any, ...]:
            kept = (item for item in items if item.name in self.parameters)
            return tuple(replace(item, **self.narrowed.get(item.name, {})) for item in kept)

        own = self.operator.prototype
        return Prototype(own.name, narrow(own.inputs), narrow(own.outputs), narrow(own.attributes))

    @cached_property
    def items(self) -> list[Operand | Attribute]:
        """In C's order."""
        own = self.prototype
        declared: list[Operand | Attribute] = [*own.inputs, *own.outputs, *own.attributes]
        return sorted(declared, key=lambda item: [*self.parameters].index(item.name))

    @cached_property
    def takes_pointers(self) -> bool:
        return any(each.type not in (int, bool, float) for each in self.prototype.attributes)

    def in_c_terms(self, message: str) -> str:
        """An operator's message, with the names that the C program knows."""
        names = {own: name.removesuffix("Optional") for own, name in self.parameters.items()}
        text = message.removeprefix(f"{self.prototype.name}: ")
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


def _check_stft_dtypes(arguments: Mapping[str, Any]) -> None:
    own, window, out = arguments["x"].dtype, arguments["window"], arguments["out"]
    if own.name not in _STFT_DTYPES:
        return  # which the prototype has the words for
    if window and window.dtype != own:
        raise InvalidTypeError(f"window has dtype {window.dtype}, but must have that of x, {own}.")
    wanted = complex_dtype(part_dtype(own)) if arguments["return_complex"] else part_dtype(own)
    if out.dtype != wanted:
        raise InvalidTypeError(f"out has dtype {out.dtype}, but the result is {wanted}.")


_STFT_DTYPES = ("float32", "float64", *COMPLEXES)
_STFT_SIGNAL = {"dtypes": _STFT_DTYPES, "max_rank": 2, "dtype_hint": ""}
_FLOAT32, _REQUIRED = {"dtypes": ("float32",)}, {"required": True}
_HALF_MATRIX = {
    "dtypes": ("float16",),
    "min_rank": 2,
    "max_rank": 2,
    "lengths": ((1, MAX_MATMUL_SIDE),) * 2,
}

BUILT_IN = (
    Entry(
        "aclStft",
        ("aclnnop/acl_stft.h",),
        "stft",
        {
            "x": "self",
            "window": "windowOptional",
            "out": "out",
            "n_fft": "nFft",
            "hop_length": "hopLength",
            "win_length": "winLength",
            "normalized": "normalized",
            "onesided": "onesided",
            "return_complex": "returnComplex",
        },
        narrowed={
            "x": _STFT_SIGNAL,
            "window": {"dtypes": _STFT_DTYPES},
            "hop_length": _REQUIRED,
            "win_length": _REQUIRED,
        },
        fixed={"center": False},
        check_dtypes=_check_stft_dtypes,
    ),
    Entry(
        "aclnnLogdet",
        ("aclnnop/aclnn_logdet.h", "aclnn_logdet.h"),
        "logdet",
        {"a": "self", "out": "out"},
        narrowed={"a": _FLOAT32, "out": _FLOAT32},
    ),
    Entry(
        "aclnnMatmul",
        ("aclnnop/aclnn_matmul.h", "aclnn_matmul.h"),
        "matmul",
        {
            "a": "a",
            "b": "b",
            "out": "out",
            "transpose_a": "transposeA",
            "transpose_b": "transposeB",
        },
        narrowed={"a": _HALF_MATRIX, "b": _HALF_MATRIX, "out": {"dtypes": ("float16",)}},
    ),
)


@functools.cache
def entry_for(source: str) -> Entry:
    """A user's operator takes its inputs, its outputs and its attributes, in their order."""
    if own := [entry for entry in BUILT_IN if entry.source == source]:
        return own[0]
    prototype = find_operator(source).prototype
    items: list[Operand | Attribute] = [
        *prototype.inputs,
        *prototype.outputs,
        *prototype.attributes,
    ]
    name = "".join(word[:1].upper() + word[1:] for word in prototype.name.split("_"))
    header = f"aclnn_{prototype.snake_name}.h"
    return Entry(
        f"aclnn{name}", (f"aclnnop/{header}", header), source, {i.name: i.name for i in items}
    )
