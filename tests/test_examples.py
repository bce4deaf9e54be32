import re

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

import dynops
from tests.kit_support import EXAMPLES
from tests.support import assert_same_bits, python, random


def figures(example, *arguments):
    printed = python("-W", "error::UserWarning", EXAMPLES / f"{example}.py", *arguments).stdout
    return [*map(float, re.findall(r"-?\d+\.[\de+-]+", printed))]


def test_the_gaussian_mixtures_improve_and_agree_with_scipy():
    before, after, ours, theirs = figures("gaussian_mixture")
    assert after > before + 100  # by 1 for each point
    assert ours == theirs


def test_the_kalman_filters_know_their_own_error():
    error, predicted, by_scan = figures("kalman_filters")
    assert error == pytest.approx(predicted, rel=0.03)
    assert error < 0.5
    assert by_scan < 1e-10


def test_the_beamformer_gains_what_theory_predicts():
    before, after, gain, predicted = figures("beamformer")
    assert gain == pytest.approx(after - before, abs=0.11)
    assert gain == pytest.approx(predicted, abs=1)  # a few low bins hold most of the noise
    assert gain > 10


def test_an_exact_state_has_one_local_energy():
    by_inverse, by_derivatives = figures("slater_energy")
    assert max(by_inverse, by_derivatives) < 1e-9


def test_the_diffusion_tensors_find_the_phantoms_fibres(tmp_path):
    printed = figures("diffusion_tensors", tmp_path / "map.png")
    fractions, degrees, from_numpy = np.reshape(printed, (2, 3)).T  # ordinary, and weighted
    along, across = 1.7, 0.35  # the phantom's diffusivities
    assert fractions == pytest.approx((along - across) / np.hypot(along, 2**0.5 * across), abs=0.01)
    assert degrees[1] < degrees[0] < 2
    assert max(from_numpy) < 1e-12
    # The corpus callosum crosses the middle from left to right, which is red.
    assert imread(tmp_path / "map.png")[132, 200, :3] == pytest.approx([0.8, 0.12, 0.12], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("times", [1, 6])
def test_whisper_hears_all_of_a_stereo_mp3_as_with_its_own_features(tmp_path, times):
    speech, rate = dynops.read_audio(EXAMPLES / "speech.wav", sample_rate=44_100)
    take = np.tile(np.pad(speech, [(0, 0), (0, 2 * rate)]), (2, times))  # 6.4 s each time
    soundfile.write(tmp_path / "take.mp3", take.T, rate)
    done = python(EXAMPLES / "transcribe.py", tmp_path / "take.mp3", check=False)
    if "cannot be downloaded" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    assert done.stdout.lower().count("of a voice") == times, done.stderr

    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(name := "openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    speech, rate = dynops.read_audio(tmp_path / "take.mp3", sample_rate=16_000, mono=True)
    whole = {"truncation": False, "padding": "longest"} if times > 1 else {}
    features = processor(speech, sampling_rate=rate, return_tensors="pt", **whole).input_features
    tokens = model.generate(features, return_timestamps=times > 1)
    assert done.stdout.split() == processor.decode(tokens[0], skip_special_tokens=True).split()


@pytest.mark.slow
def test_a_model_with_swapped_layers():
    done = python(EXAMPLES / "half_precision_model.py", check=False)
    if "cannot be downloaded" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    native, swapped = map(float, re.findall(r"by (\S+)", done.stdout))
    assert swapped < 2 * native
    assert "36 of 36 layers" in done.stdout


@pytest.mark.slow
def test_zarr_to_zarr():
    assert "one call: True" in python(EXAMPLES / "zarr_to_zarr.py").stdout


def test_the_live_filter_removes_noise():
    before, after = map(float, re.findall(r"(\S+) dB", python(EXAMPLES / "live_filter.py").stdout))
    assert after > before + 3


def test_a_corpus_on_dask(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    pcm = (3000 * random(5000)).astype("int16")
    for rate in (8000, 16_000):
        soundfile.write(tmp_path / f"in/a/{rate}.flac", pcm, rate)
    assert (
        "2 files"
        in python(EXAMPLES / "corpus_on_dask.py", tmp_path / "in", tmp_path / "out").stdout
    )
    assert_same_bits(np.load(tmp_path / "out/a/8000.npy"), dynops.fbank(pcm, 8000))
