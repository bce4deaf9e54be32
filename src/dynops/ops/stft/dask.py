"""The STFT of a Dask array."""

from collections.abc import Mapping, Sequence

import dask.array as da

from dynops.bindings.dask import Inputs, blockwise
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.stft.settings import StftSettings, resolve


def _padded(x: da.Array, s: StftSettings) -> da.Array:
    before, after = s.pad, s.n_fft - s.pad - s.covered
    if s.pad_mode == "constant":
        ends = [
            da.zeros((*x.shape[:-1], n), dtype=x.dtype, chunks=(*x.chunks[:-1], -1))
            for n in (before, after)
        ]
    elif s.pad_mode == "circular":
        ends = [x[..., s.length - before :], x[..., :after]]
    elif s.pad_mode == "reflect":
        ends = [x[..., 1 : before + 1][..., ::-1], x[..., s.length - 1 - after : -1][..., ::-1]]
    else:
        ends = (
            [da.repeat(x[..., :1], before, -1), da.repeat(x[..., -1:], after, -1)] if before else []
        )
    return da.concatenate([ends[0], x, ends[1]], -1) if before or after else x


def framed(
    operator: OpDef, attributes: Mapping[str, object], s: StftSettings, inputs: Inputs, result: Spec
) -> da.Array:
    """Chunks along time become runs of whole frames, each with the overlap that it needs."""
    x, frames, batch = da.asarray(inputs["x"]), s.frames, [*range(len(s.batch))]
    if not result.size:
        return da.zeros(result.shape, dtype=result.dtype, chunks=-1)
    if s.lengths:  # each clip's end must be padded where it lies
        x, counts = x.rechunk({-1: -1}), [frames]
        inputs = inputs | {"lengths": da.asarray(inputs["lengths"]).rechunk(x.chunks[:-1])}
    else:
        overlap = max(0, s.n_fft - s.hop)
        each = ceil_div(max(*x.chunks[-1], overlap, 1), s.hop)
        counts = [min(each, frames - start) for start in range(0, frames, each)]
        sizes = [count * s.hop for count in counts]
        sizes[-1] += s.n_fft - s.hop
        x = _padded(x, s)[..., : sum(sizes)].rechunk({-1: tuple(sizes)})
        if overlap and len(sizes) > 1:
            x = da.overlap.overlap(x, {x.ndim - 1: (0, overlap)}, "none", allow_rechunk=False)
        attributes = {**attributes, "center": False, "align_to_window": None}
    labels = {
        "x": [*batch, "time"],
        "window": ["window"],
        "lengths": batch,
        "filters": ["mel", "bin"],
    }
    new_axes = dict(
        zip(
            ("row", "part"),
            (result.shape[len(batch)], *result.shape[len(batch) + 2 :]),
            strict=False,
        )
    )
    return blockwise(
        operator,
        attributes,
        [(value, labels[name]) for name, value in (inputs | {"x": x}).items()],
        [*batch, "row", "time", "part"][: result.ndim],
        result,
        new_axes=new_axes,
        adjust_chunks={"time": tuple(counts)},
    )


def chunked(operator: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]) -> da.Array:
    return framed(operator, call.given, resolve(call), inputs, results[0])


STFT = chunked
