"""The results of librosa, which needs Numba, and of torchaudio, which needs CUDA.

To renew them, run this module.
"""

import functools
from pathlib import Path

import numpy as np

from tests.support import random

FILE = Path(__file__).with_suffix(".npz")
SIGNAL, RATE = random(16_000) * np.linspace(0, 0.1, 16_000, dtype="float32") ** 3, 16_000
DESIGN = {"n_mels": 23, "f_min": 50, "f_max": 3900}
SCALES = [("slaney", True), ("htk", False)]
FRAMES = [(16_000, 400), (44_100, 2048), (8000, 255)]


@functools.cache
def from_librosa(name):
    with np.load(FILE) as stored:
        return stored[name]


def record():
    import librosa
    import torch
    from torchaudio import transforms

    spectra, mels = librosa.stft(SIGNAL), librosa.feature.melspectrogram(y=SIGNAL, sr=RATE)
    results = {
        "version": librosa.__version__,
        "librosa.stft": spectra,
        "librosa.istft": librosa.istft(spectra),
        "librosa.feature.melspectrogram": mels,
        "librosa.power_to_db": librosa.power_to_db(mels),
        "librosa.feature.mfcc": librosa.feature.mfcc(y=SIGNAL, sr=RATE),
        "librosa lifter": librosa.feature.mfcc(y=SIGNAL, sr=RATE, n_mfcc=13, lifter=22),
        "torchaudio.transforms.AmplitudeToDB": transforms.AmplitudeToDB()(
            transforms.MelSpectrogram(RATE, n_mels=64)(torch.from_numpy(SIGNAL))
        ),
        "torchaudio.transforms.MFCC": transforms.MFCC(RATE, melkwargs={"n_mels": 64})(
            torch.from_numpy(SIGNAL)
        ),
    }
    design = {"n_mels": DESIGN["n_mels"], "fmin": DESIGN["f_min"], "fmax": DESIGN["f_max"]}
    for scale, norm in SCALES:
        options = design | {"htk": scale == "htk", "norm": "slaney" if norm else None}
        for rate, n_fft in FRAMES:
            filters = librosa.filters.mel(sr=rate, n_fft=n_fft, dtype=float, **options)
            results[f"filters {scale} {n_fft}"] = filters
    np.savez_compressed(FILE, **results)


if __name__ == "__main__":
    record()
