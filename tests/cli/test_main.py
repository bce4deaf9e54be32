"""The commands as a user runs them."""

import os
import re

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

import dynops
from tests.kit_support import command
from tests.support import ROOT, assert_same_bits, python

SPEECH = ROOT / "examples" / "speech.wav"


@pytest.fixture
def dynops_command(tmp_path):
    def run(*arguments, **options):
        return python("-m", "dynops", *arguments, cwd=tmp_path, **options)

    return run


def test_from_a_sound_file_to_a_picture_on_a_cold_cache(dynops_command, tmp_path):
    arguments = ["stft", SPEECH, "--n-fft", 400, "--hop-length", 160, "-o", "o.npy"]
    first = dynops_command(*arguments, "--plot", "o.png", DYNOPS_CACHE_DIR=tmp_path / "cache")
    assert "Building kernels" in first.stderr
    assert "201 bins x 437 frames" in first.stdout
    samples, _ = soundfile.read(SPEECH, dtype="float32")
    assert_same_bits(np.load(tmp_path / "o.npy"), dynops.stft(samples, 400, 160, window="hann"))
    assert imread(tmp_path / "o.png").shape == (600, 1500, 4)
    assert dynops_command(*arguments, DYNOPS_CACHE_DIR=tmp_path / "cache").stderr == ""


def test_options_reach_the_transform_and_channels_come_first(dynops_command, tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, (3000, 2)).astype("float32")
    soundfile.write(tmp_path / "in.wav", samples, 8000, "FLOAT")
    flags = "--n-fft 64 --win-length 50 --window hamming --pad-mode circular --normalized --explain"
    done = dynops_command("stft", "in.wav", *flags.split(), "-o", "o.npy")
    expected = dynops.stft(samples.T, 64, None, 50, "hamming", pad_mode="circular", normalized=True)
    assert_same_bits(np.load(tmp_path / "o.npy"), expected)
    assert "strategy: fft" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.wav"], "cannot read missing.wav: No such file"),
        (["."], "cannot read old.npy as sound"),  # which is in that folder
        (["old.npy"], "cannot read old.npy as sound"),
        (["old.npy", "-o", "old.npy"], "it is the input file"),
        ([SPEECH, "-o", "nowhere/o.npy"], "there is no folder nowhere"),
        ([SPEECH, "-o", "o.png"], "must end in .npy"),
        ([SPEECH, "-o", "old.npy", "--plot", "o.bmp"], "must end in .png"),
        ([SPEECH, "-o", "old.npy", "--window", "han"], "must be 'hann'"),
        ([SPEECH, "-o", "old.npy", "--n-fft", 10**6], "must be at least 500001"),
        ([SPEECH, "--hop-length", 0], "hop-length"),
    ],
)
def test_mistakes_get_a_sentence_and_cost_nothing(dynops_command, tmp_path, arguments, words):
    (tmp_path / "old.npy").write_text("precious")
    done = dynops_command("stft", *arguments, check=False, NO_COLOR=1, TERM="dumb")
    assert done.returncode in (1, 2)
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == ["old.npy"]
    assert (tmp_path / "old.npy").read_text() == "precious"


def test_cache_warm_info_and_clear(dynops_command, tmp_path):
    def cache(*command):
        return dynops_command("cache", *command, DYNOPS_CACHE_DIR=tmp_path).stdout

    (tmp_path / "notes.txt").write_text("not ours")
    assert "kernels  0\n" in cache("info")
    count = int(cache("warm", "stft", "--dtype", "float32").split()[0])
    assert f"kernels  {count}\n" in cache("info")
    for n_fft in (400, 512, 1024, 2048):
        done = dynops_command("stft", SPEECH, "--n-fft", n_fft, DYNOPS_CACHE_DIR=tmp_path)
        assert "compiling" not in done.stderr
    assert f"Deleted {count} kernels" in cache("clear")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes.txt"]


@pytest.mark.slow
def test_cache_warm_for_one_dtype_with_gradients(dynops_command, tmp_path):
    operators = "spectrogram", ROOT / "examples" / "swiglu"
    arguments = "cache", "warm", *operators, "--dtype", "float16", "--gradients"
    compiled = dynops_command(*arguments, DYNOPS_CACHE_DIR=tmp_path).stderr
    assert set(re.findall(r"transform_frames\((\w+)", compiled)) <= {
        "float16",
        "float32",
        "complex64",
    }
    code = """
        import sys, torch, dynops
        x = torch.ones(3, 7777, dtype=torch.float16, requires_grad=True)
        dynops.spectrogram(x, 400, window="hann").sum().backward()
        dynops.load("examples/swiglu")(x.detach(), x.detach())
        print("dynops.compiler.tracer" in sys.modules)
    """
    assert python(code, DYNOPS_CACHE_DIR=tmp_path).stdout == "False\n"
    assert "none of these operators" in command("cache", "warm", "matmul", "--dtype", "int8")[1]


def test_info_and_version(dynops_command):
    assert "threads       3\n" in dynops_command("info", DYNOPS_NUM_THREADS=3).stdout
    assert dynops_command("--version").stdout == f"dynops {dynops.__version__}\n"
