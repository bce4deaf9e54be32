"""Resampling in chunks gives the bits of one call, in flat memory."""

import itertools
import tracemalloc

import numpy as np
import pytest

import dynops
from dynops.ops.audio.resample import streaming
from dynops.ops.audio.resample.streaming import resampled_chunks, samples_needed
from tests.support import assert_same_bits, random, thorough


@pytest.mark.parametrize(
    ("rates", "dtype"),
    [
        ((16_000, 8000), "float32"),
        ((16_000, 22_051), "float32"),
        ((8000, 8000), "float32"),
        thorough((44_100, 16_000), "float64"),
        thorough((16_000, 15_731), "complex64"),
        thorough((48_000, 101), "float32"),
        thorough((7, 100), "float16"),
    ],
)
def test_any_chunks_of_any_stretch(monkeypatch, rates, dtype):
    monkeypatch.setattr(streaming, "MOST_RESULTS", 5000)
    x, rng = random((2, 30_000), dtype), np.random.default_rng(0)
    whole = dynops.resample(x, *rates)
    count = whole.shape[-1]
    for first, stop in [
        (0, count + 9),
        (count - 1, count),
        *np.sort(rng.choice(count, (8, 2), False)).tolist(),
    ]:
        origin, end = samples_needed(*rates, x.dtype, first, stop)
        chunks = np.split(x[:, origin:end], np.sort([1, 1, *rng.integers(0, end - origin, 9)]), -1)
        parts = resampled_chunks(chunks, *rates, origin=origin, first=first, stop=stop)
        assert_same_bits(np.concatenate([*parts], -1), whole[:, first:stop])


def test_it_holds_only_what_the_next_block_needs():
    chunk = random(50_000)
    dynops.resample(chunk, 2, 1), [*resampled_chunks([chunk], 2, 1)]
    tracemalloc.start()
    count = sum(map(len, resampled_chunks(itertools.repeat(chunk, 100), 2, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 50 * len(chunk)
    assert peak < 10 * chunk.nbytes
