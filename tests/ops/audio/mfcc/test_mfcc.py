"""`mfcc` against SciPy's cosine transform."""

import numpy as np
import pytest
import scipy.fft

import dynops
from tests.support import random

RATE = 16_000


@pytest.mark.parametrize("options", [{}, {"log": "db", "dynamic_range": 10}])
def test_mfcc_is_the_cosine_transform_of_log_mel(options):
    x = random((2, 70_000), "float64")
    expected = scipy.fft.dct(dynops.log_mel(x, RATE, **options), axis=-2, norm="ortho")[:, :20]
    np.testing.assert_allclose(dynops.mfcc(x, RATE, **options), expected, atol=1e-11)


def test_the_many_equal_terms_of_silence_add_up_accurately():
    first = dynops.mfcc(np.zeros(100, "float32"), RATE, preset="librosa")[0, 0]
    assert first == pytest.approx(-100 * 128**0.5, rel=2 * 2.0**-23)
