"""Spectrograms and log-mel features in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.ops.spectrogram.filters import mel_matrix
from dynops.ops.spectrogram.settings import LOG_FACTORS, Features, MelDesign
from dynops.ops.stft.reference import clip_by_clip, spectra_of
from dynops.ops.stft.settings import Settings


def features_of(f: Features, inputs: Mapping[str, Array]) -> Array:
    def compute(s: Settings, own: Mapping[str, Array]) -> Array:
        levels: Array = np.abs(spectra_of(s, own)) ** f.power
        if f.filters:
            matrix = mel_matrix(f.filters) if isinstance(f.filters, MelDesign) else own["filters"]
            levels = matrix.astype(levels.dtype) @ levels
        if f.log != "none":
            levels = LOG_FACTORS[f.log] * np.log(np.maximum(levels + f.offset, f.floor))
        if f.dynamic_range is not None:
            peaks = levels.max((-2, -1), keepdims=True, initial=-np.inf)
            levels = np.maximum(levels, peaks - f.dynamic_range)
        return (levels + f.rescaling[0]) * f.rescaling[1]

    return clip_by_clip(f.stft, inputs, compute)
