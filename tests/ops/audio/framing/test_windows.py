import numpy as np
import pytest
import scipy.signal
import torch

import dynops
from dynops.ops.audio.framing.windows import WINDOWS, named_window
from tests.support import assert_same_bits, random


@pytest.mark.parametrize("name", sorted(WINDOWS.keys() - {"povey", "sine"}))  # Kaldi's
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


@pytest.mark.parametrize(
    "window",
    [
        ("kaiser", 8),
        ("gaussian", 3.5),
        ("tukey", 0.3),
        ("tukey", 0),
        ("tukey", 2),
        ("general_hamming", 0.6),
        ("general_cosine", [0.4, 0.5, 0.1]),
        ("hann",),
        ("triang",),
        ("cosine",),
        ("parzen",),
    ],
)
@pytest.mark.parametrize("length", [1, 2, 15, 16])
@pytest.mark.parametrize("suffix", ["", "_symmetric"])
def test_parameters_and_symmetry(window, length, suffix):
    expected = scipy.signal.get_window(window, length, fftbins=not suffix)
    found = dynops.stft(
        np.eye(length), length, window=(window[0] + suffix, *window[1:]), center=False
    )
    np.testing.assert_allclose(found[:, 0, 0], expected, atol=1e-14)


@pytest.mark.parametrize(
    "window", ["hann_window", "hann_periodic", torch.hann_window, lambda n: np.hanning(n + 1)[:-1]]
)
def test_other_spellings(window):
    x = np.random.default_rng(0).standard_normal(999)
    for function, options in [
        (dynops.stft, {"n_fft": 64, "win_length": 50}),
        (dynops.log_mel, {"sample_rate": 8000}),
    ]:
        expected = function(x, window="hann", pad_mode="replicate", **options)
        np.testing.assert_allclose(
            function(x, window=window, pad_mode="edge", **options), expected, rtol=1e-4, atol=1e-4
        )
    assert dynops.plan("stft", x, window, n_fft=64).outputs[0].shape == (33, 63)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"window": "kaiser"}, "needs one number"),
        ({"window": ("kaiser", np.nan)}, "from 0 to 700"),
        ({"window": ("kaiser", "8")}, "a name and then numbers"),
        ({"window": ("chebwin", 8)}, "must be 'hann'"),
        ({"input": 3}, "it is called x"),
        ({"hop": 3}, "it is called hop_length"),
        ({"colour": 3}, "there is no argument 'colour'"),
    ],
)
def test_what_is_not_understood(options, words):
    with pytest.raises(dynops.Error, match=words):
        dynops.stft(*[np.ones(9)] * ("input" not in options), n_fft=4, **options)
