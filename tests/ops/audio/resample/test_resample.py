"""The resampler's quality, measured with tones and sweeps that are known at every time."""

import itertools
import math

import dask.array as da
import numpy as np
import pytest

import dynops
from dynops.ops.audio.blocks import lowpass
from tests.support import assert_same_bits, random, thorough

RATES = [(48_000, 16_000), (44_100, 16_000), (8000, 16_000), (9, 10), (16_000, 15_731)]
RATES += [(16_000, 22_051)]
MORE_RATES = [(44_100, 48_000), (11, 10), (192_000, 8000), (1, 50), (44_101, 3000), (97, 1000)]
each_pair = pytest.mark.parametrize(
    ("rate", "new_rate"), [*RATES, *(thorough(*x) for x in MORE_RATES)]
)
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
SPAN, MARGIN = 2000, 250  # samples at the lower rate: a tone's, and those at each end that ring


def tones(frequencies, rate, lower):
    """Complex tones. Their frequencies are fractions of the lower Nyquist frequency."""
    times = np.arange(math.ceil(SPAN * rate / lower)) * lower / rate
    return np.exp(1j * np.pi * np.outer(frequencies, times))


def steady(x, rate, lower):
    margin = math.ceil(MARGIN * rate / lower)
    return x[..., margin : math.floor(SPAN * rate / lower) - margin]


def response(frequencies, rate, new_rate, dtype):
    """Each tone's complex gain, and the largest error that the gain does not explain."""
    lower = min(rate, new_rate)
    x = tones(frequencies, rate, lower)
    re, im = dynops.resample(np.stack([x.real, x.imag]).astype(dtype), rate, new_rate)
    found, ideal = (
        steady(y, new_rate, lower) for y in (re + 1j * im, tones(frequencies, new_rate, lower))
    )
    gains = (found * ideal.conj()).mean(-1)
    return gains, abs(found - gains[:, None] * ideal).max(-1)


def decibels(x):
    return 20 * np.log10(abs(x))


@each_pair
@each_dtype
def test_the_passband_is_flat_and_has_no_delay_and_no_images(rate, new_rate, dtype):
    gains, errors = response(np.linspace(0, 0.91, 92), rate, new_rate, dtype)
    assert abs(decibels(gains)).max() <= 0.01
    assert abs(np.angle(gains)).max() <= 1e-6
    assert decibels(errors.max()) <= -120


@each_pair
@each_dtype
def test_nothing_passes_from_the_lower_nyquist_frequency_on(rate, new_rate, dtype):
    """Going down, that is the tones above it. Going up, it is the images of those just below."""
    if new_rate < rate:
        frequencies = 1 + (rate / new_rate - 1) * np.linspace(0, 1, 60) ** 3
        gains, errors = response(frequencies, rate, new_rate, dtype)
        assert decibels((abs(gains) + errors).max()) <= -120
    else:
        assert decibels(response(np.linspace(0.91, 1, 60), rate, new_rate, dtype)[1].max()) <= -120


@each_pair
def test_a_sweep_is_the_same_sweep_at_the_new_rate(rate, new_rate):
    lower, span = min(rate, new_rate), 20_000

    def sweep(own_rate):
        times = np.arange(math.ceil(span * own_rate / lower)) * lower / own_rate
        return np.sin(np.pi * 0.85 * times**2 / (2 * span)) * np.sin(np.pi * times / span) ** 4

    found, ideal = dynops.resample(sweep(rate).astype("float32"), rate, new_rate), sweep(new_rate)
    assert decibels(abs(found[: len(ideal)] - ideal).max()) <= -120


@each_pair
def test_the_length(rate, new_rate):
    for length in (0, 1, 2, 440, 441, 442):
        expected = -(-length * new_rate // rate)
        assert dynops.resample(random(length), rate, new_rate).shape == (expected,)


def test_only_the_ratio_matters_and_equal_rates_copy():
    x = random(3000)
    assert_same_bits(dynops.resample(x, 14_400, 16_000), dynops.resample(x, 9, 10))
    assert_same_bits(dynops.resample(x, 8000, 8000), x)


def test_clips_have_the_bits_that_they_have_alone():
    clips = [random(3000), random((2, 700), seed=1), random(0)]
    found = dynops.resample(dynops.Clips(clips), 8000, 16_000)
    assert isinstance(found, dynops.Clips)
    for own, clip in zip(found, clips, strict=True):
        assert_same_bits(own, dynops.resample(clip, 8000, 16_000))


@each_pair
def test_dask_gives_the_same_bits(rate, new_rate):
    x = random((3, 90_000 if new_rate < 9 * rate else 9000))
    lazy = dynops.resample(da.from_array(x, (2, 1777)), rate, new_rate)
    assert lazy.numblocks[-1] > 1 or rate > 9 * new_rate or new_rate > 9 * rate
    assert_same_bits(lazy.compute(scheduler="synchronous"), dynops.resample(x, rate, new_rate))


@pytest.mark.parametrize(("rate", "new_rate"), [(9, 10), (16_000, 15_731), (5, 5)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_derivatives(rate, new_rate):
    import torch

    def ours(x):
        return dynops.resample(x, rate, new_rate)

    x = torch.from_numpy(random((2, 11), "float64")).requires_grad_()
    assert torch.autograd.gradcheck(ours, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(ours, x, fast_mode=True)


def test_a_taps_fit_may_end_in_an_exact_zero(monkeypatch):
    """In float64 the last coefficients are mere rounding, which depends on NumPy's LAPACK."""
    build, fit = lowpass.interpolation_weights.__wrapped__, lowpass.Chebyshev.fit
    expected, taps = build(np.dtype("float64")), itertools.count()

    def rounded_fit(*arguments):
        series = fit(*arguments)
        series.coef[-1] *= next(taps) > 0
        return series

    monkeypatch.setattr(lowpass.Chebyshev, "fit", rounded_fit)
    np.testing.assert_allclose(build(np.dtype("float64")), expected, rtol=0, atol=1e-15)
