"""A spectrogram as a picture, from a recording of any length."""

import struct
import warnings
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
RANGE_DB = 80
MAX_ROWS, MAX_COLUMNS = 1100, 2000  # about a panel's size in pixels
MAX_PANELS = 8
DPI = 150
PNG_MAGIC = b"\x89PNG"
ENDINGS = (b"IEND\xaeB`\x82", b"</svg>", b"%%EOF", b"\xff\xd9")  # of a whole file in each format
# For each unit of time: the shortest recording that uses it, its length in seconds, and its name.
TIME_UNITS = ((3 * 3600, 3600, "h"), (300, 60, "min"), (0, 1, "s"))


class Scale(NamedTuple):
    """What a picture's axes measure."""

    first: float  # the centre of frame 0, in samples
    hop: int
    rate: int | None  # without one, the axes count samples
    cycles: Array  # each row's frequency, in cycles per sample
    is_mel: bool = False


class Overview:
    """A recording's mean power, in no more columns than a panel has pixels.

    Whenever the columns are full, neighbours are merged, so that each holds twice as many frames.
    """

    def __init__(self) -> None:
        self.frames, self.channels = 0, 0
        self._width = 1  # frames in a column
        self._sums = np.empty(0)

    def add(self, power: Array) -> None:
        """Add the power of the next frames, which has shape ([channels,] rows, frames)."""
        rows, count = power.shape[-2:]
        if not count:
            return
        self.channels = power.size // (rows * count)
        power = power.reshape(-1, rows, count)[:MAX_PANELS]
        if rows > MAX_ROWS:  # a thin line keeps its level
            power = np.maximum.reduceat(power, np.arange(MAX_ROWS) * rows // MAX_ROWS, 1)
        if not self.frames:
            self._sums = np.zeros((*power.shape[:2], MAX_COLUMNS))
        while self.frames + count > MAX_COLUMNS * self._width:
            half = MAX_COLUMNS // 2
            self._sums[..., :half] = self._sums[..., ::2] + self._sums[..., 1::2]
            self._sums[..., half:] = 0
            self._width *= 2
        column_of_frame = (self.frames + np.arange(count)) // self._width
        columns, starts = np.unique(column_of_frame, return_index=True)
        self._sums[..., columns] += np.add.reduceat(power, starts, -1, np.float64)
        self.frames += count

    def decibels(self) -> Array:
        """The level of each row and column, in decibels relative to the peak."""
        counts = np.minimum(self._width, np.arange(self.frames, 0, -self._width))
        means = self._sums[..., : len(counts)] / counts
        peak = means.max(initial=0, where=np.isfinite(means)) or 1
        return np.asarray(10 * np.log10(np.maximum(means / peak, 10 ** (-RANGE_DB / 10))))


def _inches(channels: int) -> tuple[float, float]:
    return 10, 1.5 + 2.5 * min(channels, MAX_PANELS)


def is_whole(picture: bytes) -> bool:
    """Whether a picture's file ends as its format requires."""
    return picture.rstrip().endswith(ENDINGS)


def is_drawing(picture: bytes, channels: int) -> bool:
    """Whether a picture is whole and, if a PNG, of the size that `draw` would give it."""
    size = struct.pack(">2I", *(round(DPI * side) for side in _inches(channels)))
    return is_whole(picture) and (not picture.startswith(PNG_MAGIC) or picture[16:24] == size)


def draw(overview: Overview, scale: Scale, title: str, file: BinaryIO, suffix: str) -> None:
    """Draw the spectrogram into a file, with one panel for each channel."""
    from matplotlib.figure import Figure

    if overview.channels > MAX_PANELS:
        warn(f"the picture shows {MAX_PANELS} of {overview.channels} channels.")
    levels, samples = overview.decibels(), overview.frames * scale.hop
    unit, name = 1, "samples"
    if scale.rate:
        seconds, name = next(each[1:] for each in TIME_UNITS if samples / scale.rate >= each[0])
        unit = seconds * scale.rate
    hertz = ("Hz" if scale.rate else "cycles per sample") + ", mel scale" * scale.is_mel
    start = scale.first - scale.hop / 2

    figure = Figure(figsize=_inches(overview.channels), dpi=DPI, layout="constrained")
    panels = figure.subplots(len(levels), sharex=True, squeeze=False)[:, 0]
    for number, (panel, level) in enumerate(zip(panels, levels, strict=True), 1):
        extent = start / unit, (start + samples) / unit, *_frequency_axis(panel, scale)
        image = panel.imshow(
            level, "magma", extent=extent, origin="lower", aspect="auto", vmin=-RANGE_DB, vmax=0
        )
        panel.set_ylabel(f"Channel {number}\n" * (len(levels) > 1) + f"Frequency ({hertz})")
    panels[-1].set_xlabel(f"Time ({name})")
    printable = "".join(c if c.isprintable() else "?" for c in title)
    panels[0].set_title(printable, parse_math=False, usetex=False)
    figure.colorbar(image, ax=panels, label="Level (dB, peak = 0)", pad=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # of a file name, in the title
        figure.savefig(file, format=suffix.lower().removeprefix("."))


def _frequency_axis(panel: "Axes", scale: Scale) -> tuple[float, float]:
    """Return the image's lower and upper edge. Mels are drawn evenly, and labelled here in Hz."""
    centres = scale.cycles * (scale.rate or 1)
    if not scale.is_mel:
        half = (centres[1] - centres[0]) / 2 if len(centres) > 1 else 0.5
        return centres[0] - half, centres[-1] + half
    ticks = [hertz for hertz in 250 * 2 ** np.arange(10) if centres[0] <= hertz <= centres[-1]]
    panel.set_yticks(np.interp(ticks, centres, np.arange(len(centres))), [*map(str, ticks)])
    return -0.5, len(centres) - 0.5
