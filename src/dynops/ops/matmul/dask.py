"""The product of Dask arrays."""

from collections.abc import Sequence

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.runtime.arrays import is_lazy


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    """Multiply block by block. K is never cut, since that would change the order of the sums."""
    labelled, kept, rank = [], [], max(spec.ndim for spec in call.inputs.values())
    for name, axes in {"a": ["m", "k"], "b": ["k", "n"]}.items():
        x, ndim = inputs[name], call.inputs[name].ndim
        order = ["k"] if ndim == 1 else axes[:: -1 if call.attributes[f"transpose_{name}"] else 1]
        labels = [*range(rank - ndim, rank - 2), *order]
        if isinstance(x, np.ndarray) or is_lazy(x):
            x = da.asarray(x).rechunk({labels.index("k"): -1})
        labelled.append((x, labels))
        kept += [label for label in order if label != "k"]
    packed = {} if is_lazy(labelled[1][0]) else {"n": results[0].shape[-1]}
    index, bias = [*range(rank - 2), *kept], inputs["bias"]
    if bias is not None:
        bias = da.asarray(bias).rechunk({-1: -1} if packed and bias.ndim else {})
        packed = {} if bias.shape[-1:] == results[0].shape[-1:] else packed
    labelled.append((bias, [] if bias is None else index[len(index) - bias.ndim :]))
    return blockwise(operator, call.given, labelled, index, results[0], new_axes=packed)


MATMUL = chunked
