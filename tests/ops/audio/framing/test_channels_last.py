"""Sound of shape (time, channels) is refused, and real batches of tiny signals have a way in."""

import functools

import dask.array as da
import numpy as np
import pytest
import torch

import dynops
from tests.support import assert_same_bits, random

RATE = {"sample_rate": 16_000}
# Each would otherwise pad the short signals, or give them no frames.
CALLS = [
    ("fbank", RATE),
    ("fbank", RATE | {"snip_edges": False}),
    ("mfcc", RATE | {"preset": "kaldi"}),
    ("log_mel", RATE | {"preset": "librosa"}),
    ("stft", {"n_fft": 400, "pad_mode": "constant"}),
    ("spectrogram", {"n_fft": 400, "pad_mode": "replicate"}),
]


@pytest.mark.parametrize(("name", "options"), CALLS)
@pytest.mark.parametrize("shape", [(16_000, 2), (16_000, 1), (3, 999, 8)])
def test_every_way_in_refuses_it(name, options, shape):
    x, function = np.ones(shape, "float32"), functools.partial(getattr(dynops, name), **options)
    way_out = r"If channels are last, pass x\.T" if x.ndim == 2 else r"pass x\.swapaxes"
    for given in (x, dynops.Clips([x]), da.from_array(x), torch.ones(shape, requires_grad=True)):
        with pytest.raises(dynops.Error, match=way_out):
            function(given)
    with pytest.raises(dynops.Error, match=way_out):
        dynops.plan(name, x, **options)


def test_many_channels_that_would_give_no_frames():
    with pytest.raises(dynops.Error, match="16000 channels of 32 samples"):
        dynops.fbank(np.ones((16_000, 32)), **RATE)
    assert dynops.fbank(np.ones((999, 399)), **RATE).shape == (999, 0, 23)


def test_a_planner_that_has_seen_many_shapes_still_refuses_it():
    for count in range(2, 64):
        assert dynops.fbank(np.ones((count, 2 + count % 5), "f4"), **RATE).shape == (count, 0, 23)
    with pytest.raises(dynops.Error, match="64 channels of 2 samples"):
        dynops.fbank(np.ones((64, 2), "f4"), **RATE)


def test_the_ways_in_for_many_tiny_signals():
    x, function = random((70, 5)), functools.partial(dynops.stft, n_fft=16, pad_mode="constant")
    expected = np.stack([*map(function, x)])
    assert_same_bits(function(x[..., None, :])[:, 0], expected)
    assert_same_bits(function(x, lengths=[5] * 70), expected)
    clips = dynops.Clips(torch.tensor(x, requires_grad=True))
    assert_same_bits(torch.stack(function(clips)).detach().numpy(), expected)
    assert dynops.stft(x, 4).shape == (70, 3, 6)


@pytest.mark.parametrize("kind", ["StreamingStft", "StreamingLogMel", "StreamingFbank"])
def test_a_stream_refuses_it_unless_an_empty_chunk_gives_the_batch(kind):
    stream, x = getattr(dynops, kind)(400 if kind == "StreamingStft" else 16_000), random((64, 402))
    with pytest.raises(dynops.Error, match=r"64 channels of 2 samples.*chunk\.T"):
        stream.push(x[:, :2])
    expected = stream.push(x)
    stream.flush()
    stream.push(x[..., :0])
    stream.push(x[:, :2])
    assert_same_bits(stream.push(x[:, 2:]), expected)
