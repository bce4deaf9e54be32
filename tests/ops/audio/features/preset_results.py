"""Excerpts of librosa's and torchaudio's results, for each argument that they share with a preset.

To renew them, run this module where both are installed.
"""

import functools
from pathlib import Path

import numpy as np
import torch

from tests.support import random

FILE = Path(__file__).with_suffix(".npz")
SIGNAL = random(6000) * np.linspace(0.01, 1, 6000, dtype="float32") ** 3

# Each case has our names for the arguments.
OF_BOTH = {
    "defaults": {},
    "odd rate": {"sample_rate": 11_025},
    "n_fft": {"n_fft": 1024},
    "odd n_fft": {"n_fft": 1023},
    "hop_length": {"hop_length": 77},
    "win_length": {"win_length": 255},
    "center": {"center": False},
    "power": {"power": 1.0},
    "n_mels": {"n_mels": 41},
    "f_min": {"f_min": 300.0},
    "f_max": {"f_max": 7000.0},
    "f_max beyond Nyquist": {"f_max": 11_025.0},
}
OF_LIBROSA = OF_BOTH | {
    "window name": {"window": "hamming"},
    "window tuple": {"window": ("kaiser", 8.0)},
    "window function": {"window": np.hanning, "win_length": 999},
    "window array": {"window": np.bartlett(2048)},
    "reflect": {"pad_mode": "reflect"},
    "edge": {"pad_mode": "edge"},
    "mel_scale": {"mel_scale": "htk"},
    "mel_norm": {"mel_norm": False},
}
OF_TORCHAUDIO = OF_BOTH | {
    "window": {"window": torch.hamming_window},
    **{mode: {"pad_mode": mode} for mode in ("constant", "replicate", "circular")},
    "mel_scale": {"mel_scale": "slaney"},
    "mel_norm": {"mel_norm": True},
    "normalized": {"normalized": True},
    "normalized magnitudes": {"normalized": True, "power": 1.0, "win_length": 255},
    "normalized window": {"normalized": True, "window": torch.blackman_window},
}
RANGE, N_MFCC = {"dynamic_range": {"dynamic_range": 30.0}}, {"n_mfcc": {"n_mfcc": 13}}
CASES = {
    ("librosa", "log_mel"): OF_LIBROSA | RANGE | {"floor": {"floor": 0.01}},
    ("librosa", "mfcc"): OF_LIBROSA | N_MFCC | {"lifter": {"lifter": 22.0}},
    ("torchaudio", "log_mel"): OF_TORCHAUDIO | RANGE,
    ("torchaudio", "mfcc"): OF_TORCHAUDIO | N_MFCC,
}


def excerpt(features):
    """The shape, and then twelve rows of the first, middle and last frames."""
    rows, frames = (
        np.linspace(0, n - 1, k, dtype=int) for n, k in zip(features.shape, (12, 3), strict=True)
    )
    return np.float32([*features.shape, *features[np.ix_(rows, frames)].flat])


@functools.cache
def stored(preset, function):
    with np.load(FILE) as results:
        return dict(zip(CASES[preset, function], results[f"{preset} {function}"], strict=True))


def _by_librosa(function, sample_rate=16_000, mel_scale="slaney", mel_norm=True, **options):
    import librosa

    theirs = {"f_min": "fmin", "f_max": "fmax", "floor": "amin", "dynamic_range": "top_db"}
    options = {theirs.get(name, name): value for name, value in options.items()}
    options |= {"y": SIGNAL, "sr": sample_rate, "htk": mel_scale == "htk"}
    norm = "slaney" if mel_norm else None
    if function == "mfcc":
        return librosa.feature.mfcc(mel_norm=norm, **options)
    to_db = {name: options.pop(name) for name in ("amin", "top_db") if name in options}
    return librosa.power_to_db(librosa.feature.melspectrogram(norm=norm, **options), **to_db)


def _by_torchaudio(function, sample_rate=16_000, mel_norm=False, dynamic_range=None, **options):
    from torchaudio import transforms

    options = {"window_fn" if name == "window" else name: x for name, x in options.items()}
    x, options["norm"] = torch.from_numpy(SIGNAL), "slaney" if mel_norm else None
    if function == "mfcc":
        own = {"n_mfcc": options.pop("n_mfcc")} if "n_mfcc" in options else {}
        return transforms.MFCC(sample_rate, melkwargs=options, **own)(x).numpy()
    mels = transforms.MelSpectrogram(sample_rate, **options)(x)
    return transforms.AmplitudeToDB(top_db=dynamic_range)(mels).numpy()


def record():
    peers, results = {"librosa": _by_librosa, "torchaudio": _by_torchaudio}, {}
    for (preset, function), cases in CASES.items():
        found = [excerpt(peers[preset](function, **options)) for options in cases.values()]
        results[f"{preset} {function}"] = np.stack(found)
    np.savez_compressed(FILE, **results)


if __name__ == "__main__":
    record()
