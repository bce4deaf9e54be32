"""Tracing a user's function into a graph, and refusing one whose trace would not stand for it."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

# Importing these registers their stand-ins.
from dynops.compiler.items import complexes, graph, indexing, linalg, reductions  # noqa: F401
from dynops.compiler.items.graph import MOST_OPERANDS, Axis, Graph, Node, Shape, Type
from dynops.compiler.items.purity import (
    line_that_changes,
    run_purely,
    users_line,
    watch_with_generator,
)
from dynops.compiler.items.recording import Failure, Trace, checked_dtype, refuse
from dynops.compiler.items.stand_ins import xp
from dynops.compiler.items.traced import Dynamic, Traced, as_traced
from dynops.compiler.places import Misuse, describe, located
from dynops.core.dtypes import DType, part_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError

IMPURE = (
    "{} would happen once, while compiling, and not for each item. Draw random numbers, read files "
    "and keep counts outside the function, and pass the values in as arguments."
)


class Item(NamedTuple):
    """One item of an operand. A dynamic axis has its name in place of its length."""

    shape: tuple[int | str, ...]
    dtype: DType
    is_weak: bool = False  # whether it is a Python number

    @property
    def dynamic(self) -> Dynamic | None:
        """Its dynamic axis, if it has one."""
        axes = (Dynamic(Axis(n), place) for place, n in enumerate(self.shape) if isinstance(n, str))
        return next(axes, None)

    @property
    def type(self) -> Type:
        """Its type in a graph: with no dynamic axis, and with a last one for complex parts."""
        shape = tuple(n for n in self.shape if not isinstance(n, str))
        parts: Shape = (2,) if self.dtype.kind == "c" else ()
        axis = self.dynamic.axis if self.dynamic else None
        return Type(shape + parts, part_dtype(self.dtype), axis)


class ItemFunction(NamedTuple):
    """A function of one item, as a graph with a parameter or result for each input or output.

    If it can fail, a last result holds the number of the first failure.
    """

    graph: Graph
    inputs: tuple[Item, ...]
    outputs: tuple[Item, ...]
    failures: tuple[Failure, ...] = ()
    nonempty: frozenset[str] = frozenset()  # the dynamic axes that must have a step
    operators: frozenset[str] = frozenset()  # the built-in ones that it calls


def _argument(item: Item, parameter: Node) -> Traced:
    """What the function gets for one of the graph's parameters."""
    ids = Traced.of(parameter).ids
    if item.dtype.kind == "c":
        ids = ids[..., 0] + 1j * ids[..., 1]
    if item.dynamic:
        ids = np.expand_dims(ids, item.dynamic.position)
    return Traced(ids, checked_dtype(item.dtype), item.dynamic, item.is_weak).read_only()


def _result(array: Traced, is_summed: bool) -> tuple[Item, Node]:
    """The graph's result for an array that the function returns."""
    if is_summed:
        array = array.sum(())  # which widens booleans and integers
    item = Item(array.lengths, array.dtype)
    whole = xp.stack([array.real, array.imag], -1) if array.is_complex else array
    return item, graph.moved(whole.node(), lambda own: own.reshape(item.type.shape))


def _record(
    function: Callable[..., object], items: Sequence[Item], summed: Sequence[int], trace: Trace
) -> ItemFunction:
    """Run the function once, in the current trace, which is new."""
    parameters = [graph.parameter(item.type) for item in items]
    found = function(*map(_argument, items, parameters))
    arrays = found if isinstance(found, tuple) else (found,)
    if not arrays or any(x is None or isinstance(x, dict) for x in arrays):
        refuse(f"the function returns {found!r}. Return an array, or a tuple of arrays.")
    if len(arrays) > MOST_OPERANDS:
        refuse(
            f"the function returns {len(arrays)} arrays, but may return at most "
            f"{MOST_OPERANDS}. Join them with np.stack."
        )
    are_summed = [n in summed or n - len(arrays) in summed for n in range(len(arrays))]
    outputs, results = zip(*map(_result, map(as_traced, arrays), are_summed), strict=True)
    traced = Graph(tuple(parameters), (*results, trace.failed) if trace.failures else results)
    # The first run lets this pass, so that the second can name the loop that has the side effect.
    if trace.is_strict and {x for x in traced.nodes if x.op == "parameter"} - {*parameters}:
        raise Misuse("an array from a loop's step is used outside it. Return it as the step's y.")
    noted = frozenset(trace.nonempty), frozenset(trace.operators)
    return ItemFunction(traced, (*items,), outputs, (*trace.failures,), *noted)


def _checked(name: str, record: Callable[[Trace], ItemFunction], trace: Trace) -> ItemFunction:
    """Record a trace. Raise its first refusal, even one that was caught, or any other error."""
    try:
        found = trace.run(record)
        if trace.refusal:
            raise trace.refusal[0]
    except Exception as raised:
        error, place = trace.refusal or (raised, users_line(raised))
        kind = InvalidTypeError if isinstance(error, Misuse | TypeError) else InvalidValueError
        raise kind(located(f"{name}: {describe(error)}", place)) from raised
    return found


def trace_built_in(
    name: str, function: Callable[..., object], items: Sequence[Item]
) -> ItemFunction:
    """Trace one of our own functions, which is known to be pure."""
    return _checked(name, functools.partial(_record, function, items, ()), Trace())


def trace_function(
    name: str, function: Callable[..., object], items: Sequence[Item], summed: Sequence[int]
) -> ItemFunction:
    """Trace a function for items of given shapes and dtypes, or raise with the line at fault.

    It runs twice. The first run may import modules and fill caches. The second must give the same
    graph, and do nothing else.
    """
    record = functools.partial(_record, function, items, summed)
    found = _checked(name, record, Trace())
    watch = watch_with_generator(function)

    def record_purely(trace: Trace) -> ItemFunction:
        run = functools.partial(record, trace)
        return run_purely(run, lambda x: refuse(IMPURE.format(f"the call of {x}")), watch)

    again = _checked(name, record_purely, Trace(is_strict=True))
    if watch.has_changed() or again.graph.digest != found.graph.digest:
        message = IMPURE.format("a draw of random numbers, or another change outside the function,")
        place = line_that_changes(watch_with_generator(function), lambda: Trace().run(record))
        raise InvalidTypeError(located(f"{name}: {message}", place))
    return found
