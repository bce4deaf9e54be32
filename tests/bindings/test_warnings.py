"""Calls that probably mean something else keep their results, and warn at the caller's line."""

import pytest

import dynops
from tests.support import random

X = random(2000)


def test_empty_filters():
    with pytest.warns(UserWarning, match="14 of the 80 filters are empty"):
        features = dynops.log_mel(X[:1777], 16_000, n_fft=128, n_mels=80, log="none")
    assert (features == 0).all(-1).sum() == 14
