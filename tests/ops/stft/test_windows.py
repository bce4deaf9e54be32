import numpy as np
import pytest
import scipy.signal

import dynops
from dynops.ops.stft.windows import WINDOWS, named_window
from tests.support import assert_same_bits, random


@pytest.mark.parametrize("name", WINDOWS)
def test_against_scipy(name):
    for length in (1, 2, 3, 4, 5, 64, 399, 400):
        expected = scipy.signal.get_window(name, length)
        np.testing.assert_allclose(named_window(name, length), expected, rtol=0, atol=1e-15)


def test_a_name_a_float64_array_and_its_float32_cast_agree():
    x, window = random(3000), named_window("hann", 300)
    expected = dynops.stft(x, 400, win_length=300, window="hann", normalized=True)
    for given in (window, window.astype("float32")):
        assert_same_bits(
            dynops.stft(x, 400, win_length=300, window=given, normalized=True), expected
        )
