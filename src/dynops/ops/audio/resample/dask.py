"""Resampling a Dask array."""

from collections.abc import Sequence
from functools import partial

import dask.array as da

from dynops.bindings.dask import Inputs
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.blocks.dask import chunked_by_blocks
from dynops.ops.audio.resample.op import resample_stretch, resolve


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    f = resolve(call)
    stretch = partial(resample_stretch, sample_rate=f.rates[0], new_rate=f.rates[1])
    return chunked_by_blocks(f, stretch, inputs["x"])


RESAMPLE = chunked
