"""Mean and variance normalisation of each clip's rows."""

import numpy as np
import pytest

import dynops
from tests.support import assert_same_bits, random

RATE = 16_000


@pytest.mark.parametrize("function", [dynops.fbank, dynops.log_mel, dynops.mfcc])
@pytest.mark.parametrize("ddof", [0, 1])
def test_normalisation(function, ddof):
    x, axis = random((2, 5000)), -2 if function is dynops.fbank else -1
    plain = function(x, RATE, n_mels=23).astype("float64")
    centred, deviation = (
        plain - plain.mean(axis, keepdims=True),
        plain.std(axis, keepdims=True, ddof=ddof),
    )
    for options, expected in [
        ({"norm_means": True}, centred),
        ({"norm_vars": True}, centred / deviation),
        ({"norm_vars": True, "norm_means": False}, plain / deviation),
    ]:
        found = function(x, RATE, n_mels=23, ddof=ddof, **options)
        np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-12)
        out = np.empty(found.shape[::-1], "float32").T
        assert_same_bits(function(x, RATE, n_mels=23, ddof=ddof, out=out, **options), found)
    assert not function(0 * x, RATE, n_mels=23, norm_vars=True).any()
