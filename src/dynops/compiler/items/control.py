"""`scan` and `while_loop`: loops that stay loops in a vectorized function."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Node
from dynops.compiler.items.loops import Carry, loop_results
from dynops.compiler.items.promotion import result_type
from dynops.compiler.items.recording import Trace, current_trace, refuse, running_trace
from dynops.compiler.items.traced import Dynamic, Traced, as_traced
from dynops.compiler.items.trees import Tree, leaves, rebuilt, structure
from dynops.compiler.items.ufuncs import where
from dynops.compiler.items.watching import Watch
from dynops.core.errors import InvalidTypeError, InvalidValueError

C = TypeVar("C")
Step = Callable[[C, Tree], tuple[C, Tree]]

MOST_STEPS = 1 << 24


def scan(step: Step[C], init: C, xs: Tree) -> tuple[C, Tree]:
    """Run `carry, y = step(carry, x)` for each `x` along the first axis of `xs`.

    In a vectorized function the loop stays inside the kernel. On plain arrays it is a Python loop.

    Args:
        step: From the carry and one `x`, the next carry and one `y`, which may be None.
        init: The first carry. It, `xs` and `y` may be arrays, or tuples, lists, dicts or
            dataclasses of them. A Python number takes the dtype and shape that the step gives it.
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
        ys.append([np.copy(each) for each in leaves(y)])
    return carry, rebuilt(y, map(np.stack, zip(*ys, strict=True)))


def while_loop(
    condition: Callable[[C], object], body: Callable[[C], C], init: C, *, max_steps: int = 1000
) -> C:
    """Run `carry = body(carry)` for as long as `condition(carry)` holds, and return the carry.

    In a vectorized function each item stops on its own. On plain arrays it is a Python loop.

    Args:
        condition: From the carry, whether to go on.
        body: From the carry, the next one.
        init: The first carry: an array, a number, or a tuple, list, dict or dataclass of them.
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
        last: C = rebuilt(carry, (_nan_if(goes_on, x) for x in leaves(carry)))
        return last
    for _ in range(max_steps):
        if not condition(init):
            return init
        init = body(init)
    if condition(init):
        raise InvalidValueError(f"while_loop: the carry {words}.")
    return init


def _nan_if(mask: Traced, x: Traced) -> Traced:
    """An array that is NaN where a mask is set, if its dtype has a NaN."""
    if x.dtype.kind not in "fc":
        return x
    found = where(mask, complex(math.nan, math.nan) if x.is_complex else math.nan, x)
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
        return tested(_like_carry(init, body(carry[1]))), None

    trace.loops += 1
    axis, first = Axis("", max_steps, trace.loops), rebuilt(init, map(as_traced, leaves(init)))
    return _loop(trace, axis, _watched(step, condition, body), tested(first), None, {})[0]


def _traced_scan(trace: Trace, step: Step[C], init: C, xs: Tree) -> tuple[C, Tree]:
    """Trace a scan. Its step gets a parameter in the place of each array of `xs`."""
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
        steps.append(_like(array, iter(parameters)).read_only())

    def checked_step(carry: C, x: Tree) -> tuple[C, Tree]:
        if not isinstance(found := step(carry, x), tuple) or len(found) != 2:
            refuse("a scan's step must return a pair: the carry, and a y or None.")
        return _like_carry(init, found[0]), found[1]

    return _loop(
        trace, axis, _watched(checked_step, step), init, rebuilt(xs, iter(steps)), sequences
    )


def _like_carry(init: C, following: C) -> C:
    """The next carry, which must have the structure of the first."""
    if structure(following) != structure(init):
        refuse(f"a step turns the carry {init!r} into {following!r}. Keep its structure.")
    return following


def _watched(step: Step[C], *functions: object) -> Step[C]:
    """A step that refuses a side effect of the user's functions, since it is traced only once."""

    def watched_step(carry: C, x: Tree) -> tuple[C, Tree]:
        watch, found = Watch(*functions), step(carry, x)
        if watch.has_changed() or ("next" in watch.names and not watch.is_complete):
            refuse("a loop's step changes a Python variable or object. Put that in the carry.")
        return found

    return watched_step if running_trace().is_strict else step


def _like(example: Traced, nodes: Iterator[Node], dynamic: Dynamic | None = None) -> Traced:
    """An array with an example's dtype, made of the next one or two nodes."""
    found = Traced.of_next(nodes, example.dtype, dynamic)
    found.is_weak = example.is_weak and not found.ndim
    return found


def _promoted(first: Traced, following: Traced) -> Traced:
    """Widen a carry until its dtype and shape hold the next one. If they do, return it as it is."""
    if first.dynamic or following.dynamic:
        refuse("a loop's carry cannot have a dynamic axis. Compute such an array inside the body.")
    if first.shape != following.shape and not (first.is_weak or following.is_weak):
        refuse(f"a step turns the carry {first!r} into {following!r}. Give init that shape.")
    dtype, is_weak = result_type(first, following), first.is_weak and following.is_weak
    shape = first.shape or following.shape
    if (dtype, shape, is_weak) == (first.dtype, first.shape, first.is_weak):
        return first
    return Traced(np.broadcast_to(first.astype(dtype).ids, shape)[()], dtype, None, is_weak)


def _nodes(arrays: Iterable[Traced]) -> list[Node]:
    return [node for array in arrays for node in array.nodes()]


def _loop(
    trace: Trace, axis: Axis, step: Step[C], init: C, x: Tree, sequences: dict[Node, Node]
) -> tuple[C, Tree]:
    """Trace a loop's step, again if it changes a carry's type, and add the loop to the trace.

    `sequences` has the whole sequence for each of the parameters that `x` is made of.
    """
    firsts, failed_before = [*map(as_traced, leaves(init))], trace.failed
    while True:  # a carry's type only ever widens, so this ends
        parameters = [graph.parameter(node.type) for node in _nodes(firsts)]
        remaining = iter(parameters)
        carries = [_like(first, remaining).read_only() for first in firsts]
        trace.failed = failed = graph.parameter(failed_before.type)
        try:
            with trace.in_loop():  # the step gets new containers, which it may change
                carry, y = step(rebuilt(init, iter(carries)), rebuilt(x, iter(leaves(x))))
        except Exception:
            trace.failed = failed_before  # the function may catch the error, and go on
            raise
        following, ys = ([*map(as_traced, leaves(tree))] for tree in (carry, y))
        earlier, firsts = firsts, [*map(_promoted, firsts, following)]
        if all(map(operator.is_, earlier, firsts)):
            break
    if any(each.dynamic for each in ys):
        refuse("a scan's y cannot have a dynamic axis. Sum over it, or leave it out of dynamic=.")
    links = [*map(Carry, parameters, _nodes(firsts), _nodes(map(_promoted, following, firsts)))]
    if can_fail := trace.failed is not failed:
        links.append(Carry(failed, failed_before, trace.failed))
    mask = parameters[0] if axis.loop else None
    results = iter(loop_results(axis, links, sequences, _nodes(ys), mask=mask))
    last = rebuilt(carry, iter([_like(first, results) for first in firsts]))
    trace.failed = next(results) if can_fail else failed_before
    if axis.name:
        wholes = (graph.moved(node, operator.itemgetter(None)) for node in results)
    else:
        wholes = (graph.stacked(node, axis) for node in results)
    dynamic = Dynamic(axis, 0) if axis.name else None
    return last, rebuilt(y, iter([_like(each, wholes, dynamic) for each in ys]))
