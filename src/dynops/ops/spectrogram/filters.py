"""Triangular mel filters, and the form in which the kernels read any filters."""

import functools
import math

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import warn
from dynops.ops.spectrogram.settings import MelDesign

# Slaney's scale is linear up to a knee, and logarithmic above it.
KNEE_HERTZ, KNEE_MELS, LOG_STEP = 1000, 15, math.log(6.4) / 27
HTK_MELS, HTK_HERTZ = 2595 / math.log(10), 700


def to_mels(hertz: float, scale: str) -> float:
    if scale == "htk":
        return HTK_MELS * math.log1p(hertz / HTK_HERTZ)
    if hertz < KNEE_HERTZ:
        return hertz * KNEE_MELS / KNEE_HERTZ
    return KNEE_MELS + math.log(hertz / KNEE_HERTZ) / LOG_STEP


def corners(design: MelDesign) -> Array:
    """In Hz. A filter rises from one, peaks at the next, and ends at the one after."""
    ends = (to_mels(hertz, design.mel_scale) for hertz in (design.f_min, design.f_max))
    mels = np.linspace(*ends, design.n_mels + 2)  # type: ignore[call-overload]
    if design.mel_scale == "htk":
        return np.asarray(HTK_HERTZ * np.expm1(mels / HTK_MELS))
    above = KNEE_HERTZ * np.exp(LOG_STEP * (mels - KNEE_MELS))
    return np.asarray(np.where(mels < KNEE_MELS, mels * KNEE_HERTZ / KNEE_MELS, above))


def mel_matrix(design: MelDesign) -> Array:
    spacing = 1 / (design.n_fft * (1 / design.sample_rate))  # rounded as `numpy.fft.rfftfreq` does
    hertz, edges = np.arange(design.n_fft // 2 + 1) * spacing, corners(design)
    matrix = np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(design.n_mels)])
    return matrix * 2 / (edges[2:] - edges[:-2])[:, None] if design.mel_norm else matrix


def bands(design: MelDesign) -> list[tuple[int, Array]]:
    """Each filter's first bin, and its weights from there."""
    step, edges, found = design.sample_rate / design.n_fft, corners(design), []
    for low, peak, high in zip(edges, edges[1:], edges[2:], strict=False):
        first, stop = int(low / step) + 1, min(math.ceil(high / step), design.n_fft // 2 + 1)
        hertz = step * np.arange(first, stop)
        weights = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
        found.append((min(first, stop), weights * (2 / (high - low) if design.mel_norm else 1)))
    return found


@functools.lru_cache(64)
def _count_empty(design: MelDesign) -> int:
    return sum(not weights.any() for _, weights in bands(design))


def warn_of_empty_filters(design: MelDesign) -> None:
    if empty := _count_empty(design):
        verb = "are" if empty > 1 else "is"
        warn(
            f"log_mel: {empty} of the {design.n_mels} filters {verb} empty: "
            f"no bin of n_fft={design.n_fft} falls within them. Use a longer n_fft or fewer n_mels."
        )
