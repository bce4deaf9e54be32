"""HiFi-GAN's features as its recipe defines them, with our names and its published settings."""

import numpy as np
import torch
from transformers.audio_utils import mel_filter_bank


def by_hifigan(
    x,
    rate,
    n_fft=1024,
    hop_length=256,
    win_length=None,
    center=False,
    n_mels=80,
    f_min=0,
    f_max=8000,
):
    padded = torch.from_numpy(np.pad(x, (n_fft - hop_length) // 2, "reflect"))
    window = torch.hann_window(win_length or n_fft, dtype=padded.dtype)
    spectra = torch.stft(
        padded, n_fft, hop_length, len(window), window, center, return_complex=True
    )
    filters = mel_filter_bank(n_fft // 2 + 1, n_mels, f_min, f_max, rate, "slaney", "slaney").T
    return np.log((filters @ np.sqrt(spectra.abs().numpy() ** 2 + 1e-9)).clip(1e-5))
