"""Each preset against its library, one argument at a time. Kaldi's are in `test_kaldi.py`."""

import functools

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor

import dynops
from tests.ops.audio.features.hifigan import by_hifigan
from tests.ops.audio.features.preset_results import CASES, SIGNAL, excerpt, stored
from tests.support import assert_same_bits, random

NORMALIZED = {"preset": "torchaudio", "normalized": True}


@pytest.mark.filterwarnings("ignore:.*filters? .*empty")  # as those libraries warn
@pytest.mark.parametrize(
    ("preset", "function", "case"), [(*key, case) for key, cases in CASES.items() for case in cases]
)
def test_librosa_and_torchaudio(preset, function, case):
    options = {"sample_rate": 16_000, "preset": preset} | CASES[preset, function][case]
    found = excerpt(getattr(dynops, function)(SIGNAL, **options))
    expected = stored(preset, function)[case]
    assert found[:2].tolist() == expected[:2].tolist()
    # torchaudio builds its filters in float32, which moves the faintest of them by about 0.001 dB.
    np.testing.assert_allclose(found[2:], expected[2:], rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 2048},
        {"hop_length": 275},
        {"win_length": 800},
        {"n_mels": 100},
        {"f_min": 55},
        {"f_max": 11_025},
        {"f_max": 11_400},
        {"center": True},
        {"center": True, "hop_length": 1},
        {"center": True, "hop_length": 1000},
        {"center": True, "hop_length": 1024},
    ],
)
def test_hifigan(options):
    x = random(3001, "float64")
    found = dynops.log_mel(x, 22_050, preset="hifigan", **options)
    np.testing.assert_allclose(found, by_hifigan(x, 22_050, **options), rtol=0, atol=1e-10)


def test_hifigan_with_frames_that_do_not_touch():
    with pytest.raises(dynops.Error, match=r"hop_length=2000.*pass padding"):
        dynops.log_mel(SIGNAL, 22_050, preset="hifigan", hop_length=2000)
    found = dynops.log_mel(SIGNAL, 22_050, preset="hifigan", hop_length=2000, padding=0)
    assert found.shape == (80, 3)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_on_a_padded_batch(n_mels):
    clips, extractor = (
        [SIGNAL, SIGNAL[:2500] / 100],
        WhisperFeatureExtractor(n_mels, chunk_length=1),
    )
    expected = extractor(clips, sampling_rate=16_000, return_tensors="np").input_features
    x = np.stack([np.resize(clip, 16_000) for clip in clips])
    options = {"n_mels": n_mels, "lengths": [*map(len, clips)], "pad_value": "silence"}
    found = dynops.log_mel(x, 16_000, preset="whisper", **options)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5)


def test_torchaudio_divides_by_the_windows_energy_and_nothing_else_does():
    def gain(**options):
        options |= {"n_mels": 64, "log": "db", "floor": 0}
        mels = functools.partial(dynops.log_mel, SIGNAL, 16_000, **options)
        return mels(normalized=True) - mels(normalized=False)

    np.testing.assert_allclose(gain(preset="torchaudio"), -21.7609, atol=1e-3)
    np.testing.assert_allclose(gain(), -10 * np.log10(400), atol=1e-3)


def test_a_plan_normalises_the_window_of_each_run():
    window = abs(random(400))
    options = NORMALIZED | {"sample_rate": 16_000, "n_mels": 40}
    plan = dynops.plan("log_mel", SIGNAL, window, **options)
    assert_same_bits(plan.run(SIGNAL, 4 * window), plan.run(SIGNAL, window))
    for dtype in ("float16", ">f8"):
        own = window.astype(dtype)
        expected = plan.run(SIGNAL, own.astype("float32"))
        assert_same_bits(dynops.log_mel(SIGNAL, window=own.repeat(2)[::2], **options), expected)


@pytest.mark.parametrize("function", [dynops.log_mel, functools.partial(dynops.mfcc, n_mfcc=3)])
def test_the_gradient_of_a_normalised_window(function):
    def compute(x, window):
        return function(x, 1000, n_fft=32, win_length=29, n_mels=4, window=window, **NORMALIZED)

    inputs = [torch.tensor(random(n, "float64"), requires_grad=True) for n in (100, 29)]
    assert torch.autograd.gradcheck(compute, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute, inputs, fast_mode=True)


@pytest.mark.parametrize("preset", ["librosa", "torchaudio"])
def test_a_clips_peak_is_its_own(preset):
    compute = functools.partial(dynops.mfcc, sample_rate=16_000, preset=preset, n_mels=40)
    assert_same_bits(compute(np.stack([SIGNAL * 1e4, SIGNAL]))[1], compute(SIGNAL))
