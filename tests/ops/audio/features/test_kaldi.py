"""`fbank` and `mfcc` against kaldi-native-fbank."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.core.measures import rms_error
from tests.ops.audio.features.kaldi import by_kaldi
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
