"""The inverse STFT of a Dask array: only its batch axes are cut."""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs, Labelled, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    (result,), batch = results, range(results[0].ndim - 1)
    spectra: Labelled = da.asarray(inputs["spec"]), [*batch, "bin", "frame"]
    labelled, axes = [spectra, (inputs["window"], ["window"])], {"time": result.shape[-1]}
    if (lengths := inputs["lengths"]) is not None:
        lengths = da.asarray(lengths).rechunk(da.asarray(inputs["spec"]).chunks[:-2])
    labelled.append((lengths, batch))
    return blockwise(operator, call.given, labelled, [*batch, "time"], result, new_axes=axes)


ISTFT = chunked
