"""Inverses, factors and solutions of Dask arrays. A matrix is never cut, but its columns may be."""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs, Labelled, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    a = da.asarray(inputs["a"]).rechunk({-2: -1, -1: -1})
    if "b" not in inputs:
        labels: list[int | str] = [*range(a.ndim)]
        return blockwise(operator, call.given, [(a, labels)], labels, results[0])
    b = da.asarray(inputs["b"])
    core = ["row", "column"][: b.ndim]
    rank, b = results[0].ndim - len(core), b.rechunk({-len(core): -1})
    labelled: list[Labelled] = [
        (a, [*range(rank + 2 - a.ndim, rank), "row", "unknown"]),
        (b, [*range(rank + len(core) - b.ndim, rank), *core]),
    ]
    return blockwise(operator, call.given, labelled, [*range(rank), *core], results[0])


INV = SOLVE = SOLVE_TRIANGULAR = chunked
