"""Built-in operators whose only source is their rule for one item, in `items.py`.

Such an operator has its own prototype and checks. Each call then runs as a vectorized function.
"""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from dynops.bindings import items
from dynops.compiler.items.recording import Failure
from dynops.compiler.items.tracing import trace_built_in
from dynops.core.errors import Error, LinAlgError
from dynops.core.forking import import_whole
from dynops.core.operator import Domain, InFolder, OpDef
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.kit.vectorize.jobs import Work
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.signature import parse

MOST_KEPT = 64  # item operators, of which there is one for each set of attributes
MOST_VERIFIED = 300  # matrices in a case of `verify`, whose reference takes them one by one


def in_pytorch(name: str) -> str:
    """The function of PyTorch that does the same as one of these operators, or its derivative."""
    return f"torch.linalg.{name.partition('_')[0].replace('expm', 'matrix_exp')}"


@dataclass(eq=False)
class _ForBuiltIn(ItemOperator):
    """An item operator that runs the calls of a built-in one."""

    built_in: OpDef | None = None

    @property
    def caller(self) -> OpDef:
        return self.built_in or self.record

    def _error_at(self, failure: Failure, subscript: str) -> Error:
        fault = failure.words.removeprefix("has a matrix that ")
        return LinAlgError(
            f"{self.name}: a{subscript} {fault}. With check=False, such a matrix gives NaN instead."
        )


@dataclass(eq=False)
class BuiltIn:
    """The maker of a built-in operator's record, kernels and bindings, from its rule for an item.

    signature: for a call, the items' axes. One that is named `DYNAMIC` compiles nothing.
    rearranged: for a call that some other arrangement of its operands suits better, that work.
    """

    signature: Callable[[Call], str]
    rearranged: Callable[[BuiltIn, Call, Sequence[Spec]], Work | None] = lambda *_: None
    record: OpDef = field(init=False)

    DYNAMIC = "t"

    def define(self, function: Callable[..., object], *outputs: Operand, **parts: Any) -> OpDef:
        """Make the operator's record. `parts` are those of an `OpDef`."""
        folder = function.__module__.rpartition(".")[0]
        rules = InFolder(folder, lambda module: vars(module)[function.__name__.upper()])

        def binding(module: ModuleType) -> object:
            is_torch = module.__name__.endswith(".torch")
            home = import_whole(f"{__package__}.built_in_torch") if is_torch else module
            return home.built_in_binding(self)

        self.record = OpDef(
            Prototype.of(function, *outputs),
            implementations=InFolder(__package__, lambda module: module.implementation(self.work)),
            bindings=ChainMap(rules, InFolder(__package__, binding)),
            make_domain=self._domain,
            runs_as_vectorized=True,
            **parts,
        )
        return self.record

    def _domain(self) -> Domain:
        """Each input holds matrices, whose sides are compiled in."""

        def is_affordable(call: Call) -> bool:
            return all(math.prod(x.shape[:-2]) <= MOST_VERIFIED for x in call.inputs.values())

        fixed = {operand.name: (-2, -1) for operand in self.record.prototype.inputs}
        return Domain(fixed, lambda _: {}, is_affordable)

    def operator(self, call: Call) -> ItemOperator:
        """The item operator of a call."""
        return self.variant(_whole, self.signature(call), *call.attributes.items())

    @functools.lru_cache(MOST_KEPT)  # noqa: B019  (built-in operators last as long as the process)
    def variant(
        self, function: Callable[..., object], text: str, *attributes: tuple[str, Hashable]
    ) -> ItemOperator:
        """An item operator for `function(rule, *inputs)`, where `rule` traces this operator."""
        name, prototype = self.record.name, self.record.prototype

        def rule(*inputs: object, **changes: Hashable) -> object:
            given = dict(attributes) | changes
            values = tuple(given[each.name] for each in prototype.attributes)
            return items.call(self.record, inputs, values, None)

        signature = parse(name, text, (self.DYNAMIC,) * (self.DYNAMIC in text))
        count = len(signature.inputs)
        names = (*(operand.name for operand in prototype.inputs), "steps")[:count]
        trace = functools.partial(trace_built_in, name, functools.partial(function, rule))
        return _ForBuiltIn(
            name, names, signature, (False,) * count, (), True, trace, built_in=self.record
        )

    def work(self, call: Call, outputs: Sequence[Spec]) -> Work:
        """The jobs of a call."""
        return self.rearranged(self, call, outputs) or self.operator(call).work(call, outputs)


def _whole(rule: Callable[..., object], *inputs: object) -> object:
    """The variant of a rule that changes nothing."""
    return rule(*inputs)
