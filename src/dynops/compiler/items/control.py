"""`scan` and `while_loop`: loops that stay loops in a vectorized function."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Carry, Node
from dynops.compiler.items.traced import (
    Dynamic,
    Trace,
    Traced,
    as_traced,
    current_trace,
    refuse,
    result_type,
)
from dynops.compiler.items.watching import Watch
from dynops.core.errors import InvalidTypeError, InvalidValueError

C = TypeVar("C")

MOST_STEPS = 1 << 24
MOST_PROMOTIONS = 8  # a carry's dtype and shape settle within so many turns, or never


def leaves(tree: object) -> list[Any]:
    """The arrays and numbers in nested tuples, lists and dicts. None holds none."""
    if type(tree) is dict:
        return leaves([tree[key] for key in sorted(tree)])
    if isinstance(tree, tuple | list):
        return [leaf for each in tree for leaf in leaves(each)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, new: Iterator[object]) -> Any:
    """A tree of the same structure, with other leaves."""
    if type(tree) is dict:
        found = {key: rebuilt(tree[key], new) for key in sorted(tree)}
        return {key: found[key] for key in tree}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([rebuilt(each, new) for each in tree])
    return None if tree is None else next(new)


def scan(step: Callable[[C, Any], tuple[C, Any]], init: C, xs: object) -> tuple[C, Any]:
    """Run `carry, y = step(carry, x)` for each `x` along the first axis of `xs`.

    In a vectorized function the loop stays inside the kernel. On plain arrays it is a Python loop.

    Args:
        step: From the carry and one `x`, the next carry and one `y`, which may be None.
        init: The first carry. It, `xs` and `y` may be arrays, or tuples, lists or dicts of them.
        xs: The first axis of each array has the same length, and may be dynamic.

    Returns:
        The last carry, and the `y`s stacked along a new first axis.
    """
    if not (sequences := leaves(xs)):
        raise InvalidValueError("scan: xs holds no array. For n steps, pass np.arange(n).")
    if trace := current_trace():
        return _traced_scan(trace, step, init, xs)
    if len(lengths := {len(each) for each in sequences}) > 1:
        raise InvalidValueError(f"scan: the arrays in xs have the lengths {sorted(lengths)}.")
    if not lengths.pop():  # one step on zeros shows the shapes of the `y`s
        with np.errstate(all="ignore"):
            _, y = step(init, rebuilt(xs, (np.zeros(x.shape[1:], x.dtype)[()] for x in sequences)))
        return init, rebuilt(y, (np.asarray(each)[None][:0] for each in leaves(y)))
    carry, ys = init, []
    for own in zip(*sequences, strict=True):
        carry, y = step(carry, rebuilt(xs, iter(own)))
        ys.append([np.array(each) for each in leaves(y)])
    return carry, rebuilt(y, map(np.stack, zip(*ys, strict=True)))


def while_loop(
    condition: Callable[[C], object], body: Callable[[C], C], init: C, *, max_steps: int = 1000
) -> C:
    """Run `carry = body(carry)` for as long as `condition(carry)` holds, and return the carry.

    In a vectorized function each item stops on its own. On plain arrays it is a Python loop.

    Args:
        condition: From the carry, whether to go on.
        body: From the carry, the next one.
        init: The first carry: an array or a number, or a tuple, list or dict of them.
        max_steps: An item that needs more steps raises an error, or with `check=False` gives NaN.
            A gradient's workspace has room for so many carries.
    """
    if type(max_steps) is not int or not 0 < max_steps <= MOST_STEPS:
        raise InvalidTypeError(
            f"while_loop: max_steps={max_steps!r} must be an integer from 1 to {MOST_STEPS}."
        )
    words = f"does not finish its while_loop within max_steps={max_steps}"
    if trace := current_trace():
        goes_on, carry = repeat(trace, condition, body, init, max_steps)
        trace.fail_if(goes_on, InvalidValueError, words)
        spoilt = (_nan_if(goes_on, x) if x.dtype.kind in "fc" else x for x in leaves(carry))
        return rebuilt(carry, spoilt)  # type: ignore[no-any-return]
    for _ in range(max_steps):
        if not condition(init):
            return init
        init = body(init)
    if condition(init):
        raise InvalidValueError(f"while_loop: the carry {words}.")
    return init


def _nan_if(mask: Traced, x: Traced) -> Traced:
    found: Traced = np.where(mask, complex(math.nan, math.nan) if x.is_complex else math.nan, x)  # type: ignore[assignment]
    found.is_weak = x.is_weak
    return found


def repeat(
    trace: Trace, condition: Callable[[C], object], body: Callable[[C], C], init: C, max_steps: int
) -> tuple[Traced, C]:
    """Trace a while loop. Returns whether it would go on after its steps, and the carry."""

    def tested(carry: C) -> tuple[Traced, C]:
        if (holds := as_traced(condition(carry))).ids.size != 1 or holds.dynamic:
            refuse(f"a while_loop's condition gives {holds!r}. Reduce it with .any() or .all().")
        return holds.astype(bool).reshape(())[()], carry

    def step(carry: tuple[Traced, C], _: None) -> tuple[tuple[Traced, C], None]:
        return tested(body(carry[1])), None

    step.__wrapped__ = condition, body  # type: ignore[attr-defined]
    trace.loops += 1
    first = rebuilt(init, map(as_traced, leaves(init)))
    return _loop(trace, Axis("", max_steps, trace.loops), step, tested(first), None, {})[0]  # type: ignore[no-any-return]


def _traced_scan(trace: Trace, step: Callable[..., Any], init: Any, xs: object) -> tuple[Any, Any]:
    arrays = [*map(as_traced, leaves(xs))]
    if any(not x.ndim or (x.dynamic and x.dynamic.position) for x in arrays):
        refuse("scan runs along the first axis of each array in xs, and no other may be dynamic.")
    axis, *others = {x.dynamic.axis if x.dynamic else Axis("", len(x)) for x in arrays}
    if others:
        raise ValueError(f"the arrays in xs differ in length: {', '.join(map(repr, arrays))}.")
    sequences, steps = dict[Node, Node](), []
    for array in arrays:
        if axis.name:
            wholes = [graph.moved(node, operator.itemgetter(0)) for node in array.nodes()]
        else:
            wholes = [*map(graph.steps, array.nodes())]
        parameters = [graph.parameter(whole.type._replace(axis=None)) for whole in wholes]
        sequences.update(zip(parameters, wholes, strict=True))
        steps.append(_read_only(Traced.of(*parameters)))  # type: ignore[arg-type]
    return _loop(trace, axis, step, init, rebuilt(xs, iter(steps)), sequences)


def _read_only(array: Traced) -> Traced:
    if isinstance(array.ids, np.ndarray):
        array.ids.flags.writeable = False
    return array


def _like(example: Traced, nodes: Iterator[Node], dynamic: Dynamic | None = None) -> Traced:
    """An array with an example's dtype, made of the next one or two nodes."""
    found = Traced.of(next(nodes), next(nodes) if example.is_complex else None, dynamic)
    found.is_weak = example.is_weak and not found.ndim
    return found


def _promoted(first: Traced, following: Traced) -> Traced:
    """A first carry in the dtype and shape that a step gives it, as in a Python loop."""
    if first.dynamic or following.dynamic:
        refuse("a loop's carry cannot have a dynamic axis. Compute such an array inside the body.")
    dtype, is_weak = result_type(first, following), first.is_weak and following.is_weak
    shape = np.broadcast_shapes(first.shape, following.shape)
    if (dtype, shape, is_weak) == (first.dtype, first.shape, first.is_weak):
        return first
    ids = np.broadcast_to(first.astype(dtype).ids, shape).copy()[()]
    return Traced(ids, dtype, None, is_weak)


def _nodes(arrays: Sequence[Traced]) -> list[Node]:
    return [node for array in arrays for node in array.nodes()]


def _loop(
    trace: Trace,
    axis: Axis,
    step: Callable[..., Any],
    init: Any,
    x: object,
    sequences: dict[Node, Node],
) -> tuple[Any, Any]:
    """Trace a loop's step, again if it changes a carry's type, and add the loop to the trace."""
    firsts, failed_before = [*map(as_traced, leaves(init))], trace.failed
    for _ in range(MOST_PROMOTIONS):
        parameters = [graph.parameter(node.type) for node in _nodes(firsts)]
        remaining = iter(parameters)
        carries = [_read_only(_like(first, remaining)) for first in firsts]
        trace.failed = failed = graph.parameter(failed_before.type)
        watch = Watch(step)
        with trace.in_loop():
            found = step(rebuilt(init, iter(carries)), x)
        if watch.has_changed():
            refuse("a loop's step changes a Python variable or object. Put that in the carry.")
        if not isinstance(found, tuple) or len(found) != 2 or len(leaves(found[0])) != len(firsts):
            refuse("a step must give a carry of the same structure as init, and for scan a y too.")
        following = [*map(as_traced, leaves(found[0]))]
        earlier, firsts = firsts, [*map(_promoted, firsts, following)]
        if all(map(operator.is_, earlier, firsts)):
            break
    else:
        refuse("the shape of this loop's carry changes at every step.")
    following = [_promoted(*pair) for pair in zip(following, firsts, strict=True)]
    links = [*map(Carry, parameters, _nodes(firsts), _nodes(following))]
    if can_fail := trace.failed is not failed:
        links.append(Carry(failed, failed_before, trace.failed))
    ys = [*map(as_traced, leaves(found[1]))]
    if any(y.dynamic for y in ys):
        refuse("a scan's y cannot have a dynamic axis.")
    mask = parameters[0] if axis.loop else None
    results = iter(graph.loop(axis, links, sequences, _nodes(ys), mask=mask))
    last = rebuilt(found[0], iter([_like(first, results) for first in firsts]))
    trace.failed = next(results) if can_fail else failed_before
    if axis.name:
        wholes = (graph.moved(node, operator.itemgetter(None)) for node in results)
    else:
        wholes = (graph.stacked(node, axis) for node in results)
    dynamic = Dynamic(axis, 0) if axis.name else None
    return last, rebuilt(found[1], iter([_like(y, wholes, dynamic) for y in ys]))
