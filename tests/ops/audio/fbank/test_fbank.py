"""Silence, NaN and dither. `features/test_kaldi.py` compares `fbank` with Kaldi itself."""

import numpy as np

import dynops
from tests.support import assert_same_bits

RATE = 16_000


def test_silence_and_nan():
    x = np.zeros(1000, "float32")
    x[719] = np.nan  # the last sample of frame 2, and within the FFT's length of frame 1's start
    found = dynops.fbank(x, RATE, use_energy=True)
    np.testing.assert_allclose(found[:2], np.log(np.finfo("float32").eps), rtol=2e-7)
    assert np.isnan(found[2:]).all()


def test_the_dither_is_white_seeded_and_of_the_right_size():
    x, options = np.zeros((2, 160_000), "float32"), {"use_energy": True, "remove_dc_offset": False}
    found = dynops.fbank(x, RATE, dither=3, **options)
    assert_same_bits(found[0], found[1])
    assert_same_bits(found[0, :8], dynops.fbank(x[0, :1520], RATE, dither=3, seed=0, **options))
    assert (found != dynops.fbank(x, RATE, dither=3, seed=1, **options)).mean() > 0.99
    gaussian = 3 * np.random.default_rng(0).standard_normal(160_000)
    expected = dynops.fbank(gaussian, RATE, **options)
    np.testing.assert_allclose(found[0].mean(0), expected.mean(0), atol=0.1)
    np.testing.assert_allclose(found[0].std(0), expected.std(0), rtol=0.2)
