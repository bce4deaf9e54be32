"""Calls that probably mean something else keep their results, and warn at the caller's line."""

import numpy as np
import pytest

import dynops
from tests.support import random

X = random(2000)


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
