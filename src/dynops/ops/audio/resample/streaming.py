"""Resampling a signal that comes in chunks, in flat memory and with the bits of one call."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dynops.core.dtypes import Array, DType, compute_dtype
from dynops.core.spec import ceil_div
from dynops.io.recording import END, Recording
from dynops.ops.audio.blocks.settings import resampling_blocks
from dynops.ops.audio.resample.op import resample_stretch

MOST_RESULTS = 1 << 18  # of one signal, in a chunk of results


def samples_needed(
    sample_rate: int, new_rate: int, dtype: DType, first: int, stop: int
) -> tuple[int, int]:
    """The samples, as a start and a stop, from which results `first` to `stop` are computed."""
    blocks = resampling_blocks(sample_rate, new_rate, compute_dtype(dtype))
    start, end = blocks.covering(first, stop)
    return max(start, 0), end


def resampled_chunks(
    chunks: Iterable[Array],
    sample_rate: int,
    new_rate: int,
    *,
    origin: int = 0,
    first: int = 0,
    stop: int = END,
) -> Iterator[Array]:
    """Resample chunks whose last axis is time, and yield the results from `first` to `stop`.

    The chunks begin at sample `origin`, which is at most what `samples_needed` gives.
    """
    held: Array | None = None

    def results_until(end: int) -> Iterator[Array]:
        assert held is not None
        for start in range(first, end := min(end, stop), MOST_RESULTS):
            count = min(MOST_RESULTS, end - start)
            yield resample_stretch(held, sample_rate, new_rate, origin, start, count)

    for chunk in chunks:
        held = chunk if held is None else np.concatenate([held, chunk], -1)
        blocks = resampling_blocks(sample_rate, new_rate, compute_dtype(held.dtype))
        latest_start = origin + held.shape[-1] - blocks.width + blocks.lead
        complete = latest_start * blocks.up // (blocks.hop * blocks.down) + 1
        yield from results_until(complete * blocks.hop)
        first = max(first, complete * blocks.hop)
        spent = min(max(blocks.start(first // blocks.hop) - origin, 0), held.shape[-1])
        held, origin = held[..., spent:].copy(), origin + spent
    if held is not None:
        yield from results_until(ceil_div((origin + held.shape[-1]) * new_rate, sample_rate))


def resampled(recording: Recording, new_rate: int) -> Recording:
    """The recording at another rate. A stretch of it reads only the samples that it needs."""
    assert recording.rate
    rates = recording.rate, new_rate

    def read(first: int, stop: int) -> Iterator[Array]:
        origin, end = samples_needed(*rates, recording.dtype, first, stop)
        chunks = recording.read(origin, end)
        return resampled_chunks(chunks, *rates, origin=origin, first=first, stop=stop)

    claimed = ceil_div(recording.claimed * new_rate, recording.rate)
    return replace(recording, rate=new_rate, claimed=claimed, read=read)
