"""`Trace`: the record of one run of a vectorized function, and the refusals that end one.

Every element that a trace has computed has an id: its number, from 1, through all the trace's
nodes. The id 0 stands for the number 0.
"""

from __future__ import annotations

import bisect
import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Node, Shape
from dynops.compiler.items.purity import users_line
from dynops.compiler.places import Misuse, SourceLine
from dynops.core.dtypes import Array, DType
from dynops.core.errors import Error

if TYPE_CHECKING:
    from dynops.compiler.items.traced import Traced

MOST_ELEMENTS = 1 << 19  # in one array, counting both parts of a complex number
MOST_OPERATIONS = 5000
MOST_COMPUTED = 1 << 28  # numbers, in the results of all of them
MOST_REMEMBERED = 1 << 12  # the node of a larger array is found anew, which holds no memory
NO_FAILURE = 1 << 15  # above the number of any check
CODE = np.dtype(np.int32)
ANOTHER_CALL = "this array is left over from another call. Return it, or pass it as an argument."

T = TypeVar("T")

_TRACE: ContextVar[Trace] = ContextVar("trace")


class Failure(NamedTuple):
    """A way in which an item can fail while the kernel runs."""

    error: type[Error]
    words: str
    place: SourceLine | None


class Trace:
    """One run of a function on traced arrays."""

    def __init__(self, is_strict: bool = False) -> None:
        self.is_strict = is_strict  # whether a loop's step is checked for side effects
        self.failures: list[Failure] = []
        self.failed = graph.constant(np.array(NO_FAILURE, CODE))  # the first failure's number
        # The first refusal is kept, since NumPy and users may catch it.
        self.refusal: tuple[Misuse, SourceLine | None] | None = None
        self.nonempty: set[str] = set()  # the dynamic axes that must have a step
        self.operators: set[str] = set()  # the built-in ones that are called
        self.loops = 0
        self.arrays: list[weakref.ref[Array]] = []  # the ids of every traced array, oldest first
        # The ids of each view at a traced index, with the array and the key that gave it.
        self.views: list[tuple[weakref.ref[Array], Traced, tuple[object, ...]]] = []
        self._nodes: list[Node] = []
        self._starts = [1]  # the first id of each node, and then the next id
        self._by_ids: dict[tuple[bytes, Shape, DType], Node] = {}

    def run(self, record: Callable[[Trace], T]) -> T:
        """Call a function with this as the current trace, which not even Ctrl-C can leave set."""
        context = copy_context()
        context.run(_TRACE.set, self)
        return context.run(record, self)

    @contextlib.contextmanager
    def in_loop(self) -> Iterator[None]:
        """Make all arrays read-only while a loop's step is traced, since it is traced only once."""
        alive = (reference() for reference in self.arrays)
        writable = [ids for ids in alive if ids is not None and ids.flags.writeable]
        for ids in writable:
            ids.flags.writeable = False
        try:
            yield
        finally:
            for ids in writable:
                ids.flags.writeable = True

    def ids(self, node: Node) -> Array:
        """Give ids to a node's elements."""
        check_size(node.shape)
        start = self._starts[-1]
        if len(self._nodes) == MOST_OPERATIONS or start > MOST_COMPUTED:
            refuse(
                f"the function has more than {MOST_OPERATIONS} operations, or they give more than "
                f"{MOST_COMPUTED} numbers. A Python loop is unrolled: write a long one with "
                "dynops.scan."
            )
        ids = np.arange(start, start + node.size, dtype=np.float64).reshape(node.shape)
        if node.size:
            self._nodes.append(node)
            self._starts.append(start + node.size)
            if node.size <= MOST_REMEMBERED:
                self._by_ids[ids.tobytes(), node.shape, node.dtype] = node
        return ids

    def node(self, ids: Array, dtype: DType) -> Node:
        """The node that holds the elements with these real ids."""
        check_size(ids.shape)
        if ids.size > MOST_REMEMBERED:
            return self._gather(ids.astype(np.int64), dtype)
        if (key := (ids.tobytes(), ids.shape, dtype)) not in self._by_ids:
            self._by_ids[key] = self._gather(np.asarray(ids).astype(np.int64), dtype)
        return self._by_ids[key]

    def _gather(self, table: Array, dtype: DType) -> Node:
        """A node that takes elements from those that have ids."""
        if not table.size:
            return graph.constant(np.zeros(table.shape, dtype))
        owner = bisect.bisect(self._starts, table.min()) - 1
        if owner >= 0 and table.max() < self._starts[owner + 1]:  # the usual case, and quicker
            return graph.take([self._nodes[owner]], table - self._starts[owner])
        sources = [graph.constant(np.zeros((), dtype)), *self._nodes]
        return graph.take(*graph.used_sources(sources, np.array([0, *self._starts[:-1]]), table))

    def fail_if(self, mask: Traced, error: type[Error], words: str) -> None:
        """Make an item fail if any element of a mask is set."""
        self.failures.append(Failure(error, words, users_line()))
        codes = (graph.constant(np.array(n, CODE)) for n in (len(self.failures) - 1, NO_FAILURE))
        code = graph.apply("where", mask.any().node(), *codes)
        self.failed = graph.apply("minimum", self.failed, code)


def current_trace() -> Trace | None:
    """The trace that this thread is in, if any."""
    return _TRACE.get(None)


def running_trace() -> Trace:
    """The trace that this thread must be in, since it has a traced array."""
    return _TRACE.get(None) or refuse(ANOTHER_CALL)


def refuse(message: str) -> NoReturn:
    """Refuse what the function has just done. The message says what to write instead."""
    error = Misuse(message)
    if (trace := current_trace()) and not trace.refusal:
        trace.refusal = error, users_line()
    raise error


def refuse_function(name: str) -> NoReturn:
    """Refuse a function that has no stand-in."""
    refuse(
        f"{name} cannot be applied to an item's values. Write it with the NumPy functions that the "
        "manual lists, or apply it outside the function."
    )


def check_size(shape: Shape) -> None:
    """Refuse an array that is too large for one item."""
    if (size := math.prod(shape)) > MOST_ELEMENTS:
        refuse(
            f"an array of one item has {size} numbers, but the limit is {MOST_ELEMENTS}. Make "
            "a long axis dynamic, or use dynops.matmul and its like for large matrices."
        )


def checked_dtype(dtype: DTypeLike | None) -> DType:
    """A dtype in native byte order, if items can have it."""
    found: DType = np.dtype(dtype)
    if found.kind in "OSU":
        refuse("this needs arrays or numbers, but gets other objects. Pass their numbers instead.")
    if found.kind not in "biu" and found.char not in "fdFD":
        refuse(f"this gives {found} numbers. Convert with .astype(np.float32) or np.float64 first.")
    return found if found.isnative else found.newbyteorder("=")
