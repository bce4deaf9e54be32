"""The error is at most twice PyTorch's, or 4 ulp."""

import numpy as np
import pytest

import dynops
from benchmarks.stft_accuracy import DTYPES, LARGE, errors
from tests.support import four_ulp, random, relative_error


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.slow
def test_every_length_up_to_512(dtype):
    for n_fft in range(1, 513):
        ours, theirs = errors(n_fft, dtype)
        assert ours <= max(2 * theirs, four_ulp(dtype)), n_fft


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_fft", LARGE)
@pytest.mark.slow
def test_long_frames(n_fft, dtype):
    ours, theirs = errors(n_fft, dtype)
    assert ours <= max(2 * theirs, four_ulp(dtype))


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 1e-39), ("float64", 2e-309)])
@pytest.mark.parametrize("n_fft", [400, 401, 2048])
def test_normalizing_does_not_push_tiny_samples_among_the_subnormals(n_fft, dtype, tiny):
    x, boost = random(3 * n_fft, dtype) * tiny, 2.0**100
    spectra = dynops.stft(x, n_fft, n_fft, center=False, normalized=True)
    exact = np.fft.rfft(x.reshape(3, -1).astype(np.longdouble) * boost, norm="ortho").T
    assert relative_error(spectra.astype(complex) * boost, exact) <= four_ulp(dtype)
