"""The manual's page for people who come from other libraries, row by row, against each library."""

import functools
import re

import numpy as np
import pytest
import torch
import transformers
from transformers import WhisperFeatureExtractor
from transformers.audio_utils import mel_filter_bank

import dynops
from tests.ops.audio.features import vocos_results
from tests.ops.audio.features.hifigan import by_hifigan
from tests.ops.audio.features.kaldi import by_kaldi
from tests.ops.audio.features.librosa_results import RATE, SIGNAL, from_librosa
from tests.support import ROOT, random

x, sr = SIGNAL, RATE
v, V = vocos_results.SIGNAL, vocos_results.SPECTRA[1024, 256]
w = np.hamming(512).astype("float32")
S = from_librosa("librosa.stft")
B = random((3, 4, 4)) / 10
A = B @ B.swapaxes(1, 2) + np.eye(4, dtype="float32")


def onnx_stft():
    """As its specification defines it: no padding, frames first, and a last axis of parts."""
    frames = np.lib.stride_tricks.sliding_window_view(x, len(w))[::160]
    spectra = np.fft.rfft(frames * w)
    return np.stack([spectra.real, spectra.imag], -1)


def htk_mels():
    power = (
        torch.stft(
            torch.from_numpy(x), 400, 200, window=torch.hann_window(400), return_complex=True
        ).abs()
        ** 2
    )
    return mel_filter_bank(201, 64, 0, sr / 2, sr).T @ power.numpy()


def extracted(model, **options):
    extractor = getattr(transformers, f"{model}FeatureExtractor")(**options)
    return extractor(x, sampling_rate=sr, return_tensors="np")[extractor.model_input_names[0]]


PEERS = {
    "torch.stft": lambda: torch.stft(
        torch.from_numpy(x), 512, window=torch.from_numpy(w), return_complex=True
    ),
    "torch.istft": lambda: torch.istft(torch.from_numpy(S), 2048, window=torch.hann_window(2048)),
    **{
        f"librosa.{name}": functools.partial(from_librosa, f"librosa.{name}")
        for name in ("stft", "istft", "feature.melspectrogram", "power_to_db", "feature.mfcc")
    },
    **{
        (full := f"torchaudio.transforms.{name}"): functools.partial(from_librosa, full)
        for name in ("AmplitudeToDB", "MFCC")
    },
    "ONNX": onnx_stft,
    "HTK": htk_mels,
    "Whisper": lambda: WhisperFeatureExtractor()(x, sampling_rate=sr, padding=False).input_features[
        0
    ],
    "WhisperFeatureExtractor": lambda: extracted("Whisper")[0],
    "HiFi": lambda: by_hifigan(x, sr),
    "compute": lambda: by_kaldi(32768 * x, sr),
    "Kaldi": lambda: by_kaldi(32768 * x, sr, is_mfcc=True),
    "ParakeetFeatureExtractor": lambda: extracted("Parakeet")[0, :-1],
    "NemotronAsrStreamingFeatureExtractor": lambda: extracted("NemotronAsrStreaming")[0, :-1],
    "Gemma3nAudioFeatureExtractor": lambda: extracted("Gemma3nAudio")[0],
    "Vocos": lambda: vocos_results.stored("log_mel"),
    "ISTFT": lambda: vocos_results.stored("istft 1024"),
    "SeamlessM4TFeatureExtractor": lambda: extracted("SeamlessM4T")[0],
    "ASTFeatureExtractor": lambda: extracted("AST", max_length=98)[0],
    "Speech2TextFeatureExtractor": lambda: extracted("Speech2Text")[0],
}
PAGE = (ROOT / "docs/migrating.md").read_text()
ROWS = re.findall(r"^\| (`?([\w.]+).*) \| `(?!dynops)(.*)` \|$", PAGE, re.MULTILINE)


def as_written(line):
    """A peer's line that needs no more than the page says."""
    arrays = {"A": A, "B": B, "x": x, "w": w}
    if line.startswith("`torch"):
        arrays = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return eval(line.strip("`"), {"np": np, "torch": torch, **arrays})


def test_every_peer_has_a_row():
    assert {name for _, name, _ in ROWS} > {*PEERS}


@pytest.mark.parametrize(("theirs", "name", "ours"), ROWS, ids=[name for _, name, _ in ROWS])
@pytest.mark.filterwarnings("ignore:.*filters? .*(empty|zero values)")
def test_the_row(theirs, name, ours):
    expected = np.asarray(PEERS[name]() if name in PEERS else as_written(theirs))
    result = np.asarray(eval(f"dynops.{ours}", globals() | {"dynops": dynops}))
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * abs(expected).max())


def test_librosas_lifter():
    found = dynops.mfcc(x, sr, preset="librosa", n_mfcc=13, lifter=22)
    np.testing.assert_allclose(found, from_librosa("librosa lifter"), rtol=1e-5, atol=1e-3)
