"""Derivatives of graphs, in reverse and forward mode. They are graphs again, so any order works.

None stands for a derivative that is zero. Complex numbers need no rules, since a graph is real.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dynops.compiler.items import graph, partials
from dynops.compiler.items.graph import Axis, Node, apply
from dynops.compiler.items.loops import Carry, Loop, loop_results
from dynops.compiler.places import Misuse

Changes = list[Node | None]


def _added(a: Node | None, b: Node | None) -> Node | None:
    return apply("add", a, b) if a and b else a or b


def _zeros_if_none(change: Node | None, like: Node) -> Node:
    return graph.broadcast(change, like.shape) if change else graph.filled(like, 0)


def _reduced_like(node: Node, factors: Sequence[Node]) -> Node:
    """Sum over what a `reduce` or `total` node combines."""
    if node.op == "reduce":
        return graph.reduce("add", factors, node.detail.axes)
    return graph.total("add", factors, node.detail.axis, node.detail.is_reversed)


def _weights_of_extremes(node: Node) -> Node:
    """For a least or greatest element: 1 / count where the argument equals it, and else 0."""
    is_extreme = graph.cast(apply("equal", node.args[0], node), node.dtype)
    return apply("divide", is_extreme, _reduced_like(node, [is_extreme]))


def _can_change(node: Node) -> bool:
    """Whether a node can have a derivative: it holds floats, or some of its parts may."""
    return node.dtype.kind == "f" or node.op in ("loop", "routine")


# Reverse mode.


def summed_like(factors: Sequence[Node], arg: Node, along: Axis | None) -> Node:
    """Sum a product over all that an argument was broadcast along, to give its cotangent."""
    shape = np.broadcast_shapes(*(factor.shape for factor in factors))
    axes = [axis for axis, length in enumerate(arg.shape) if length == 1 != shape[axis]]
    if axes or not along or arg.axis:
        factors = [graph.reduce("add", factors, axes)]
    summed = graph.total("add", factors, along) if along and not arg.axis else factors[0]
    return graph.broadcast(summed, arg.shape)


def _scattered(node: Node, index: int, cotangent: Node) -> Node:
    """The cotangent of a `take`'s source: for each element, the sum over its copies."""
    source, start = node.args[index], sum(arg.size for arg in node.args[:index])
    picks = node.detail.array.ravel() - start
    (copies,) = np.nonzero((picks >= 0) & (picks < source.size))
    copies = copies[np.argsort(picks[copies], kind="stable")]
    originals = picks[copies]
    turns = np.arange(len(copies)) - np.searchsorted(originals, originals)
    table = np.full((source.size, turns.max() + 1), cotangent.size)  # that picks the zero
    table[originals, turns] = copies
    zero = graph.constant(np.array(-0.0, source.dtype))  # adding -0 is no operation at all
    each = graph.take([cotangent, zero], table.reshape(*source.shape, -1))
    summed = graph.reduce("add", [each], [len(source.shape)])
    return graph.moved(summed, lambda own: own[..., 0])


def _pulled(node: Node, index: int, cotangent: Node) -> Node | None:
    """The cotangent of one argument of a node that has one result."""
    arg, along = node.args[index], node.axis
    if node.op == "apply":
        if not (change := partials.through(node, index, cotangent, arg.dtype)):
            return None
        factors = [change]
    elif node.op == "take":
        factors = [_scattered(node, index, cotangent)]
    elif node.op == "steps" and along:
        return graph.stacked(cotangent, along)
    elif node.op == "stacked":
        factors, along = [graph.steps(cotangent)], node.detail
    else:
        others = [x for n, x in enumerate(node.args) if n != index]
        is_sum = node.detail.function == "add"
        factors = [cotangent, *(others if is_sum else [_weights_of_extremes(node)])]
        along = node.detail.axis if node.op == "total" else along
    return summed_like(factors, arg, along)


def pull_back(results: Sequence[Node], cotangents: Changes, inputs: Sequence[Node]) -> Changes:
    """The cotangents of some inputs, given those of the results."""
    nodes = graph.ordered(results, {*inputs}.__contains__)
    active = graph.depending_on(inputs, filter(_can_change, nodes))
    found: dict[Node, Node | None] = {}
    by_part: dict[Node, dict[int, Node]] = {}
    for result, cotangent in zip(results, cotangents, strict=True):
        found[result] = _added(found.get(result), cotangent)
    for node in reversed([node for node in nodes if node in active and node not in {*inputs}]):
        needs, cotangent = [arg in active for arg in node.args], found.get(node)
        if node in by_part:
            rule = _pull_back_loop if node.op == "loop" else _pull_back_routine
            changes = rule(node, by_part[node], needs)
        elif not cotangent:
            continue
        elif node.op == "part":
            by_part.setdefault(node.args[0], {})[node.detail] = cotangent
            continue
        else:
            changes = [
                _pulled(node, n, cotangent) if need else None for n, need in enumerate(needs)
            ]
        for arg, change in zip(node.args, changes, strict=True):
            found[arg] = _added(found.get(arg), change)
    return [found.get(each) for each in inputs]


def _pull_back_routine(node: Node, given: Mapping[int, Node], needs: Sequence[bool]) -> Changes:
    """The cotangents of a routine's arguments, given those of some of its results."""
    changes = node.detail.pull_back(node, given)
    return [
        summed_like([change], arg, node.axis) if change and is_needed else None
        for change, arg, is_needed in zip(changes, node.args, needs, strict=True)
    ]


def _pull_back_loop(node: Node, given: Mapping[int, Node], needs: Sequence[bool]) -> Changes:
    """Run through the steps the other way, from the carries that the loop has left behind."""
    loop: Loop = node.detail
    parameters, carries = loop.body.parameters, loop.carries
    captured = carries + loop.sequences  # the place of the first parameter that is captured
    histories = graph.parts("loop", node.args, loop, loop.result_types)[carries + loop.outputs :]
    sequences = dict(zip(parameters, (*histories, *node.args[carries:captured]), strict=False))
    stepping = {
        n: graph.parameter(x.type._replace(axis=None)) for n, x in given.items() if n >= carries
    }
    sequences |= {step: given[n] for n, step in stepping.items()}
    of_outputs = [stepping.get(carries + n) for n in range(loop.outputs)]
    of_histories = [stepping.get(carries + loop.outputs + n) for n in range(carries)]
    wanted = [n for n, x in enumerate(parameters) if (_can_change(x) if n < carries else needs[n])]

    # A carry has a cotangent if it reaches a result that has one, however many steps later.
    moving = {n for n in range(carries) if n in given}
    while True:
        carried = {n: graph.parameter(parameters[n].type) for n in sorted(moving)}
        cotangents = [*map(carried.get, range(carries)), *of_outputs]
        pulled = pull_back(loop.body.results, cotangents, [parameters[n] for n in wanted])
        found = dict(zip(wanted, pulled, strict=True))
        found |= {n: _added(found.get(n), of_histories[n]) for n in range(carries)}
        if not (reached := {n for n in range(carries) if found[n]} - moving):
            break
        moving |= reached

    others = [n for n in wanted if n >= carries and found[n]]
    if any(parameters[n].axis for n in others):
        raise Misuse(
            "a loop's step uses the whole of an array with a dynamic axis, and there is no reverse "
            "derivative for that array. Detach it, or leave the axis out of dynamic=."
        )

    # The new loop carries the carries' cotangents, and gives the others' as its outputs.
    inner = [_zeros_if_none(found[n], parameters[n]) for n in (*carried, *others)]
    inner = graph.substituted(
        inner, dict(zip(parameters[captured:], node.args[captured:], strict=True))
    )
    links = [
        Carry(own, _zeros_if_none(given.get(n), own), following)
        for (n, own), following in zip(carried.items(), inner, strict=False)
    ]
    mask, is_reversed = None if loop.mask is None else parameters[loop.mask], not loop.is_reversed
    results = loop_results(
        loop.axis, links, sequences, inner[len(links) :], mask=mask, is_reversed=is_reversed
    )
    changes: Changes = [None] * len(parameters)
    for n, result in zip((*carried, *others), results, strict=False):
        is_summed = n >= carries and (n >= captured or not node.args[n].axis)
        changes[n] = graph.total("add", [result], loop.axis, is_reversed) if is_summed else result
    return [change if is_needed else None for change, is_needed in zip(changes, needs, strict=True)]


# Forward mode.


def _pushed(node: Node, tangents: Changes) -> Node | None:
    """The tangent of a node that has one result."""
    if node.op == "take":
        return graph.take([*map(_zeros_if_none, tangents, node.args)], node.detail.array)
    total = None
    for index, tangent in ((n, t) for n, t in enumerate(tangents) if t):
        if node.op == "apply":
            change = partials.through(node, index, tangent, node.dtype)
        elif node.op in ("steps", "stacked"):
            change = node.with_args([tangent])
        elif node.detail.function == "add":
            change = _reduced_like(node, [*node.args[:index], tangent, *node.args[index + 1 :]])
        else:
            change = _reduced_like(node, [tangent, _weights_of_extremes(node)])
        total = _added(total, change)
    return total and graph.broadcast(total, node.shape)


def push_forward(results: Sequence[Node], given: Mapping[Node, Node]) -> tuple[list[Node], Changes]:
    """The tangents of some results, given those of some inputs.

    It also returns the results, as the loops that compute the tangents give them.
    """
    values, tangents = dict[Node, Node](), dict[Node, Node | None](given)
    by_part: dict[Node, tuple[list[Node], Changes]] = {}
    for old in graph.ordered(results, given.__contains__):
        if old.op == "part" and old.args[0] in by_part:
            values[old], tangents[old] = (each[old.detail] for each in by_part[old.args[0]])
            continue
        node = values[old] = old if old in given else old.with_args([values[x] for x in old.args])
        changes = [tangents.get(arg) for arg in old.args]
        if old in given or not (any(changes) and _can_change(node)):
            continue
        if node.op in ("loop", "routine"):
            by_part[old] = (_push_loop if node.op == "loop" else _push_routine)(node, changes)
        else:
            tangents[old] = _pushed(node, changes)
    return [values[x] for x in results], [tangents.get(x) for x in results]


def _push_routine(node: Node, tangents: Changes) -> tuple[list[Node], Changes]:
    """Transpose a routine's reverse rule, which is linear in the cotangents."""
    results = node.detail.results_of(node.args)
    probes = {n: graph.parameter(x.type) for n, x in enumerate(results) if _can_change(x)}
    pulled = _pull_back_routine(node, probes, [*map(bool, tangents)])
    pairs = [(change, tangent) for change, tangent in zip(pulled, tangents, strict=True) if change]
    pushed = pull_back([x for x, _ in pairs], [x for _, x in pairs], [*probes.values()])
    ones = {probe: graph.filled(probe, 1) for probe in probes.values()}  # a rule may test for 0
    pushed = [change and graph.substituted([change], ones)[0] for change in pushed]
    return results, [*map(dict(zip(probes, pushed, strict=True)).get, range(len(results)))]


def _push_loop(node: Node, tangents: Changes) -> tuple[list[Node], Changes]:
    """Make one loop that carries the tangents beside the values."""
    loop: Loop = node.detail
    parameters, carries = loop.body.parameters, loop.carries
    captured = carries + loop.sequences  # the place of the first parameter that is captured

    # A carry has a tangent if anything that has one reaches it, however many steps later.
    moving = {n for n, tangent in enumerate(tangents) if tangent}
    while True:
        own = {n: graph.parameter(parameters[n].type) for n in sorted(moving)}
        values, changes = push_forward(loop.body.results, {parameters[n]: own[n] for n in own})
        if not (reached := {n for n in range(carries) if changes[n]} - moving):
            break
        moving |= reached

    # Each parameter with its argument. A tangent's has the place of the value that it belongs to.
    pairs = [*zip(parameters, node.args, strict=True)]
    pairs += [(own[n], _zeros_if_none(tangents[n], own[n])) for n in own]
    places = [*range(len(parameters)), *own]
    carried = [n for n in own if n < carries]
    changing = [n for n in range(carries, len(values)) if changes[n]]
    inner = [*values[:carries], *(_zeros_if_none(changes[n], values[n]) for n in carried)]
    inner += [*values[carries:], *(change for change in changes[carries:] if change)]

    def among(first: int, stop: int) -> list[tuple[Node, Node]]:
        return [pair for pair, n in zip(pairs, places, strict=True) if first <= n < stop]

    inner = graph.substituted(inner, dict(among(captured, len(parameters))))
    links = [Carry(*pair, x) for pair, x in zip(among(0, carries), inner, strict=False)]
    mask = None if loop.mask is None else parameters[loop.mask]
    sequences, outputs = dict(among(carries, captured)), inner[len(links) :]
    results = iter(
        loop_results(loop.axis, links, sequences, outputs, mask=mask, is_reversed=loop.is_reversed)
    )

    # Among the last carries, the outputs and the histories, the tangents follow the values.
    found, pushed = list[Node](), dict[int, Node]()
    histories = [n + len(values) for n in carried]
    for count, numbers in (carries, carried), (loop.outputs, changing), (carries, histories):
        found += [next(results) for _ in range(count)]
        pushed |= {n: next(results) for n in numbers}
    return found, [*map(pushed.get, range(len(found)))]
