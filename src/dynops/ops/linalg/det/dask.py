"""Determinants of a Dask array: only its batch axes are cut."""

from collections.abc import Sequence

from dynops.bindings.dask import Inputs, Labelled, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> object:
    """Build the lazy result. The two results of `slogdet` share a block, and are then split."""
    batch = [*range(results[0].ndim)]
    labelled: list[Labelled] = [(inputs["a"], [*batch, "row", "column"])]
    if call.operator != "slogdet":
        return blockwise(operator, {}, labelled, batch, results[0])
    both = blockwise(operator, {}, labelled, [*batch, "result"], results[0], new_axes={"result": 2})
    return both[..., 0], both[..., 1].real


LOGDET = SLOGDET = DET = chunked
