"""The transforms of a Dask array. Its chunks along the axis are joined."""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.fourier.fft.settings import resolve


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    t, labels = resolve(call), range(results[0].ndim)
    x = inputs["x"].rechunk({t.axis: -1})
    sizes = {str(t.axis): t.count}
    return blockwise(operator, call.given, [(x, labels)], labels, results[0], adjust_chunks=sizes)


FFT = IFFT = RFFT = IRFFT = chunked
