"""The last steps of features, which need statistics of the whole recording.

Each sees all the blocks as they are written, and then a second pass applies it to the file. Blocks
have the shape (..., rows, frames). The arithmetic is that of the kernels, and so are the bits.
"""

import numpy as np

from dynops.core.dtypes import Array
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, Features, Normalisation


class Clamp:
    """Raises the features to within a range of their channel's peak, and rescales them."""

    def __init__(self, dynamic_range: float, rescaling: tuple[float, float]) -> None:
        self._range, self._rescaling = dynamic_range, rescaling
        self._peaks: Array = np.array(-np.inf, np.float32)

    def add(self, frames: Array) -> None:
        self._peaks = np.maximum(self._peaks, frames.max((-2, -1), keepdims=True))

    def apply(self, frames: Array) -> Array:
        shift, scale = self._rescaling
        return np.asarray((np.maximum(frames, self._peaks - self._range) + shift) * scale)


class Normaliser:
    """Gives each row a mean of 0 and a variance of 1.

    It sums the distances from the first frame, and their squares, in float64 and in order.
    """

    def __init__(self, how: Normalisation, first: Array) -> None:
        self._how, self._count, self._origin = how, 0, first[..., :1].astype(np.float64)
        self._totals = np.zeros((2, *self._origin.shape))

    @np.errstate(all="ignore")
    def add(self, frames: Array) -> None:
        distances = frames - self._origin
        terms = np.concatenate([self._totals, [distances, distances * distances]], -1)
        self._totals = terms.cumsum(-1)[..., -1:]  # `sum` would add in another order
        self._count += frames.shape[-1]

    @np.errstate(all="ignore")
    def apply(self, frames: Array) -> Array:
        sums, squares = self._totals
        shift = sums / self._count
        variance = (squares - sums * shift) / max(self._count - self._how.ddof, 1)
        factor = 1 / (np.sqrt(np.maximum(variance, LEAST_VARIANCE)) + self._how.guard)
        return np.asarray((frames - (self._origin + shift)) * factor)


def last_step(features: Features, first: Array) -> Clamp | Normaliser | None:
    """The step that these features end with, if any. `first` is the recording's first block."""
    if features.normalisation:
        return Normaliser(features.normalisation, first)
    return Clamp(features.dynamic_range, features.rescaling) if features.dynamic_range else None
