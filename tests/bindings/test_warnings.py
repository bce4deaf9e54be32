"""Calls that probably mean something else keep their results, and warn at the caller's line."""

import numpy as np
import pytest

import dynops
from tests.support import assert_same_bits, random

X = random(2000)


@pytest.mark.parametrize(
    ("name", "way_out"),
    [
        ("mel_norm", "mel_norm=False"),
        ("log", "log='none'"),
        ("power", "stft"),
        ("window", "boxcar"),
    ],
)
def test_none_means_the_default(name, way_out):
    for _ in range(2):  # also with the plan at hand
        with pytest.warns(UserWarning, match=f"{name}=None means the default.*{way_out}") as caught:
            features = dynops.log_mel(X, 16_000, **{name: None})
        assert [warning.filename for warning in caught] == [__file__]
    assert_same_bits(features, dynops.log_mel(X, 16_000))


def test_none_in_a_spectrogram_and_in_a_plan():
    with pytest.warns(UserWarning, match="spectrogram: power=None"):
        assert_same_bits(dynops.spectrogram(X, 64, power=None), dynops.spectrogram(X, 64))
    with pytest.warns(UserWarning, match="log_mel: log=None"):
        dynops.plan("log_mel", X, sample_rate=16_000, log=None)


def test_empty_filters():
    with pytest.warns(UserWarning, match="14 of the 80 filters are empty"):
        features = dynops.log_mel(X[:1777], 16_000, n_fft=128, n_mels=80, log="none")
    assert (features == 0).all(-1).sum() == 14


def test_channels_last():
    with pytest.warns(UserWarning, match="time is the last axis.*160 channels of 1 sample"):
        assert dynops.StreamingStft(400, 160).push(np.ones((160, 1), "f4")).shape == (160, 201, 0)
    with pytest.warns(UserWarning, match="time is the last axis.*999 channels of 2 samples"):
        dynops.stft(np.ones((999, 2), "f4"), 400, pad_mode="constant")
    dynops.StreamingStft(400, 160).push(np.ones((2, 1), "f4"))
