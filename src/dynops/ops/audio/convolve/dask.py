"""The convolution of a Dask array."""

from collections.abc import Sequence

import dask.array as da

from dynops.bindings.dask import Inputs
from dynops.core.dtypes import Array
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.blocks.dask import chunked_by_blocks
from dynops.ops.audio.convolve.op import convolve, resolve


def _stretch(x: Array, kernel: Array, origin: int, first: int, count: int) -> Array:
    full: Array = convolve(x, kernel)
    return full[..., first - origin :][..., :count]


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    return chunked_by_blocks(resolve(call), _stretch, inputs["x"], inputs["kernel"])


CONVOLVE = chunked
