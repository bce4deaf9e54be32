"""Tracing a user's function into a graph, and refusing one whose trace would not stand for it."""

import contextlib
import gc
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.items import graph, moves, products, reductions, ufuncs  # noqa: F401
from dynops.compiler.items.graph import Axis, Graph, Node, Shape, Type
from dynops.compiler.items.traced import (
    FUNCTIONS,
    Dynamic,
    Failure,
    Trace,
    Traced,
    as_traced,
    checked_dtype,
    current_trace,
    refuse,
)
from dynops.compiler.items.watching import Watch, random_state_of
from dynops.compiler.places import Misuse, SourceLine, describe, located, raising_place
from dynops.compiler.reach import is_authors
from dynops.core.dtypes import DType, part_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError

# The modules whose functions give results that depend on their arguments alone, and do nothing else.
PURE_MODULES = """abc bisect builtins cmath collections contextlib copy dataclasses decimal dynops
    enum fractions functools heapq importlib itertools math numbers numpy operator statistics string
    types typing"""
IMPURE_BUILT_INS = "print", "input", "open", "id", "exec", "eval", "globals"
IMPURE_IN_NUMPY = "random", "npyio", "_npyio_impl", "memmap"


class Item(NamedTuple):
    """One item of an operand. A dynamic axis has its name in place of its length."""

    shape: tuple[int | str, ...]
    dtype: DType
    is_weak: bool = False  # whether it is a Python number

    @property
    def dynamic(self) -> Dynamic | None:
        names = [
            Dynamic(Axis(n), place) for place, n in enumerate(self.shape) if isinstance(n, str)
        ]
        return names[0] if names else None

    @property
    def type(self) -> Type:
        """Its type in a graph: with no dynamic axis, and with a last one for complex parts."""
        shape = tuple(n for n in self.shape if not isinstance(n, str))
        parts: Shape = (2,) if self.dtype.kind == "c" else ()
        return Type(shape + parts, part_dtype(self.dtype), self.dynamic and self.dynamic.axis)


class ItemFunction(NamedTuple):
    """A function of one item. Its graph has a parameter for each input and a result for each output.

    If it can fail, a last result holds the number of the first failure.
    """

    graph: Graph
    inputs: tuple[Item, ...]
    outputs: tuple[Item, ...]
    failures: tuple[Failure, ...] = ()
    nonempty: frozenset[str] = frozenset()  # the dynamic axes that must have a step


def _argument(item: Item, parameter: Node) -> Traced:
    ids = Traced.of(parameter).ids
    if item.dtype.kind == "c":
        ids = np.asarray(ids[..., 0] + 1j * ids[..., 1])
    ids = np.asarray(np.expand_dims(ids, item.dynamic.position) if item.dynamic else ids)
    ids.flags.writeable = False
    return Traced(ids[()], checked_dtype(item.dtype), item.dynamic, item.is_weak)


def _result(array: Traced, is_summed: bool) -> tuple[Item, Node]:
    array = array.sum(()) if is_summed else array  # which widens booleans and integers
    shape: list[int | str] = [*array.ids.shape]
    if array.dynamic:
        shape[array.dynamic.position] = array.dynamic.axis.name
    item = Item(tuple(shape), array.dtype)
    whole = np.stack([array.real, array.imag], -1) if array.is_complex else array
    return item, graph.moved(whole.node(), lambda own: own.reshape(item.type.shape))


def _traced_once(
    function: Callable[..., object], items: Sequence[Item], summed: Sequence[int] = ()
) -> ItemFunction:
    with Trace().running() as trace:
        parameters = [graph.parameter(item.type) for item in items]
        try:
            found = function(*map(_argument, items, parameters))
        except Exception as error:  # NumPy turns some refusals into errors of its own
            raise trace.refusal or error from None
        if trace.refusal:
            raise trace.refusal
        if found is None:
            refuse("the function returns nothing.")
        arrays = [*map(as_traced, found if isinstance(found, tuple) else [found])]
        are_summed = [n in summed or n - len(arrays) in summed for n in range(len(arrays))]
        outputs, results = zip(*map(_result, arrays, are_summed), strict=True)
    traced = Graph(tuple(parameters), (*results, *[trace.failed] * bool(trace.failures)))
    if {node for node in traced.nodes if node.op == "parameter"} - {*parameters}:
        refuse("an array from a loop's step is used outside it. Return it as the step's y.")
    return ItemFunction(traced, (*items,), outputs, (*trace.failures,), frozenset(trace.nonempty))


def apply_to_items(
    function: Callable[..., object],
    inputs: Sequence[object],
    ranks: Sequence[int],
    summed: Sequence[int],
) -> Any:
    """Trace a function of items that have so many axes, for each item of some traced arrays."""
    arrays = [*map(as_traced, inputs)]
    batches = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
    batch, found = np.broadcast_shapes(*batches), []
    for index in np.ndindex(batch):
        places = (
            tuple(i % n for i, n in zip(index[len(batch) - len(own) :], own, strict=True))
            for own in batches
        )
        found.append(
            function(*(x[place] if place else x for x, place in zip(arrays, places, strict=True)))
        )
    results = []
    for n, items in enumerate(
        columns := [*zip(*(x if isinstance(x, tuple) else [x] for x in found), strict=True)]
    ):
        whole = FUNCTIONS[np.stack](items)
        is_summed = n in summed or n - len(columns) in summed
        results.append(
            whole.sum(0)
            if is_summed
            else whole.reshape(*batch, *whole.shape[1:])[()]
            if batch
            else whole[0]
        )
    return tuple(results) if len(results) > 1 else results[0]


def _is_pure(module: str, name: str) -> bool:
    package, *rest = module.lstrip("_").split(".")
    if package == "numpy":
        return not {*rest} & {*IMPURE_IN_NUMPY}
    if package in ("builtins", "io"):
        return package == "builtins" and name not in IMPURE_BUILT_INS
    return package in PURE_MODULES.split() or is_authors(module)


@contextlib.contextmanager
def _refusing_impure_calls() -> Iterator[None]:
    """Refuse each call from the user's code into a part of Python or NumPy that is not pure."""

    def check(frame: types.FrameType, event: str, called: types.BuiltinFunctionType) -> None:
        if event == "call" and frame.f_back:
            caller, name = frame.f_back, frame.f_code.co_name
            module = str(frame.f_globals.get("__name__"))
        elif event == "c_call":
            caller, name = frame, called.__name__
            module = called.__module__ or type(called.__self__).__module__
        else:
            return
        is_users = is_authors(caller.f_globals.get("__name__"))
        if is_users and current_trace() and not _is_pure(module, name):
            refuse(
                IMPURE.format(f"the call of {module.lstrip('_')}.{name}".replace("builtins.", ""))
            )

    earlier, was_collecting = sys.getprofile(), gc.isenabled()
    gc.disable()  # a collection would run other objects' finalisers
    sys.setprofile(check)  # type: ignore[arg-type]
    try:
        yield
    finally:
        getattr(earlier, "enable", lambda: sys.setprofile(earlier))()  # cProfile is no function
        if was_collecting:
            gc.enable()


IMPURE = (
    "{} would happen once, while compiling, and not for each item. Draw random numbers, read files "
    "and keep counts outside the function, and pass the values in as arguments."
)


def _state(function: object) -> Callable[[], bool]:
    """A function that says whether the user's objects or a global random generator have changed."""
    watch, readers = Watch(function), []
    if numpy_random := sys.modules.get("numpy.random"):
        readers.append(random_state_of(numpy_random.get_state.__self__))
    then = [read() for read in readers]
    return lambda: watch.has_changed() or [read() for read in readers] != then


def _line_that_changes(function: Callable[..., object], items: Sequence[Item]) -> SourceLine | None:
    """Run the function again, and find the first of the user's lines that changes any state."""
    has_changed, lines = _state(function), list[SourceLine]()

    def follow(frame: types.FrameType, event: str, _: object) -> object:
        if not is_authors(frame.f_globals.get("__name__")) or has_changed():
            return None
        if event != "return":
            lines.append(SourceLine(frame.f_code.co_filename, frame.f_lineno))
        return follow

    earlier = sys.gettrace()
    sys.settrace(follow)  # type: ignore[arg-type]
    try:
        with contextlib.suppress(Exception):
            _traced_once(function, items)
    finally:
        sys.settrace(earlier)
    return lines[-1] if lines else None


def trace_function(
    name: str, function: Callable[..., object], items: Sequence[Item], summed: Sequence[int]
) -> ItemFunction:
    """Trace a function for items of given shapes and dtypes, or raise with the line at fault."""
    try:
        # The first run may import modules and fill caches. The second must change nothing.
        found, has_changed = _traced_once(function, items, summed), _state(function)
        with _refusing_impure_calls():
            again = _traced_once(function, items, summed)
    except Exception as error:
        kind = InvalidTypeError if isinstance(error, Misuse | TypeError) else InvalidValueError
        raise kind(located(f"{name}: {describe(error)}", raising_place(error))) from error
    if has_changed() or again.graph.digest != found.graph.digest:
        message = IMPURE.format("a draw of random numbers, or another change outside the function,")
        place = _line_that_changes(function, items) if has_changed() else None
        raise InvalidTypeError(located(f"{name}: {message}", place))
    return found
