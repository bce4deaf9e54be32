"""The error is at most twice PyTorch's, or 4 ulp."""

import pytest

from benchmarks.stft_accuracy import DTYPES, LARGE, errors
from tests.support import four_ulp


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_length_up_to_512(dtype):
    for n_fft in range(1, 513):
        ours, theirs = errors(n_fft, dtype)
        assert ours <= max(2 * theirs, four_ulp(dtype)), n_fft


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_fft", LARGE)
def test_long_frames(n_fft, dtype):
    ours, theirs = errors(n_fft, dtype)
    assert ours <= max(2 * theirs, four_ulp(dtype))
