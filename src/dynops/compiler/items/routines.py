"""Routines: algorithms on the matrices of one item, such as the LU, as nodes of a graph.

A routine is written once, with scalars and loops, as its textbook writes it. `code.py` has what
it is written in. Its loops are unrolled for small matrices, and stay loops for large ones.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from dynops.compiler.fingerprint import fingerprint
from dynops.compiler.items import graph
from dynops.compiler.items.graph import Node, Shape, Type
from dynops.compiler.items.moves import zeros
from dynops.compiler.items.promotion import aligned
from dynops.compiler.items.recording import Trace, refuse
from dynops.compiler.items.traced import Dynamic, Traced, as_traced
from dynops.core.dtypes import Array, DType, part_dtype, parts
from dynops.core.forking import cached_property

if TYPE_CHECKING:
    from dynops.compiler.items.code import Code, Emit, Matrix

Form = tuple[Shape, DType]  # of one matrix, vector or scalar


@dataclass(frozen=True, eq=False)
class Routine:
    """An algorithm and its derivative. Each function also gets the call's settings, by keyword.

    emit:     from a `Code` and a `Matrix` for each operand, a `Matrix` for each result.
    cost:     from the operands' shapes, the instructions that it takes unrolled, for real numbers.
    backward: from the operands, the results and their cotangents, as three lists of traced arrays,
              the operands' cotangents. Forward mode follows from it.
    is_serial: whether most of its time is spent waiting on one chain of divisions and roots.
    """

    emit: Emit
    cost: Callable[..., float]
    backward: Callable[..., Sequence[Array | None]]
    is_serial: bool = False

    def __repr__(self) -> str:
        return self._identity

    @cached_property
    def _identity(self) -> str:
        return fingerprint(self.emit)

    def __call__(
        self, matrices: Sequence[Array], results: Sequence[Form], **settings: Hashable
    ) -> list[Array]:
        """Apply it to the last two axes of some traced arrays."""
        operands = [*map(as_traced, matrices)]
        if any(x.dynamic and x.dynamic.position >= x.ndim - 2 for x in operands):
            refuse("a matrix's own axes cannot be dynamic here. Leave them out of dynamic=.")
        corners, dynamic = aligned([zeros(x.shape[:-2]) for x in operands])
        batch = np.broadcast_shapes(*(x.ids.shape for x in corners))
        arrays = [x[(*[None] * (len(batch) + 2 - x.ndim), ...)] for x in operands]
        forms = tuple((x.ids.shape[len(batch) :], x.dtype) for x in arrays)
        call = RoutineCall(self, batch, forms, tuple(results), tuple(settings.items()))
        nodes = call.results_of([node for array in arrays for node in array.nodes()])
        return cast(list[Array], _grouped(nodes, call.results, dynamic))


def _first(_: Code, *operands: Matrix) -> Sequence[Matrix]:
    """A routine that gives its first operand as it is."""
    return operands[:1]


def _through(routine: Routine, first: Array, *others: Array) -> Array:
    """Pass an array through such a routine, which changes only its derivative."""
    return routine([first, *others], [(first.shape[-2:], first.dtype)])[0]


_DETACHING = Routine(_first, lambda *_: 0, lambda *_: [None])


def detached(matrices: Array) -> Array:
    """The same numbers, through which no derivative passes."""
    return _through(_DETACHING, matrices)


def with_derivative(
    function: Callable[..., Array], backward: Callable[..., Sequence[Array | None]]
) -> Callable[..., Array]:
    """Give a function from matrices to a matrix a derivative in the place of that of its steps.

    `backward` takes the operands as a list, the result and its cotangent.
    """
    own = Routine(_first, lambda *_: 0, lambda x, y, of_y: [None, *backward(x[1:], *y, *of_y)])
    return lambda *operands: _through(own, function(*map(detached, operands)), *operands)


def _grouped(
    nodes: Sequence[Node], forms: Sequence[Form], dynamic: Dynamic | None = None
) -> list[Traced]:
    """Make arrays of nodes, with two nodes for a complex one."""
    rest = iter(nodes)
    return [Traced.of_next(rest, dtype, dynamic) for _, dtype in forms]


class RoutineCall(NamedTuple):
    """The detail of a routine's node. The node has an argument or result for each real part."""

    routine: Routine
    batch: Shape  # the axes before the matrices' own
    operands: tuple[Form, ...]
    results: tuple[Form, ...]
    settings: tuple[tuple[str, Hashable], ...]

    def results_of(self, args: Sequence[Node]) -> list[Node]:
        """The nodes of the results' parts, given those of the operands'."""
        forms = [(shape, part_dtype(t)) for shape, t in self.results for _ in range(parts(t))]
        types = [Type(self.batch + shape, dtype, graph.axis_of(args)) for shape, dtype in forms]
        return graph.parts("routine", args, self, types)

    @property
    def cost(self) -> float:
        """The instructions that it takes unrolled, for one matrix."""
        factor = max(parts(dtype) for _, dtype in self.operands) ** 2
        return factor * self.routine.cost(*(shape for shape, _ in self.operands))

    def pull_back(self, node: Node, given: Mapping[int, Node]) -> list[Node | None]:
        """The cotangents of a node's arguments, with all the batch's axes."""
        # The trace is thrown away, since a derivative raises for nothing.
        return Trace().run(lambda _: self._traced_backward(node, given))

    def _traced_backward(self, node: Node, given: Mapping[int, Node]) -> list[Node | None]:
        nodes, start = self.results_of(node.args), 0
        filled = [given.get(n) or graph.filled(x, 0) for n, x in enumerate(nodes)]
        cotangents: list[Traced | None] = [*_grouped(filled, self.results)]
        for index, (_, dtype) in enumerate(self.results):
            if not given.keys() & range(start, start := start + parts(dtype)):
                cotangents[index] = None
        operands, results = _grouped(node.args, self.operands), _grouped(nodes, self.results)
        found = self.routine.backward(operands, results, cotangents, **dict(self.settings))
        return [
            None if change is None else as_traced(change).astype(dtype).nodes()[part]
            for change, (_, dtype) in zip(found, self.operands, strict=True)
            for part in range(parts(dtype))
        ]
