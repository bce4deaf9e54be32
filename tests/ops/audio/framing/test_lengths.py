"""A padded batch with `lengths`: each clip gets what it would get alone."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, random

OPERATORS = {
    "stft": lambda x, **more: dynops.stft(x, 400, 160, window="hann", **more),
    "as pairs": lambda x, **more: dynops.stft(
        x, 2048, 100, pad_mode="constant", return_complex=False, **more
    ),
    "circular": lambda x, **more: dynops.spectrogram(x, 64, 700, pad_mode="circular", **more),
    "log_mel": lambda x, **more: dynops.log_mel(
        x, 16_000, n_fft=2048, pad_mode="constant", dynamic_range=3, **more
    ),
    "whisper": lambda x, **more: dynops.log_mel(x, 16_000, preset="whisper", **more),
}


@pytest.mark.parametrize("name", OPERATORS)
@given(st.lists(st.just(0) | st.integers(201, 4000), min_size=1, max_size=5))
def test_unequal_clips_get_what_they_would_get_alone(name, lengths):
    compute, x = OPERATORS[name], random((len(lengths), 4000))
    for clip, length in zip(x, lengths, strict=True):
        clip[length:] = np.nan
    out = np.full_like(compute(x), np.nan)
    for result, clip, length in zip(compute(x, lengths=lengths, out=out), x, lengths, strict=True):
        alone = compute(clip[:length]) if length else result[:, :0]
        assert_same_bits(result[:, : alone.shape[1]], alone)
        assert not result[:, alone.shape[1] :].any()


def test_lengths_by_hand_and_their_frame_counts():
    x = np.float32([[1, 2, 3, 4, 9, 9, 9, 9], [1, 2, 3, 4, 5, 6, 7, 8]])
    assert dynops.stft(x, 4, 2, lengths=torch.tensor([4, 8]))[0, 0].tolist() == [8, 10, 12, 0, 0]
    assert dynops.frame_count([4, 8, 0], 4, 2).tolist() == [3, 5, 0]
    assert dynops.frame_count(8, 4, 2, 2, center=False, align_to_window=True) == 4
    assert dynops.frame_count(torch.tensor([3, 9]), 4, 2, center=False).tolist() == [0, 3]


@pytest.mark.parametrize("wrong", [2, 9, -1, 4.5, np.nan])
def test_a_wrong_length_is_refused_before_any_write(wrong):
    out = np.full((2, 3, 5), 7, "complex64")
    with pytest.raises(ValueError, match=r"lengths\[1\] is .* from 3 to 8"):
        dynops.stft(np.ones((2, 8), "f4"), 4, 2, lengths=[8, wrong], out=out)
    assert (out == 7).all()
