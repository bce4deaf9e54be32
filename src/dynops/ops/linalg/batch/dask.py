"""Inverses, factors and solutions of Dask arrays. `a` is cut only along its batch axes.

`b` may also be cut between its columns.
"""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs, Labelled, blockwise, run_block
from dynops.core.dtypes import Array
from dynops.core.errors import LinAlgError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.failure import error_at
from dynops.runtime.calls import Values


def _block(*arrays: Array, operator: OpDef, attributes: Values) -> object:
    """Run one block, and name a matrix that fails by its index in the whole array.

    The arrays are the operator's inputs, and then the block's indices along each batch axis.
    """
    count = len(operator.prototype.inputs)
    try:
        return run_block(*arrays[:count], operator=operator, attributes=attributes)
    except LinAlgError as error:
        index = tuple(int(axis[n]) for axis, n in zip(arrays[count:], error.index, strict=True))
        raise error_at(operator.name, index) from None


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    """Build the lazy result. `a` and the rows of `b` are first joined into whole chunks."""
    a = da.asarray(inputs["a"]).rechunk({-2: -1, -1: -1})
    has_b = call.operator in ("solve", "solve_triangular")
    core = ["row"] if has_b and call.inputs["b"].ndim == 1 else ["row", "column"]
    rank = results[0].ndim - len(core)
    batch = range(rank + 2 - a.ndim, rank)
    labelled: list[Labelled] = [(a, [*batch, "row", "unknown" if has_b else "column"])]
    if has_b:
        b = da.asarray(inputs["b"]).rechunk({-len(core): -1})
        labelled.append((b, [*range(rank + len(core) - b.ndim, rank), *core]))
    for label, chunks in zip(batch, a.chunks, strict=False):
        labelled.append((da.arange(sum(chunks), chunks=(chunks,)), [label]))
    labels: list[int | str] = [*range(rank), *core]
    return blockwise(operator, call.given, labelled, labels, results[0], _block)


CHOLESKY = INV = SOLVE = SOLVE_TRIANGULAR = chunked
