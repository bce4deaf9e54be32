"""Small cases that can be checked by hand. Spectra are listed by frame."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dynops
from dynops.core.dtypes import as_dtype
from tests.support import random

X = np.arange(1, 9, dtype="float32")
H = np.array([0, 0.5, 1, 0.5], "float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_windowed_frames(dtype):
    spectra = dynops.stft(X.astype(as_dtype(dtype)), 4, 2, window=H, center=False)
    assert spectra.dtype == "complex64"
    assert_array_equal(spectra.T, [[6, -3 + 1j, 0], [10, -5 + 1j, 0], [14, -7 + 1j, 0]])


def test_a_short_window_is_centred():
    spectra = dynops.stft(X, 4, 2, 2, center=False).T
    assert (len(spectra), list(spectra[0])) == (3, [5, -3 - 2j, 1])


def test_align_to_window():
    spectra = dynops.stft(X, 4, 2, 2, center=False, align_to_window=True).T
    assert (len(spectra), list(spectra[0])) == (4, [3, -2 - 1j, 1])


@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
def test_align_to_a_window_that_cannot_be_centred_exactly(pad_mode):
    spectra = dynops.stft(X, 5, 1, 2, center=False, align_to_window=True, pad_mode=pad_mode)
    assert_array_equal(spectra[0], X[:-1] + X[1:])
    spectra = dynops.stft(X, 40, 1, 2, center=False, align_to_window=True, pad_mode=pad_mode)
    assert_array_equal(spectra[0], X[:-1] + X[1:])


def test_normalized():
    assert dynops.stft(np.ones(4), 4, window=H, center=False, normalized=True)[0, 0] == 1


def test_batch_axes():
    assert dynops.stft(np.ones((2, 3, 8)), 4, 2).shape == (2, 3, 3, 5)
    assert dynops.stft(np.ones((2,) * 10 + (8,)), 4, 2).shape == (2,) * 10 + (3, 5)


def test_a_signal_too_short_to_reflect():
    with pytest.raises(ValueError, match="at least 3"):
        dynops.stft([1, 2], 4, 2)
    spectra = dynops.stft([1, 2], 4, 2, pad_mode="constant")
    assert_array_equal(spectra.T, [[3, -1 + 2j, -1], [3, 1 - 2j, -1]])


def test_padding():
    assert_array_equal(dynops.stft(X, 4, 2)[0], [8, 10, 18, 26, 28])
    assert_array_equal(dynops.stft(X, 4, 2, pad_mode="constant")[0], [3, 10, 18, 26, 15])
    assert_array_equal(dynops.stft(X[:0], 4, pad_mode="constant"), [[0], [0], [0]])


def test_complex_signal():
    assert_array_equal(dynops.stft([1, 1j, -1, -1j], 4, center=False).T, [[0, 4, 0, 0]])
    with pytest.raises(ValueError, match="onesided"):
        dynops.stft([1, 1j, -1, -1j], 4, center=False, onesided=True)


def test_halves_do_not_overflow():
    assert dynops.stft(np.full(1024, 1024, "float16"), 1024, center=False)[0, 0] == 1 << 20


def test_real_and_imaginary_parts():
    x = np.array([1, 6, 8, 5, 7], "float32")
    parts = dynops.stft(x, 4, 2, center=False, return_complex=False)
    assert_array_equal(parts, [[[20, 0]], [[-7, -1]], [[-2, 0]]])


def test_default_and_enormous_hops():
    assert dynops.stft(X, 3).shape == (2, 8)
    assert_array_equal(dynops.stft(X, 4, 10**30), dynops.stft(X, 4)[:, :1])


@pytest.mark.parametrize("return_complex", [True, False])
@pytest.mark.parametrize(
    ("dtype", "real", "complex_"),
    [
        ("float32", "float32", "complex64"),
        ("float64", "float64", "complex128"),
        ("complex64", "float32", "complex64"),
        ("complex128", "float64", "complex128"),
    ],
)
def test_the_signal_sets_the_precision(dtype, real, complex_, return_complex):
    for window in (H.astype(dtype), H.astype("float64"), H.astype("float16"), "hann"):
        spectra = dynops.stft(X.astype(dtype), 4, 2, window=window, return_complex=return_complex)
        assert spectra.dtype == (complex_ if return_complex else real)
        assert spectra[1, 1].tolist() == (-3 + 1j if return_complex else [-3, 1])


@pytest.mark.parametrize("n_fft", [6, 74, 370, 400, 401, 407, 441, 1024])
def test_the_real_bins_have_a_phase_of_zero_or_pi(n_fft):
    spectra = dynops.stft(random(20_000), n_fft)
    for imag in spectra.imag[[0] if n_fft % 2 else [0, -1]]:
        assert not imag.any()
        assert not np.signbit(imag).any()
