"""The mel filters, against librosa and Transformers."""

import numpy as np
import pytest
from transformers.audio_utils import mel_filter_bank

import dynops
from tests.ops.audio.features.librosa_results import DESIGN, FRAMES, SCALES, from_librosa
from tests.support import assert_same_bits, four_ulp, random, relative_error

RATE = 16_000
X = random((2, 8000)) / 10


@pytest.mark.parametrize(("scale", "norm"), SCALES)
@pytest.mark.parametrize(("rate", "n_fft"), FRAMES)
def test_the_filters_are_librosas(scale, norm, rate, n_fft):
    filters = from_librosa(f"filters {scale} {n_fft}")
    exact = filters @ abs(dynops.stft(X.astype(float), n_fft, window="hann")) ** 2
    design = DESIGN | {"mel_scale": scale, "mel_norm": norm}
    for options in (design, {"filters": filters}):
        assert relative_error(
            dynops.log_mel(X, rate, n_fft=n_fft, log="none", **options), exact
        ) <= four_ulp("f4")
    result = dynops.log_mel(X, rate, n_fft=n_fft, offset=0.5, floor=3, **design)
    np.testing.assert_allclose(result, np.log(np.maximum(exact + 0.5, 3)), rtol=2e-6)


def test_a_norm_of_none_is_not_taken_in_silence():
    with pytest.raises(dynops.Error, match="mel_norm=None is ambiguous"):
        dynops.mel_filters(16_000, 400, 20, mel_norm=None)
    with pytest.raises(TypeError, match=r"no argument 'norm'\. Use"):
        dynops.mfcc(np.zeros(800), 16_000, norm="ortho")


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
