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
def test_whisper_hears_the_same_in_our_features():
    done = python(EXAMPLES / "transcribe.py", EXAMPLES / "speech.wav", check=False)
    if "cannot be downloaded" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    ours, theirs, difference = done.stdout.splitlines()
    assert ours.split()[1:] == theirs.split()[1:]
    assert len(ours.split()) > 5
    assert float(difference.split()[-1]) < 1e-4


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
