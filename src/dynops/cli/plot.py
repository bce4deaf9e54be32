"""A spectrogram as a picture."""

import warnings
from typing import BinaryIO, NamedTuple

import numpy as np

from dynops.core.dtypes import Array

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
RANGE_DB = 80
MAX_BINS, MAX_FRAMES = 1100, 1500  # about a panel's size in pixels
MAX_PANELS = 8


class Scale(NamedTuple):
    first_second: float  # the centre of frame 0
    seconds_per_frame: float
    hertz_per_bin: float


def decibels(spectra: Array) -> Array:
    """Relative to the peak, and no larger than a panel. A cell keeps its loudest value."""
    levels = np.abs(spectra)
    for axis, most in ((-1, MAX_FRAMES), (-2, MAX_BINS)):
        if (length := levels.shape[axis]) > most:
            levels = np.maximum.reduceat(levels, np.arange(most) * length // most, axis)
    peak = levels.max(initial=0, where=np.isfinite(levels)) or 1
    return np.asarray(20 * np.log10(np.maximum(levels / peak, 10 ** (-RANGE_DB / 20))))


def draw(spectra: Array, scale: Scale, title: str, file: BinaryIO, suffix: str) -> None:
    """One panel for each channel of `spectra`, which has shape ([channels,] bins, frames)."""
    from matplotlib.figure import Figure

    bins, frames = spectra.shape[-2:]
    channels = spectra.reshape(-1, bins, frames)
    if len(channels) > MAX_PANELS:
        warnings.warn(f"the picture shows {MAX_PANELS} of {len(channels)} channels.", stacklevel=1)
    levels = decibels(channels[:MAX_PANELS])

    start = scale.first_second - scale.seconds_per_frame / 2
    times = start, start + frames * scale.seconds_per_frame
    frequencies = -0.5 * scale.hertz_per_bin, (bins - 0.5) * scale.hertz_per_bin
    figure = Figure(figsize=(10, 1.5 + 2.5 * len(levels)), dpi=150, layout="constrained")
    panels = figure.subplots(len(levels), sharex=True, squeeze=False)[:, 0]
    for number, (panel, level) in enumerate(zip(panels, levels, strict=True), 1):
        image = panel.imshow(
            level,
            extent=(*times, *frequencies),
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=-RANGE_DB,
            vmax=0,
        )
        panel.set_ylabel(f"Channel {number}\n" * (len(levels) > 1) + "Frequency (Hz)")
    panels[-1].set_xlabel("Time (s)")
    printable = "".join(c if c.isprintable() else "?" for c in title)
    panels[0].set_title(printable, parse_math=False, usetex=False)
    figure.colorbar(image, ax=panels, label="Magnitude (dB, peak = 0)", pad=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # of a file name, in the title
        figure.savefig(file, format=suffix.lower().removeprefix("."))
