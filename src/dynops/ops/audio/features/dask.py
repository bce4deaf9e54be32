"""Spectrograms and log-mel features of a Dask array."""

import math
from collections.abc import Sequence
from dataclasses import replace

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs
from dynops.core.dtypes import Array
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.dask import chunked_by_frames


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    """Compute features block by block, as far as no step needs a whole clip."""
    f, (result,) = resolve(call), results
    s, p = f.stft, f.stft.preparation
    needs_whole = bool(f.normalisation or (f.cepstra and f.whole_clip_option) or (p and p.dither))
    if s.lengths or needs_whole or f.dynamic_range is None or not result.size:
        options = {"needs_whole": needs_whole, "is_by_frame": f.is_by_frame}
        return chunked_by_frames(operator, call.given, s, inputs, result, **options)
    # A clip's peak may be in any chunk, so the clamp is a reduction of its own.
    unclamped: dict[str, object] = {"dynamic_range": math.inf}
    if call.attributes["preset"] == "whisper":
        unclamped |= {"preset": None, "n_fft": s.n_fft, "hop_length": s.hop, "log": f.log}
        s = replace(s, covered=s.n_fft - 2 * s.pad)
    logs = chunked_by_frames(operator, {**call.given, **unclamped}, s, inputs, result)
    peaks = logs.max((-2, -1), keepdims=True)
    return da.map_blocks(_clamped, logs, peaks, f.dynamic_range, *f.rescaling, meta=logs._meta)


def _clamped(logs: Array, peaks: Array, dynamic_range: float, shift: float, scale: float) -> Array:
    """Clamp and rescale a block in NumPy, since Dask may promote on a Python number."""
    return np.asarray((np.maximum(logs, peaks - dynamic_range) + shift) * scale)


FEATURES = chunked
