"""The graph of a vectorized function: operations on the real arrays of one item.

A complex array is two real ones. Equal operations on equal arguments are one node.

A node with an `axis` is a sequence: it has a value of its shape for each step along that axis.
Operations apply to it step by step, and any other node serves as a sequence that never changes.
"""

from __future__ import annotations

import functools
import hashlib
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.places import Misuse
from dynops.core.dtypes import Array, DType
from dynops.core.forking import cached_property, hold_across_fork

MOST_OPERANDS = 64  # of a function: its arguments, or its results

Shape = tuple[int, ...]

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
PREDICATES = "less", "less_equal", "equal", "not_equal", "signbit"


class Axis(NamedTuple):
    """An axis that is walked step by step: a dynamic one, a scan's, or a while loop's turns."""

    name: str = ""  # of a dynamic axis
    length: int | None = None  # of any other. A while loop may stop sooner
    loop: int = 0  # tells while loops apart


class Type(NamedTuple):
    """What is known of a node's value while compiling."""

    shape: Shape
    dtype: DType
    axis: Axis | None = None


class Numbers:
    """A constant NumPy array that can be hashed."""

    def __init__(self, array: Array) -> None:
        self.key = array.dtype.str, array.shape, array.tobytes()
        self.array = np.frombuffer(self.key[-1], array.dtype).reshape(array.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Numbers) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on other nodes. The function of the same name as its `op` describes it.

    A loop (`loops.py`) and a routine (`routines.py`) have several results, which `part` nodes read.
    """

    op: str
    args: tuple[Node, ...]
    detail: Any  # the operation's settings, whose type depends on `op`
    shape: Shape
    dtype: DType
    axis: Axis | None

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype, self.axis)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation on other arguments of the same types."""
        return make(self.op, args, self.detail, self.type) if self.args else self


_NODES: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_MAKING = hold_across_fork(threading.RLock())


def make(op: str, args: Sequence[Node], detail: Hashable, type_: Type) -> Node:
    """Find or make a node."""
    if 0 in type_.shape and op != "constant":
        return constant(np.zeros(type_.shape, type_.dtype))
    key = op, tuple(map(id, args)), detail, type_
    with _MAKING:
        return _NODES.setdefault(key, Node(op, tuple(args), detail, *type_))


def axis_of(nodes: Iterable[Node]) -> Axis | None:
    """The axis of those nodes that are sequences."""
    if len(axes := {node.axis for node in nodes if node.axis}) > 1:
        names = " and ".join(sorted(axis.name for axis in axes))
        raise Misuse(f"this joins the dynamic axes {names}, but an array can have only one.")
    return next(iter(axes), None)


def parameter(type_: Type) -> Node:
    """An argument of a graph. No two are the same node."""
    return Node("parameter", (), None, *type_)


def constant(array: Array) -> Node:
    """A constant array. One that repeats a single number is kept as that number."""
    bits = array.reshape(-1).view(f"u{array.itemsize}") if array.flags.c_contiguous else None
    if array.size > 1 and bits is not None and (bits == bits[0]).all():
        return broadcast(constant(array.reshape(-1)[:1].reshape(())), array.shape)
    return make("constant", (), Numbers(array), Type(array.shape, array.dtype))


def filled(like: Node | Type, number: float) -> Node:
    """A constant with a node's shape and dtype."""
    return broadcast(constant(np.array(number, like.dtype)), like.shape)


def value_of(node: Node) -> Array | None:
    """A node's value, if it is a constant."""
    if node.op == "take" and all(source.op == "constant" for source in node.args):
        flat = np.concatenate([source.detail.array.ravel() for source in node.args])
        return np.asarray(flat[node.detail.array])
    return node.detail.array if node.op == "constant" else None


def positions(shape: Shape) -> Array:
    """The number of each element of an array, in C order."""
    return np.arange(math.prod(shape)).reshape(shape)


def offsets_of(shape: Shape, strides: Sequence[int]) -> Array:
    """The offset of each element of an array."""
    terms = map(np.multiply, np.indices(shape, sparse=True), strides)
    return functools.reduce(np.add, terms, np.zeros(shape, np.int64))


def take(sources: Sequence[Node], table: Array) -> Node:
    """Pick elements, by their numbers through all the sources. Every change of shape is this."""
    if not table.size:
        return constant(np.zeros(table.shape, sources[0].dtype))
    sources, table = _from_originals(sources, np.asarray(table, INT64))
    (first, *others), type_ = sources, Type(table.shape, sources[0].dtype, axis_of(sources))
    if not others and table.shape == first.shape and (table == positions(table.shape)).all():
        return first
    return make("take", sources, Numbers(table), type_)


def _from_originals(sources: Sequence[Node], table: Array) -> tuple[list[Node], Array]:
    """Rewrite a `take` so that its sources are distinct, used, and no takes themselves."""
    if len(sources) == 1 and sources[0].op != "take":
        return [*sources], table
    originals = (source.args if source.op == "take" else (source,) for source in sources)
    starts, numbers = dict[Node, int](), []
    for source, own in zip(sources, originals, strict=True):
        for node in own:
            starts.setdefault(node, sum(each.size for each in starts))
        flat = np.concatenate([starts[node] + np.arange(node.size) for node in own])
        numbers.append(flat[source.detail.array.ravel()] if source.op == "take" else flat)
    return used_sources([*starts], np.array([*starts.values()]), np.concatenate(numbers)[table])


def used_sources(sources: Sequence[Node], starts: Array, table: Array) -> tuple[list[Node], Array]:
    """Keep the sources that a table picks from, given where each starts, and renumber the table."""
    owners = np.searchsorted(starts, table, "right") - 1
    used = np.flatnonzero(np.bincount(owners.ravel()))  # `np.unique` would import `np.ma`
    kept = [sources[owner] for owner in used.tolist()]
    new_starts = np.cumsum([0, *(node.size for node in kept)])
    return kept, np.asarray(table - starts[owners] + new_starts[np.searchsorted(used, owners)])


def moved(node: Node, move: Callable[[Array], Array]) -> Node:
    """Apply a NumPy function that only moves elements."""
    return take([node], move(positions(node.shape)))


def broadcast(node: Node, shape: Shape) -> Node:
    """Repeat a node's elements to fill a shape."""
    return node if node.shape == shape else moved(node, lambda own: np.broadcast_to(own, shape))


def apply(function: str, *operands: Node | float) -> Node:
    """Apply one of `functions.py` to each element. A number takes the last node's dtype.

    The operands broadcast, and the node's arguments all have its rank.
    """
    nodes = [each for each in operands if isinstance(each, Node)]
    shape, dtype = np.broadcast_shapes(*(node.shape for node in nodes)), nodes[-1].dtype
    args = [x if isinstance(x, Node) else constant(np.array(x, dtype)) for x in operands]
    args = [broadcast(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in args]
    type_ = Type(shape, BOOL if function in PREDICATES else dtype, axis_of(args))
    return make("apply", args, function, type_)


def cast(node: Node, dtype: DType) -> Node:
    """Convert each element. A constant is converted now."""
    if node.dtype == dtype:
        return node
    if (value := value_of(node)) is not None:
        with np.errstate(all="ignore"):
            return constant(value.astype(dtype))
    return make("apply", (node,), "cast", node.type._replace(dtype=dtype))


class Within(NamedTuple):
    """The detail of a `reduce` node."""

    function: str
    axes: tuple[int, ...]


class Along(NamedTuple):
    """The detail of a `total` node."""

    function: str
    axis: Axis
    is_reversed: bool


def reduce(function: str, args: Sequence[Node], axes: Iterable[int]) -> Node:
    """Combine elements along some axes, which keep a length of 1.

    `function` is "add", "minimum" or "maximum". Two arguments of one rank give a sum of products.
    """
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    axes = tuple(sorted(axis for axis in axes if shape[axis] != 1))
    type_ = Type(tuple(1 if n in axes else length for n, length in enumerate(shape)), args[0].dtype)
    if not axes:
        return args[0] if len(args) == 1 else apply("multiply", *args)
    if 0 in shape:
        return filled(type_, 0)
    return make("reduce", args, Within(function, axes), type_._replace(axis=axis_of(args)))


def total(function: str, args: Sequence[Node], axis: Axis, is_reversed: bool = False) -> Node:
    """Combine the steps of a sequence, as `reduce` combines elements."""
    type_ = Type(np.broadcast_shapes(*(arg.shape for arg in args)), args[0].dtype)
    return make("total", args, Along(function, axis, is_reversed), type_)


def length(axis: Axis) -> Node:
    """The length of a dynamic axis."""
    return make("length", (), axis, Type((), INT64))


def steps(node: Node) -> Node:
    """An array's first axis as the steps of a sequence."""
    return make("steps", (node,), None, Type(node.shape[1:], node.dtype, Axis("", node.shape[0])))


def stacked(node: Node, axis: Axis) -> Node:
    """The steps of a sequence of fixed length as an array's first axis."""
    assert axis.length is not None
    return make("stacked", (node,), axis, Type((axis.length, *node.shape), node.dtype))


def parts(op: str, args: Sequence[Node], detail: Hashable, types: Sequence[Type]) -> list[Node]:
    """The results of an operation that has several."""
    whole = make(op, args, detail, Type((), BOOL, None if op == "loop" else axis_of(args)))
    return [make("part", (whole,), index, type_) for index, type_ in enumerate(types)]


def ordered(roots: Iterable[Node], stops: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The roots and all that they depend on, each after its arguments.

    The arguments of a node at which the walk `stops` are left out.
    """
    done: dict[Node, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or node in done or stops(node):
            done[node] = None
        else:
            pending += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return [*done]


def substituted(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots, computed with some nodes in the place of others."""
    new = dict(replacements)
    for node in ordered(roots, replacements.__contains__):
        if node not in new:
            new[node] = node.with_args([new[arg] for arg in node.args])
    return [new[root] for root in roots]


def depending_on(sources: Iterable[Node], nodes: Iterable[Node]) -> set[Node]:
    """The sources, and those of some ordered nodes that depend on one."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


@dataclass(frozen=True, eq=False)
class Graph:
    """A function from some parameter nodes to some results."""

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered((*self.parameters, *self.results))

    @cached_property
    def digest(self) -> str:
        """A text that is equal for graphs that compute the same, in any process."""
        numbers, digest = {node: n for n, node in enumerate(self.nodes)}, hashlib.sha256()
        for node in self.nodes:
            detail = node.detail.key if isinstance(node.detail, Numbers) else node.detail
            args = [numbers[arg] for arg in node.args]
            fields = node.op, args, detail, node.shape, node.dtype.str, node.axis
            digest.update(repr(fields).encode())
        digest.update(repr([numbers[result] for result in self.results]).encode())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"<Graph {self.digest}>"
