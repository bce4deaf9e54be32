"""Vocos's own results with its "same" padding. To renew them, run this where it is installed."""

from pathlib import Path

import numpy as np
import torch

from tests.support import random

FILE = Path(__file__).with_suffix(".npz")
SIGNAL = random(1400)
SPECTRA = {(1024, 256): random((1, 513, 5), "complex64"), (30, 7): random((2, 16, 9), "complex64")}


def stored(name):
    with np.load(FILE) as results:
        return results[name]


def record():
    from vocos.feature_extractors import MelSpectrogramFeatures
    from vocos.spectral_ops import ISTFT

    results = {
        f"istft {n_fft}": ISTFT(n_fft, hop, n_fft, "same")(torch.from_numpy(spectra))
        for (n_fft, hop), spectra in SPECTRA.items()
    }
    results["log_mel"] = MelSpectrogramFeatures(padding="same")(torch.from_numpy(SIGNAL)[None])[0]
    np.savez_compressed(FILE, **results)


if __name__ == "__main__":
    record()
