"""The spectrogram's powers, against PyTorch and at the ends of the range."""

import numpy as np
import pytest
import torch

import dynops
from tests.support import four_ulp, random, relative_error

X = random((2, 8000)) / 10


def test_halves_do_not_overflow():
    result = dynops.spectrogram(np.ones(1024, "float16"), 1024, center=False)
    assert (result.dtype, result[0, 0]) == (np.float32, 1048576)


@pytest.mark.parametrize("power", [1, 2, 0.3])
@pytest.mark.parametrize("n_fft", [1, 15, 74, 400, 401, 2018, 2048])
def test_each_method_against_pytorch(n_fft, power):
    def with_torch(x):
        window = torch.hamming_window(n_fft, dtype=x.dtype)
        return (torch.stft(x, n_fft, 99, window=window, return_complex=True).abs() ** power).numpy()

    exact, x = with_torch(torch.from_numpy(X).double()), torch.from_numpy(X)
    allowed = max(2 * relative_error(with_torch(x), exact), four_ulp("f4"))
    assert (
        relative_error(dynops.spectrogram(X, n_fft, 99, window="hamming", power=power), exact)
        <= allowed
    )


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_a_magnitude_whose_square_is_out_of_range(scale):
    expected = dynops.spectrogram(X, 64, power=1) * scale
    np.testing.assert_allclose(dynops.spectrogram(X * scale, 64, power=1), expected, rtol=1e-6)


@pytest.mark.parametrize("power", [0.6, 1.1])
def test_a_power_keeps_the_digits_that_float32_lacks(power):
    x = np.array([0, 1e-30, 1, 1e7, 1e30, np.inf, np.nan], "float32")
    found = dynops.spectrogram(x, 1, power=power, center=False)[0]
    np.testing.assert_allclose(found[:5], x[:5].astype(float) ** power, rtol=2e-7)
    assert not np.isfinite(found[5:]).any()
