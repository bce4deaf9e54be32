"""The matrices that features go through: triangular mel filters, and the cosine transform."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, cast

import numpy as np

from dynops.core.dtypes import REALS, Array, as_dtype
from dynops.core.errors import InvalidValueError, warn
from dynops.core.prototype import NOT_NEGATIVE, POSITIVE, Attribute, Prototype
from dynops.core.spec import check_fits
from dynops.ops.audio.framing.parameters import N_FFT
from dynops.ops.fourier.radices import MAX_LENGTH
from dynops.runtime.arrays import ArrayLike
from dynops.runtime.cpu.arrays import as_array
from dynops.runtime.dynamo import never_compiled

# Slaney's scale is linear up to a knee, and logarithmic above it.
KNEE_HERTZ, KNEE_MELS, LOG_STEP = 1000, 15, math.log(6.4) / 27
HTK_MELS, HTK_HERTZ = 2595 / math.log(10), 700
MAX_MELS = 1 << 16
ON_THE_CORNER = 1e-9  # in bins. A bin so near a filter's end has only rounding error as its weight
BYTES_WHILE_BUILT = 3 * 8  # for each element of a matrix: it and two temporaries, in float64


def _no_norm(keywords: Mapping[str, object]) -> str:
    """The way out of `mel_norm=None`, which librosa takes for filters of equal height."""
    is_ambiguous = keywords.get("preset") in (None, "librosa")
    return "For filters that are not normalised, pass mel_norm=False." if is_ambiguous else ""


def _no_upper_limit(keywords: Mapping[str, object]) -> str:
    """The way out of `f_max=None`, which in HiFi-GAN's configurations means Nyquist."""
    is_ambiguous = keywords.get("preset") == "hifigan"
    return "For the whole band, pass f_max=sample_rate / 2." if is_ambiguous else ""


RATE = Attribute(rule=POSITIVE, known_as=("sr", "sampling_rate", "sample_frequency", "samp_freq"))
N_MELS = Attribute(minimum=1, maximum=MAX_MELS, known_as=("num_mel_bins", "num_mels", "num_bins"))
FMin = Annotated[float | None, Attribute(default=0.0, rule=NOT_NEGATIVE, known_as=("fmin",))]
FMax = Annotated[
    float | None, Attribute(rule=POSITIVE, for_none=_no_upper_limit, known_as=("fmax",))
]
MelScale = Annotated[
    str | None, Attribute(default="slaney", choices=("slaney", "htk", "kaldi"), known_as=("htk",))
]
MelNorm = Annotated[
    bool | None,
    Attribute(default=True, for_none=_no_norm, known_as=("norm",), aliases=(("slaney", True),)),
]


@dataclass(frozen=True)
class MelDesign:
    """The parameters of a bank of triangular mel filters."""

    sample_rate: float
    n_fft: int
    n_mels: int
    f_min: float
    f_max: float
    mel_scale: str  # "kaldi" is HTK's scale, with sides that are straight in mels and not in Hz
    mel_norm: bool

    @classmethod
    def checked(
        cls, operator: str, sample_rate: float, n_fft: int, n_mels: int, f_min: float,
        f_max: float | None, mel_scale: str, mel_norm: bool, *,
        names: tuple[str, str] = ("f_min", "f_max"), may_pass_nyquist: bool = False,
    ) -> MelDesign:  # fmt: skip
        """A design whose band has been checked. `names` are the caller's for its two ends."""
        nyquist = sample_rate / 2
        f_max = nyquist if f_max is None else f_max
        if f_min >= f_max or (f_max > nyquist and not may_pass_nyquist):
            raise InvalidValueError(
                f"{operator}: {names[0]}={f_min:g} and {names[1]}={f_max:g} must rise, and stay "
                f"within half the sample rate, {nyquist:g}."
            )
        return cls(sample_rate, n_fft, n_mels, f_min, f_max, mel_scale, mel_norm)


class Cepstra(NamedTuple):
    """The parameters of the cepstrum: the first rows of the orthonormal DCT-II, with a lifter.

    Its input is the log-mels, and then any energy.
    """

    n_mfcc: int
    n_mels: int
    lifter: float
    first_phase: int  # of the lifter's sine: Kaldi counts from 0, and librosa from 1
    has_energy: bool  # whether the energy replaces coefficient 0
    is_htk: bool  # whether coefficient 0 comes last


def _to_mels(hertz: float, scale: str) -> float:
    if scale != "slaney":
        return HTK_MELS * math.log1p(hertz / HTK_HERTZ)
    if hertz < KNEE_HERTZ:
        return hertz * KNEE_MELS / KNEE_HERTZ
    return KNEE_MELS + math.log(hertz / KNEE_HERTZ) / LOG_STEP


def corners(design: MelDesign) -> Array:
    """The filters' corners in Hz.

    A filter rises from one, peaks at the next, and ends at the third.
    """
    ends = (_to_mels(hertz, design.mel_scale) for hertz in (design.f_min, design.f_max))
    mels = np.linspace(*ends, design.n_mels + 2)  # type: ignore[call-overload]
    if design.mel_scale != "slaney":
        return np.asarray(HTK_HERTZ * np.expm1(mels / HTK_MELS))
    above = KNEE_HERTZ * np.exp(LOG_STEP * (mels - KNEE_MELS))
    return np.asarray(np.where(mels < KNEE_MELS, mels * KNEE_HERTZ / KNEE_MELS, above))


def _warped(design: MelDesign, hertz: Array) -> Array:
    """Map frequencies onto the axis along which a filter's sides are straight."""
    return np.log1p(hertz / HTK_HERTZ) if design.mel_scale == "kaldi" else hertz


def _mel_matrix(design: MelDesign) -> Array:
    """The filters as a dense matrix, of shape (n_mels, bins)."""
    spacing = 1 / (design.n_fft * (1 / design.sample_rate))  # rounded as `numpy.fft.rfftfreq` does
    hertz, edges = np.arange(design.n_fft // 2 + 1) * spacing, corners(design)
    bins, knots = _warped(design, hertz), _warped(design, edges)
    matrix = np.array([np.interp(bins, knots[n : n + 3], [0, 1, 0]) for n in range(design.n_mels)])
    return matrix * 2 / (edges[2:] - edges[:-2])[:, None] if design.mel_norm else matrix


def _cepstral_matrix(c: Cepstra) -> Array:
    """The liftered cosine transform, with a last column for any energy."""
    order, matrix = np.arange(c.n_mfcc)[:, None], np.zeros((c.n_mfcc, c.n_mels + c.has_energy))
    cosines = np.cos(np.pi / c.n_mels * order * (np.arange(c.n_mels) + 0.5))
    is_doubled = (order > 0) | c.is_htk  # HTK scales row 0 as it does the others
    matrix[:, : c.n_mels] = cosines * np.sqrt((1 + is_doubled) / c.n_mels)
    if c.lifter:
        matrix *= 1 + c.lifter / 2 * np.sin(np.pi * (order + c.first_phase) / c.lifter)
    if c.has_energy:
        matrix[0] = np.arange(c.n_mels + 1) == c.n_mels
    return np.roll(matrix, -c.is_htk, 0)


def matrix_of(design: MelDesign | Cepstra) -> Array:
    """The filters or the cosine transform as a dense matrix, in float64."""
    return _mel_matrix(design) if isinstance(design, MelDesign) else _cepstral_matrix(design)


def bands(design: MelDesign | Cepstra) -> list[tuple[int, Array]]:
    """The matrix without the zeros at its rows' ends: each row's first column, and its weights."""
    if isinstance(design, Cepstra):
        rows = _cepstral_matrix(design)
        return [(int((row != 0).argmax()), np.trim_zeros(row)) for row in rows]
    step, edges, found = design.sample_rate / design.n_fft, corners(design), []
    count = design.n_fft // 2 + 1
    for n in range(design.n_mels):
        (low, peak, high), (start, _, end) = _warped(design, edges[n : n + 3]), edges[n : n + 3]
        first, stop = int(min(start / step, count)) + 1, math.ceil(min(end / step, count))
        bins = _warped(design, step * np.arange(first, stop))
        weights = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(0)
        found.append((min(first, stop), weights * (2 / (end - start) if design.mel_norm else 1)))
    return found


@functools.lru_cache(64)
def _count_empty(design: MelDesign) -> int:
    """The number of filters that have no bin between their ends."""
    edges = corners(design) * (design.n_fft / design.sample_rate)
    first = np.floor(edges[:-2] + ON_THE_CORNER) + 1
    return int(((first >= edges[2:] - ON_THE_CORNER) | (first > design.n_fft // 2)).sum())


@functools.lru_cache(64)
def fitting_n_fft(operator: str, design: MelDesign) -> int:
    """The design's `n_fft`, or if a filter would be empty, the next power of two that fills all."""
    while _count_empty(design):
        if design.n_fft >= MAX_LENGTH:
            raise InvalidValueError(
                f"{operator}: n_mels={design.n_mels} filters from {design.f_min:g} to "
                f"{design.f_max:g} Hz are so narrow that some are empty at any n_fft. "
                "Use fewer n_mels, or a wider band."
            )
        design = replace(design, n_fft=1 << design.n_fft.bit_length())
    return design.n_fft


def warn_of_empty_filters(operator: str, design: MelDesign) -> None:
    if empty := _count_empty(design):
        verb = "are" if empty > 1 else "is"
        warn(
            f"{operator}: {empty} of the {design.n_mels} filters {verb} empty: "
            f"no bin of n_fft={design.n_fft} falls within them. Use a longer n_fft or fewer n_mels."
        )


@never_compiled
def mel_filters(
    sample_rate: Annotated[float | None, RATE] = None,
    n_fft: Annotated[int | None, N_FFT] = None,
    n_mels: Annotated[int | None, N_MELS] = None,
    *,
    f_min: FMin = None,
    f_max: FMax = None,
    mel_scale: MelScale = None,
    mel_norm: MelNorm = True,
    dtype: Annotated[object, Attribute(type=np.dtype, choices=REALS)] = None,
    out: ArrayLike | None = None,
    **unknown: object,
) -> Array:
    """The filters that `log_mel` makes from the same arguments: shape (n_mels, n_fft // 2 + 1).

    The first three are required. `dtype` defaults to that of `out`, or else to float32.
    """
    values = sample_rate, n_fft, n_mels, f_min, f_max, mel_scale, mel_norm, dtype
    MEL_FILTERS.refuse_ambiguous_nones({"mel_norm": mel_norm})
    arguments = MEL_FILTERS.bind((), MEL_FILTERS.named(values) | unknown)
    given = dict(MEL_FILTERS.check(arguments).attributes)
    kind = given.pop("dtype")
    design = MelDesign.checked("mel_filters", **given)
    shape = design.n_mels, design.n_fft // 2 + 1
    check_fits("mel_filters: the filters need", BYTES_WHILE_BUILT * math.prod(shape))
    warn_of_empty_filters("mel_filters", design)
    if out is None:
        return _mel_matrix(design).astype(as_dtype(kind or "float32"))
    target = as_array(out, "mel_filters", "out", written=True)
    if target.shape != shape or target.dtype.name not in ([kind] if kind else REALS):
        raise InvalidValueError(
            f"mel_filters: out is {target.dtype} of shape {target.shape}, but the result is "
            f"{kind or 'floats'} of shape {shape}."
        )
    target[...] = _mel_matrix(design)
    return cast(Array, out)


_SIGNATURE = Prototype.of(mel_filters)
_REQUIRED = "sample_rate", "n_fft", "n_mels"
_ATTRIBUTES = (replace(a, required=a.name in _REQUIRED) for a in _SIGNATURE.attributes)
MEL_FILTERS = replace(_SIGNATURE, attributes=tuple(_ATTRIBUTES))
