"""`Features`: what is made of each frame's spectrum, and then of each clip's features."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from dynops.core.spec import Spec
from dynops.ops.audio.features.filters import Cepstra, MelDesign
from dynops.ops.audio.framing.preparation import Energy
from dynops.ops.audio.framing.settings import StftSettings

LOG_FACTORS = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 0.0}
# In place of `Features.log_arguments`, for a bank of filters with no logarithm.
NO_LOG_ARGUMENTS = {"offset": 0.0, "floor": 0.0, "log_factor": 0.0, "floor_result": 0.0}
LEAST_VARIANCE = 1e-20  # as in Kaldi


class Normalisation(NamedTuple):
    """How each row is normalised over a clip's frames: to a mean of 0, a variance of 1, or both."""

    centres: bool
    scales: bool
    ddof: int
    guard: float = 0.0  # added to the standard deviation

    @property
    def arguments(self) -> dict[str, float]:
        """The fields as the kernels take them."""
        return self._asdict() | {"centres": int(self.centres), "scales": int(self.scales)}


@dataclass(frozen=True)
class Features:
    """The pipeline of one call, with its fields in the order in which they apply.

    A bin's level is its magnitude to the `power`. Filters turn a frame's levels into rows of
    features.
    """

    stft: StftSettings
    power: float
    epsilon: float = 0  # added under the root of a magnitude
    filters: MelDesign | Spec | None = None
    log: str = "none"
    floor: float = 0
    offset: float = 0
    is_energy_first: bool = False  # whether a row of energies comes before the filters' rows
    dynamic_range: float | None = None
    rescaling: tuple[float, float] = (0, 1)  # what is added, and then the factor
    cepstra: Cepstra | None = None
    normalisation: Normalisation | None = None
    pad_value: float = 0
    is_by_frame: bool = False  # whether the result's shape is (..., frames, rows)

    @property
    def log_arguments(self) -> dict[str, float]:
        """The logarithm as the kernels take it, with its exact result at the floor."""
        factor = LOG_FACTORS[self.log]
        return {
            "offset": float(self.offset),
            "floor": float(self.floor),
            "log_factor": factor,
            "floor_result": factor * math.log(self.floor) if self.floor else -math.inf,
        }

    @property
    def energy(self) -> Energy | None:
        return self.stft.preparation.energy if self.stft.preparation else None

    @property
    def mels(self) -> int:
        """The number of filters, or of bins if there are no filters."""
        if isinstance(self.filters, Spec):
            return self.filters.shape[0]
        return self.filters.n_mels if self.filters else self.stft.bins

    @property
    def energy_row(self) -> int:
        """The index of the energy among the filtered rows."""
        return 0 if self.is_energy_first else self.mels

    @property
    def filtered_rows(self) -> int:
        """The number of rows before any cosine transform: the filters', and any energy."""
        return self.mels + bool(self.energy)

    @property
    def rows(self) -> int:
        """The number of rows in the result."""
        return self.cepstra.n_mfcc if self.cepstra else self.filtered_rows

    @property
    def whole_clip_option(self) -> str | None:
        """The name of an argument that makes each frame depend on the whole clip, if any does."""
        if self.normalisation:
            return "norm_vars" if self.normalisation.scales else "norm_means"
        return None if self.dynamic_range is None else "dynamic_range"

    @property
    def up_to_rows(self) -> "Features":
        """The pipeline as far as the filtered rows, in which each frame stands by itself."""
        return replace(self, dynamic_range=None, rescaling=(0, 1), cepstra=None, normalisation=None)

    def by_rows(self, result: Spec) -> Spec:
        """A view of the result with the shape (..., rows, frames)."""
        if not self.is_by_frame:
            return result
        shape, strides = ((*own[:-2], own[-1], own[-2]) for own in (result.shape, result.strides))
        return Spec(shape, result.dtype, strides)
