"""C entries. Each is a narrower prototype and an order of arguments over an ordinary operator."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dynops.core.errors import InvalidValueError
from dynops.core.forking import cached_property
from dynops.core.operator import OpDef
from dynops.core.prototype import Parameter, Prototype
from dynops.runtime.registry import all_built_in, find_operator


def camel_case(*names: str) -> dict[str, str]:
    return {name: re.sub("_(.)", lambda letter: letter[1].upper(), name) for name in names}


@dataclass(frozen=True, eq=False)
class Entry:
    """How C programs call one operator: its function, headers, arguments and narrower rules."""

    function: str  # the name of the second phase; the first adds GetWorkspaceSize to it
    headers: tuple[str, ...]
    source: str  # where the operator is found
    parameters: Mapping[str, str]  # in C's order: the operator's name for each, and C's
    narrowed: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    fixed: Mapping[str, object] = field(default_factory=dict)  # attributes that C cannot set
    check_dtypes: Callable[[Mapping[str, Any]], None] = lambda _: None  # rules that join several

    @cached_property
    def operator(self) -> OpDef:
        return find_operator(self.source)

    @cached_property
    def prototype(self) -> Prototype:
        """The operator's prototype, cut down to the arguments and rules that C has."""

        def narrow(items: tuple[Any, ...]) -> tuple[Any, ...]:
            kept = (item for item in items if item.name in self.parameters)
            return tuple(replace(item, **self.narrowed.get(item.name, {})) for item in kept)

        own = self.operator.prototype
        return Prototype(own.name, narrow(own.inputs), narrow(own.outputs), narrow(own.attributes))

    @cached_property
    def items(self) -> list[Parameter]:
        """The inputs, outputs and attributes, in the order of the C function's parameters."""
        own = self.prototype
        declared: list[Parameter] = [*own.inputs, *own.outputs, *own.attributes]
        return sorted(declared, key=lambda item: [*self.parameters].index(item.name))

    @cached_property
    def takes_pointers(self) -> bool:
        """Whether any attribute is a string or a list, which C passes by pointer."""
        return any(each.type not in (int, bool, float) for each in self.prototype.attributes)

    def in_c_terms(self, message: str) -> str:
        """Rewrite an operator's message with the names that the C program knows."""
        names = {own: name.removesuffix("Optional") for own, name in self.parameters.items()}
        text = message.removeprefix(f"{self.prototype.name}: ")
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


@functools.cache
def library_entries() -> list[Entry]:
    """The entries of the built-in operators, which the shared library exports."""
    return [entry for operator in all_built_in() if (entry := operator.binding("acl"))]


@functools.cache
def entry_for(source: str) -> Entry:
    """Find or make an entry. A user's takes the inputs, outputs and attributes, in their order."""
    if own := [entry for entry in library_entries() if entry.source == source]:
        return own[0]
    operator = find_operator(source)
    if operator.is_vectorized:
        raise InvalidValueError(
            f"{operator.name} is a vectorized function, which C cannot call. Write it as a "
            "dynops.Operator."
        )
    prototype = operator.prototype
    items: list[Parameter] = [*prototype.inputs, *prototype.outputs, *prototype.attributes]
    name = "".join(word[:1].upper() + word[1:] for word in prototype.name.split("_"))
    header = f"aclnn_{prototype.snake_name}.h"
    return Entry(
        f"aclnn{name}", (f"aclnnop/{header}", header), source, {i.name: i.name for i in items}
    )
