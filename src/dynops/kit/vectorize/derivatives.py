"""The derivatives of an item operator, as item operators. Each computes its values again."""

from collections.abc import Callable, Sequence

from dynops.compiler.items import graph
from dynops.compiler.items.derivatives import Changes, pull_back, push_forward, summed_like
from dynops.compiler.items.graph import Graph, Node
from dynops.compiler.items.tracing import Item, ItemFunction
from dynops.compiler.places import Misuse
from dynops.core.errors import InvalidValueError
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.signature import Core

Indices = tuple[int, ...]
# Given a function and parameters for its cotangents or tangents, a derivative's nodes and items.
Rule = Callable[[ItemFunction, Sequence[Node]], tuple[Changes, Sequence[Item]]]


def _derived(
    base: ItemOperator,
    kind: str,
    given: Sequence[Core],
    found: Sequence[Core],
    summed: Indices,
    rule: Rule,
) -> ItemOperator:
    """An operator with more inputs, for cotangents or tangents, whose outputs a rule gives."""
    count, name = len(base.names), f"{base.name}_{kind}"

    def trace(items: tuple[Item, ...]) -> ItemFunction:
        function = base.function(items[:count])
        more = [graph.parameter(item.type) for item in items[count:]]
        try:
            changes, outputs = rule(function, more)
        except Misuse as error:
            raise InvalidValueError(f"{base.name}: {error}") from None
        pairs = zip(changes, outputs, strict=True)
        results = tuple(change or graph.filled(item.type, 0) for change, item in pairs)
        return ItemFunction(Graph((*function.graph.parameters, *more), results), items, (*outputs,))

    return ItemOperator(
        name,
        (*base.names, *(f"{kind} input {count + n}" for n in range(len(given)))),
        base.signature._replace(inputs=(*base.signature.inputs, *given), outputs=(*found,)),
        (*base.are_weak, *[False] * len(given)),
        summed,
        check=False,
        trace=trace,
        owner=base.owner,
    )


def reverse(base: ItemOperator, outputs: Indices, inputs: Indices, summed: Indices) -> ItemOperator:
    """The operator that pulls the cotangents of some outputs back to some inputs.

    It takes the inputs and then those cotangents. `summed` indexes its own outputs.
    """

    def rule(function: ItemFunction, cotangents: Sequence[Node]) -> tuple[Changes, Sequence[Item]]:
        results = [function.graph.results[n] for n in outputs]
        # A result that is no sequence may still be repeated along its output's dynamic axis.
        axes = [function.outputs[n].type.axis for n in outputs]
        given: Changes = [*map(summed_like, ([x] for x in cotangents), results, axes)]
        found = pull_back(results, given, [function.graph.parameters[n] for n in inputs])
        return found, [function.inputs[n]._replace(is_weak=False) for n in inputs]

    cores = [base.signature.outputs[n] for n in outputs], [base.signature.inputs[n] for n in inputs]
    return _derived(base, "backward", *cores, summed, rule)


def forward(base: ItemOperator, inputs: Indices, outputs: Indices) -> ItemOperator:
    """The operator that pushes the tangents of some inputs forward to some outputs.

    It takes the inputs and then those tangents.
    """

    def rule(function: ItemFunction, tangents: Sequence[Node]) -> tuple[Changes, Sequence[Item]]:
        given = {function.graph.parameters[n]: x for n, x in zip(inputs, tangents, strict=True)}
        _, found = push_forward([function.graph.results[n] for n in outputs], given)
        return found, [function.outputs[n] for n in outputs]

    cores = [base.signature.inputs[n] for n in inputs], [base.signature.outputs[n] for n in outputs]
    summed = tuple(place for place, n in enumerate(outputs) if n in base.summed)
    return _derived(base, "forward", *cores, summed, rule)
