import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, random


def streamed(stream, x, sizes, axis=-1):
    parts = [stream.push(chunk) for chunk in np.split(x, np.cumsum(sizes), -1)]
    return np.concatenate([*parts, stream.flush()], axis)


def test_small_chunks_and_a_second_signal():
    x, stream = np.arange(1, 9, dtype="float32"), dynops.StreamingStft(4, 2)
    assert_same_bits(streamed(stream, x, [3, 1, 0]), dynops.stft(x, 4, 2))
    assert_same_bits(streamed(stream, 1j * x, [0, 5]), dynops.stft(1j * x, 4, 2))
    assert stream.flush().shape == (3, 0)


@settings(max_examples=300)
@given(st.data(), st.sampled_from([1, 4, 15, 64]), st.lists(st.integers(0, 40), max_size=8))
def test_any_chunking_gives_the_bits_of_one_call(data, n_fft, sizes):
    win_length = data.draw(st.integers(1, n_fft))
    padding = [{"pad_mode": mode} for mode in ("reflect", "constant", "replicate")]
    padding += [{"center": False}, {"center": False, "align_to_window": True}]
    options = {
        "hop_length": data.draw(st.integers(1, 2 * n_fft)),
        "win_length": win_length,
        "window": random(win_length),
    }
    options |= data.draw(st.sampled_from(padding)) | {"return_complex": data.draw(st.booleans())}
    x = random((*data.draw(st.sampled_from([(), (2,)])), data.draw(st.integers(1, 200))))
    arguments = dynops.StreamingStft(n_fft, **options), x, sizes, x.ndim
    try:
        expected = dynops.stft(x, n_fft, **options)
    except ValueError:
        with pytest.raises(ValueError, match="the signal ended after"):
            streamed(*arguments)
    else:
        assert_same_bits(streamed(*arguments), expected)


def test_a_frame_comes_as_soon_as_it_can_and_little_is_held():
    stream, chunk = dynops.StreamingStft(400, 160), torch.ones(160)
    counts = [stream.push(chunk).shape[-1] for _ in range(500)]
    assert counts == [0] + [1] * 499
    chunk.zero_()  # the stream has its own copy
    assert stream._chunker.held.base.size < 800
    assert stream.flush()[0].tolist() == [400, 400]


def test_refusals():
    with pytest.raises(ValueError, match="StreamingStft: pad_mode='circular'"):
        dynops.StreamingStft(4, pad_mode="circular")
    with pytest.raises(ValueError, match="StreamingStft: hop_length=0"):
        dynops.StreamingStft(4, 0)
    stream = dynops.StreamingStft(4)
    with pytest.raises(TypeError, match="int16"):
        stream.push(np.ones(9, "int16"))
    stream.push(np.ones(9, "float32"))
    assert stream.push([]).shape == (3, 0)
    for chunk in (np.ones(9), np.ones((2, 9), "float32"), np.float32(1)):
        with pytest.raises(ValueError, match="but the signal is float32"):
            stream.push(chunk)
