"""Spectrograms and log-mel features of a Dask array."""

from collections.abc import Sequence
from dataclasses import replace

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs
from dynops.core.dtypes import Array
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.spectrogram.settings import resolve
from dynops.ops.stft.dask import framed


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    f, (result,) = resolve(call), results
    if f.stft.lengths or f.dynamic_range is None or not result.size:
        return framed(operator, call.given, f.stft, inputs, result)
    # A clip's peak may be in any chunk, so the clamp is a reduction of its own.
    unclamped = {"preset": None, "hop_length": f.stft.hop, "log": f.log, "dynamic_range": None}
    plain = resolve(replace(call, attributes={**call.attributes, **unclamped})).stft
    plain = replace(plain, frames=f.stft.frames)
    logs = framed(operator, {**call.given, **unclamped}, plain, inputs, result)
    peaks = logs.max((-2, -1), keepdims=True)
    return da.map_blocks(_clamped, logs, peaks, f.dynamic_range, *f.rescaling, meta=logs._meta)


def _clamped(logs: Array, peaks: Array, dynamic_range: float, shift: float, scale: float) -> Array:
    """In NumPy, because Dask's own arithmetic may promote on a Python number."""
    return np.asarray((np.maximum(logs, peaks - dynamic_range) + shift) * scale)


SPECTROGRAM = LOG_MEL = chunked
