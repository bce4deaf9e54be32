"""Filtering a Dask array, in chunks of whole blocks, so that the bits are those of one call."""

from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from dynops.core.dtypes import Array
from dynops.core.spec import ceil_div
from dynops.ops.audio.blocks.settings import Filtering

# It takes a stretch of the signal, any kernel, and the stretch's `origin`, `first` and `count`.
Stretch = Callable[..., Array]


def _filter_chunk(
    *arrays: Array, stretch: Stretch, places: Sequence[dict[str, int]], block_id: Sequence[int]
) -> Array:
    return stretch(*arrays, **places[block_id[-1]])


def chunked_by_blocks(f: Filtering, stretch: Stretch, x: object, *kernels: object) -> da.Array:
    """Filter runs of blocks, each with the samples around it that it needs.

    A run's samples begin at the time of an earlier block's first result.
    """
    b, stop, result = f.blocks, f.first + f.count, f.result
    if not result.size:
        return da.zeros(result.shape, dtype=result.dtype, chunks=-1)
    signal = da.broadcast_to(da.asarray(x), (*f.batch, f.signal.shape[-1]))
    advance = max(b.hop * b.down // b.up, 1)
    # In blocks: how far back a block's samples begin, how far they reach, and a run's length.
    back, reach = ceil_div(b.lead, advance), ceil_div(b.width, advance)
    each = max(ceil_div(max(signal.chunks[-1]), advance), 2 * back + reach)
    runs = range(f.first_block, f.first_block + f.blocks_each, each)
    origins = [max(b.start(block - back) + b.lead, 0) for block in runs]
    firsts = [max(block * b.hop, f.first) for block in runs]
    counts = np.diff([*firsts, stop]).tolist()

    end, batch_chunks = b.covering(f.first, stop)[1], signal.chunks[:-1]
    if (missing := end - signal.shape[-1]) > 0:
        zeros = da.zeros((*f.batch, missing), dtype=signal.dtype, chunks=(*batch_chunks, -1))
        signal = da.concatenate([signal, zeros], -1)
    signal = signal[..., origins[0] : end].rechunk({-1: (*np.diff([*origins, end]).tolist(),)})
    ends = (b.start(block - 1) + b.width for block in runs[1:])
    overlaps = (own - later for own, later in zip(ends, origins[1:], strict=True))
    if overlap := max(overlaps, default=0):
        depths = {len(f.batch): (0, overlap)}
        signal = da.overlap.overlap(signal, depths, "none", allow_rechunk=False)
    taps = [
        da.broadcast_to(kernel, (*f.batch, kernel.shape[-1])).rechunk((*batch_chunks, -1))
        for kernel in map(da.asarray, kernels)
    ]
    places = zip(origins, firsts, counts, strict=True)
    return da.map_blocks(
        _filter_chunk,
        signal,
        *taps,
        stretch=stretch,
        places=[{"origin": a, "first": b, "count": c} for a, b, c in places],
        chunks=(*batch_chunks, (*counts,)),
        meta=np.empty((0,) * result.ndim, result.dtype),
        token=f"dynops-{f.operator}",
    )
