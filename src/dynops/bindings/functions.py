"""One-call functions: each is generated from its signature, and leads to the run path."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

import numpy as np

from dynops.core.forking import import_whole
from dynops.core.operator import OpDef
from dynops.core.prototype import Prototype
from dynops.runtime.arrays import Ragged, is_lazy, is_tensor, is_traced, scalar_if_0d
from dynops.runtime.calls import Values, dispatcher_of
from dynops.runtime.devices import backend_of
from dynops.runtime.dynamo import DYNAMO, is_under_dynamo, outside_the_graph
from dynops.runtime.operands import copied_if_overlapped

P = ParamSpec("P")
R = TypeVar("R")

ITEMS_MODULE = "dynops.compiler.items.traced"  # of the arrays inside a vectorized function
NAMED_TUPLES: list[type] = []  # that the functions made so far return

BINDER = """
def enclosing(call, finish, refuse, spell, infer, ndarray):
    def {name}{signature}:
        if unknown:
            refuse(unknown)
{preamble}
        result = call({record}, ({inputs}), ({attributes}), out)
        return result if type(result) is ndarray and result.ndim else finish(result, out)
    return {name}
"""
SPELLING = """
        if type({name}) is tuple or callable({name}):
            {name} = spell({index}, {name}, {first}, {{{named}}})
"""
INFERRING = """
        if {name} is None and {source} is not None:
            {name} = infer[{name!r}]({source})
"""


def call(operator: OpDef, inputs: Values, attributes: Values, out: object) -> object:
    """Run a call now, or hand it to `Clips`, PyTorch or Dask if one of them must see it."""
    if DYNAMO in sys.modules and is_under_dynamo():
        return _call_under_dynamo(operator, inputs, attributes, out)
    if (result := dispatcher_of(operator).run_plain(inputs, attributes, out, None)) is not None:
        return result
    if any(type(x).__module__ == ITEMS_MODULE for x in inputs):
        return _binding("items").call(operator, inputs, attributes, out)
    if isinstance(inputs[0], Ragged):
        if "torch.onnx" in sys.modules:  # it would keep the example's lengths
            _binding("torch.onnx").refuse_if_exporting("Clips", "Pad them, and pass lengths.")
        return inputs[0]._call(operator, inputs, attributes, out)
    if any(map(is_traced, inputs)):
        return _binding("torch.calls").call(operator, inputs, attributes, out)
    if any(map(is_lazy, inputs)):
        return _binding("dask").call(operator, inputs, attributes, out)
    if out is not None and operator.prototype.inputs[0].may_be_out:
        inputs = (copied_if_overlapped(backend_of(inputs), operator.prototype, inputs[0], out),)
    return dispatcher_of(operator).run(inputs, attributes, out)


def _call_under_dynamo(operator: OpDef, inputs: Values, attributes: Values, out: object) -> object:
    """Put a call on tensors in the graph of `torch.compile`, and run any other outside it."""
    if out is None and sys.modules["torch"].compiler.is_dynamo_compiling():
        if isinstance(inputs[0], Ragged):
            if any(map(is_tensor, inputs[0])):
                return inputs[0]._call(operator, inputs, attributes, out)
        elif any(map(is_tensor, inputs)):
            from dynops.bindings.torch import calls  # the only import that Dynamo can follow

            return calls.call(operator, inputs, attributes, out)
    return outside_the_graph(call, operator, inputs, attributes, out)


@functools.cache
def _binding(name: str) -> ModuleType:
    """Import a module of `bindings` on first use, since it imports its framework."""
    module: ModuleType = import_whole(f"dynops.bindings.{name}")
    return module


def _lenient(signature: inspect.Signature) -> inspect.Signature:
    """Let a signature take missing and unknown arguments, so that the prototype reports them."""
    known = (
        p.replace(annotation=p.empty, default=None if p.default is p.empty else p.default)
        for p in signature.parameters.values()
    )
    return inspect.Signature([*known, inspect.Parameter("unknown", inspect.Parameter.VAR_KEYWORD)])


def one_call(declared: Callable[P, R]) -> Callable[P, R]:
    """Write the body of a function that has only a signature and a docstring.

    It calls the record that has the function's name in capitals, in the same module. A new result
    with no axes becomes a scalar, and several become the named tuple that it is said to return.
    """
    prototype, signature = Prototype.of(declared), inspect.signature(declared)
    inferred = {a.name: a.default_from for a in prototype.attributes if a.default_from}
    named = ", ".join(f"{each.name!r}: {each.name}" for each in prototype.parameters)
    preamble = [
        SPELLING.format(name=each.name, index=index, first=prototype.inputs[0].name, named=named)
        for index, each in enumerate(prototype.inputs)
        if each.spelling
    ]
    preamble += [INFERRING.format(name=name, source=rule[0]) for name, rule in inferred.items()]
    source = BINDER.format(
        name=prototype.name,
        signature=_lenient(signature),
        preamble="".join(preamble),
        record=prototype.name.upper(),
        inputs="".join(f"{each.name}, " for each in prototype.inputs),
        attributes="".join(f"{each.name}, " for each in prototype.attributes),
    )
    several = typing.get_origin(typing.get_type_hints(declared)["return"])
    if hasattr(several, "_fields"):
        NAMED_TUPLES.append(several)

    def one(result: object, out: object) -> object:
        if type(result) is np.ndarray and not result.ndim and out is None:
            return result[()]
        return result

    def each(results: Values, out: object) -> object:
        if type(results) is not tuple:  # torch.fx's stand-in, which can only be indexed
            return several(*(results[index] for index in range(len(several._fields))))
        return several(*(map(scalar_if_0d, results) if out is None else results))

    def refuse(unknown: dict[str, object]) -> None:
        prototype.bind((), {p.name: 0 for p in prototype.parameters if p.required} | unknown)

    def spell(index: int, value: object, first: object, attributes: dict[str, object]) -> object:
        """Turn an input given as a tuple or a callable into a name or an array.

        An array that a callable makes goes to the first input's device.
        """
        found = prototype.spelled(prototype.inputs[index], value, attributes)
        if callable(value) and is_tensor(first) and not first.is_cpu:
            return sys.modules["torch"].as_tensor(found, device=first.device)
        return found

    made: dict[str, Callable[..., Callable[P, R]]] = {}
    rules = {name: rule for name, (_, rule) in inferred.items()}
    exec(compile(source, f"<dynops.{prototype.name}>", "exec"), declared.__globals__, made)
    function = made["enclosing"](call, each if several else one, refuse, spell, rules, np.ndarray)

    ambiguous = tuple(each.name for each in prototype.parameters if each.for_none)

    def refusing_nones(*arguments: P.args, **keywords: P.kwargs) -> R:
        """Refuse an ambiguous None, which the body could not tell from an argument left out."""
        for name in ambiguous:
            if name in keywords and keywords[name] is None:
                prototype.refuse_ambiguous_nones(keywords)
        return function(*arguments, **keywords)

    functools.update_wrapper(function, declared)
    return functools.wraps(declared)(refusing_nones) if ambiguous else function
