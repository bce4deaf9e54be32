"""The STFT of a Dask array."""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.dask import chunked_by_frames
from dynops.ops.audio.framing.settings import resolve


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    return chunked_by_frames(operator, call.given, resolve(call), inputs, results[0])


STFT = chunked
