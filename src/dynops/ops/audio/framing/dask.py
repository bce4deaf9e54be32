"""Running an operator on the frames of a Dask array."""

from collections.abc import Mapping
from dataclasses import replace

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs, blockwise
from dynops.core.operator import OpDef
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.settings import (
    REFLECT_TWICE,
    SYMMETRIC,
    StftSettings,
    unpadded_attributes,
)


def _emphasised(x: da.Array, s: StftSettings) -> da.Array:
    """The signal after any pre-emphasis, with the roundings of `StftSettings.emphasised`."""
    if not s.preemphasis:
        return x
    x = x.astype(s.real)
    earlier = x[..., :-1].map_blocks(np.multiply, s.real.type(s.preemphasis), meta=x._meta)
    return da.concatenate([x[..., :1], x[..., 1:] - earlier], -1)


def _padded(x: da.Array, s: StftSettings) -> da.Array:
    """The signal with its padding, from the first frame's first sample on.

    Each mode is written in slices, because Dask's query planner fails on an array of indices.
    """
    if s.pad_mode == REFLECT_TWICE:
        for pad in (s.inner_pad, s.n_fft // 2):
            once = replace(s, pad=pad, covered=s.n_fft - 2 * pad, pad_mode="reflect")
            x = _padded(x, replace(once, signal=Spec(x.shape, x.dtype)))
        return x
    before, after = max(s.pad, 0), max(s.pad_after, 0)
    if not (before or after):
        return x[..., -s.pad :]
    if s.pad_mode == "constant":
        batch, chunks = x.shape[:-1], (*x.chunks[:-1], -1)
        ends = [da.zeros((*batch, n), dtype=x.dtype, chunks=chunks) for n in (before, after)]
    elif s.pad_mode == "circular":
        ends = [x[..., s.length - before :], x[..., :after]]
    elif s.pad_mode == SYMMETRIC:
        ends = [x[..., :before][..., ::-1], x[..., s.length - after :][..., ::-1]]
    elif s.pad_mode == "reflect":
        ends = [x[..., 1 : before + 1][..., ::-1], x[..., s.length - 1 - after : -1][..., ::-1]]
    else:
        ends = [da.repeat(x[..., :1], before, -1), da.repeat(x[..., -1:], after, -1)]
    return da.concatenate([ends[0], x, ends[1]], -1)[..., before - s.pad :]


def chunked_by_frames(
    operator: OpDef,
    attributes: Mapping[str, object],
    s: StftSettings,
    inputs: Inputs,
    result: Spec,
    *,
    needs_whole: bool = False,
    is_by_frame: bool = False,
) -> da.Array:
    """Run an operator block by block, on runs of whole frames with the overlap that they need.

    With `needs_whole`, each signal is one block.
    """
    x, frames, batch = da.asarray(inputs["x"]), s.frames, [*range(len(s.batch))]
    counts = list[int]()
    if not result.size:
        return da.zeros(result.shape, dtype=result.dtype, chunks=-1)
    # Each clip's end must be padded where it lies, and a short one may be mirrored many times.
    if s.lengths or needs_whole or s.length < max(s.pad, s.pad_after):
        x, counts = x.rechunk({-1: -1}), [frames]
    if s.lengths:
        inputs = inputs | {"lengths": da.asarray(inputs["lengths"]).rechunk(x.chunks[:-1])}
    elif not counts:
        overlap = max(0, s.width - s.hop)
        each = ceil_div(max(*x.chunks[-1], overlap, 1), s.hop)
        counts = [min(each, frames - start) for start in range(0, frames, each)]
        sizes = [count * s.hop for count in counts]
        sizes[-1] += s.width - s.hop
        x = _padded(_emphasised(x, s), s)[..., : sum(sizes)].rechunk({-1: tuple(sizes)})
        if overlap and len(sizes) > 1:
            x = da.overlap.overlap(x, {x.ndim - 1: (0, overlap)}, "none", allow_rechunk=False)
        attributes = {**attributes, **unpadded_attributes(s)}
    labels = {
        "x": [*batch, "time"],
        "window": ["window"],
        "lengths": batch,
        "filters": ["mel", "bin"],
    }
    axes = ["time", "row"] if is_by_frame else ["row", "time", "part"]
    lengths = zip(axes, result.shape[len(batch) :], strict=False)
    return blockwise(
        operator,
        attributes,
        [(value, labels[name]) for name, value in (inputs | {"x": x}).items()],
        [*batch, *axes][: result.ndim],
        result,
        new_axes={axis: length for axis, length in lengths if axis != "time"},
        adjust_chunks={"time": tuple(counts)},
    )
