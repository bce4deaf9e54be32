"""`fbank` and `mfcc` against kaldi-native-fbank; the dither; normalisation."""

import numpy as np
import pytest
import scipy.fft
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.audio_utils import mel_filter_bank

import dynops
from dynops.core.measures import rms_error
from tests.ops.audio.spectrogram.kaldi import by_kaldi
from tests.support import ROOT, assert_same_bits, four_ulp, random

RATE = 16_000
X = 3000 * random(4321) + 500
SHARED = {
    "snip_edges": st.booleans(),
    "remove_dc_offset": st.booleans(),
    "preemphasis_coefficient": st.sampled_from([0.0, 0.5]),
    "window_type": st.sampled_from(
        ["hamming", "hanning", "hann", "sine", "rectangular", "blackman"]
    ),
    "blackman_coeff": st.just(0.45),
    "frame_length": st.sampled_from([20.0, 32.0, 50.0]),
    "frame_shift": st.sampled_from([3.3, 12.5]),
    "round_to_power_of_two": st.booleans(),
    "low_freq": st.just(100.0),
    "high_freq": st.sampled_from([-400.0, 3500.0]),
    "use_energy": st.booleans(),
    "raw_energy": st.booleans(),
    "energy_floor": st.just(2e9),
    "htk_compat": st.booleans(),
    "n_mels": st.sampled_from([17, 32]),
}
OF_FBANK = {"use_power": st.booleans(), "use_log_fbank": st.booleans()}
OF_MFCC = {"n_mfcc": st.sampled_from([1, 17]), "cepstral_lifter": st.sampled_from([0.0, 10.0])}


def assert_matches(found, expected, **tolerance):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, **tolerance)


@settings(max_examples=150)
@given(st.fixed_dictionaries({}, optional=SHARED | OF_FBANK))
def test_fbank_options(options):
    found, expected = dynops.fbank(X, RATE, **options), by_kaldi(X, RATE, **options)
    assert_matches(found, expected, rtol=2e-4)


@settings(max_examples=100)
@given(st.fixed_dictionaries({}, optional=SHARED | OF_MFCC))
def test_mfcc_options(options):
    found = dynops.mfcc(X, RATE, preset="kaldi", **options)
    assert_matches(found, by_kaldi(X, RATE, True, **options), atol=1e-3)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
@pytest.mark.parametrize("snip_edges", [False, True])
def test_every_short_length(rate, snip_edges):
    for length in (0, 1, 39, 40, 79, 111, 199, 200, 221, 550, 551, 1101, 1102, 1543):
        expected = by_kaldi(X[:length], rate, snip_edges=snip_edges).reshape(-1, 23)
        found = dynops.fbank(X[:length], rate, snip_edges=snip_edges)
        assert_matches(found, expected, rtol=1e-4)


@pytest.mark.parametrize("is_mfcc", [False, True])
def test_speech_is_as_accurate_as_kaldis(is_mfcc):
    pcm, rate = soundfile.read(ROOT / "examples/speech.wav", dtype="int16")
    function, options = (dynops.mfcc, {"preset": "kaldi"}) if is_mfcc else (dynops.fbank, {})
    found, exact = (function(x, rate, **options) for x in (pcm, pcm.astype("float64")))
    assert_same_bits(found, function(pcm.astype(">f4"), rate, **options))
    theirs = rms_error(by_kaldi(pcm.astype("float32"), rate, is_mfcc), exact)
    assert rms_error(found, exact) <= max(2 * theirs, four_ulp(found.dtype))
    assert theirs < 1e-5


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


@pytest.mark.parametrize("options", [{}, {"log": "db", "dynamic_range": 10}])
def test_mfcc_is_the_cosine_transform_of_log_mel(options):
    x = random((2, 70_000), "float64")
    expected = scipy.fft.dct(dynops.log_mel(x, RATE, **options), axis=-2, norm="ortho")[:, :20]
    np.testing.assert_allclose(dynops.mfcc(x, RATE, **options), expected, atol=1e-11)


@pytest.mark.parametrize("scale", ["slaney", "htk", "kaldi"])
@pytest.mark.parametrize("norm", ["slaney", False])
def test_mel_filters(scale, norm):
    design = {"f_min": 20, "mel_scale": scale, "mel_norm": norm}
    found, x = dynops.mel_filters(RATE, 512, 40, dtype="float64", **design), random(999, "float64")
    if not (scale == "kaldi" and norm):  # which Transformers does in mels
        expected = mel_filter_bank(257, 40, 20, 8000, RATE, norm or None, scale, scale == "kaldi")
        np.testing.assert_allclose(found, expected.T, atol=1e-12)
    designed = dynops.log_mel(x, RATE, n_fft=512, n_mels=40, **design)
    np.testing.assert_allclose(
        dynops.log_mel(x, RATE, n_fft=512, filters=found), designed, atol=1e-12
    )
    out = np.empty((40, 257), "float32")
    assert dynops.mel_filters(RATE, 512, 40, out=out, **design) is out
    assert_same_bits(out, dynops.mel_filters(RATE, 512, 40, **design))
