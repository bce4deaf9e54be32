import re

import numpy as np
import pytest
import soundfile

import dynops
from tests.support import assert_same_bits, python, random


def test_the_gaussian_mixture_agrees_with_scipy():
    printed = python("-W", "error", "examples/gaussian_mixture.py").stdout
    ours, theirs = re.findall(r"-\d+\.\d+", printed)
    assert ours == theirs


def test_whisper_hears_the_same_in_our_features():
    done = python("examples/transcribe.py", "examples/speech.wav", check=False)
    if "cannot be downloaded" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    ours, theirs, difference = done.stdout.splitlines()
    assert ours.split()[1:] == theirs.split()[1:]
    assert len(ours.split()) > 5
    assert float(difference.split()[-1]) < 1e-4


def test_a_model_with_swapped_layers():
    done = python("-B", "examples/half_precision_model.py", check=False)
    if "cannot be downloaded" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    native, swapped = map(float, re.findall(r"by (\S+)", done.stdout))
    assert swapped < 2 * native
    assert "36 of 36 layers" in done.stdout


def test_zarr_to_zarr():
    assert "one call: True" in python("-B", "examples/zarr_to_zarr.py").stdout


def test_the_live_filter_removes_noise():
    before, after = map(
        float, re.findall(r"(\S+) dB", python("-B", "examples/live_filter.py").stdout)
    )
    assert after > before + 3


def test_a_corpus_on_dask(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    pcm = (3000 * random(5000)).astype("int16")
    for rate in (8000, 16_000):
        soundfile.write(tmp_path / f"in/a/{rate}.flac", pcm, rate)
    assert (
        "2 files"
        in python("-B", "examples/corpus_on_dask.py", tmp_path / "in", tmp_path / "out").stdout
    )
    assert_same_bits(np.load(tmp_path / "out/a/8000.npy"), dynops.fbank(pcm, 8000))
