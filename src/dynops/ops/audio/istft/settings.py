"""An inverse STFT call with its defaults resolved, and the rules that join its arguments."""

from dataclasses import dataclass, replace

from dynops.core.dtypes import DType, compute_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.settings import check_window


@dataclass(frozen=True)
class Overlap:
    """How frames lie on the signal."""

    n_fft: int
    hop: int
    win_length: int
    frames: int
    start: int  # the first sample that is kept, from the start of the first frame
    length: int  # of the result

    @property
    def window_start(self) -> int:
        return (self.n_fft - self.win_length) // 2

    @property
    def depth(self) -> int:
        """How many frames can cover one sample."""
        return ceil_div(self.n_fft, self.hop)

    @property
    def span(self) -> int:
        return self.n_fft + self.hop * (self.frames - 1)

    @property
    def covered(self) -> int:
        """The samples that give `stft` one frame."""
        return self.n_fft - 2 * self.start

    def of_clip(self, length: int) -> "Overlap":
        """For one of the `lengths`: it has the frames that `stft` would have given it."""
        frames = max(0, (length - self.covered) // self.hop + 1) if length else 0
        return replace(self, frames=min(frames, self.frames), length=length)


@dataclass(frozen=True)
class IstftSettings:
    spectra: Spec
    window: Spec | str
    overlap: Overlap
    normalized: bool
    return_complex: bool
    is_adjoint: bool = False  # of the STFT, for gradients: nothing is divided by the window
    lengths: Spec | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        return self.spectra.shape[:-2]

    @property
    def real(self) -> DType:
        return compute_dtype(self.spectra.dtype)

    @property
    def has_complex_window(self) -> bool:
        return isinstance(self.window, Spec) and self.window.dtype.kind == "c"

    @property
    def is_complex(self) -> bool:
        """Whether the frames are. A real result is then the real part of their sum."""
        return self.return_complex or self.has_complex_window

    @property
    def bins(self) -> int:
        """That are read. For real frames, the upper half is taken to mirror the lower."""
        n_fft = self.overlap.n_fft
        return n_fft if self.is_complex else n_fft // 2 + 1


def resolve(call: Call) -> IstftSettings:
    given, spectra = call.attributes, call.inputs["spec"]
    n_fft, (bins, frames) = given["n_fft"], spectra.shape[-2:]
    hop, win_length = given["hop_length"] or max(1, n_fft // 4), given["win_length"] or n_fft
    window = call.inputs.get("window") or given.get("window", "boxcar")
    check_window("istft", window, n_fft, win_length, defaulted=given["win_length"] is None)

    onesided = bins != n_fft if given["onesided"] is None else given["onesided"]
    if bins != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        way_out = " If frames come first, pass spec.swapaxes(-1, -2)." * (frames in (wanted, n_fft))
        raise InvalidValueError(
            f"istft: spec has shape {spectra.shape}, but n_fft={n_fft} and onesided={onesided} "
            f"need {wanted} bins on its second last axis.{way_out}"
        )
    if onesided and given["return_complex"]:
        raise InvalidValueError(f"istft: return_complex=True needs all {n_fft} bins, not one side.")
    if onesided and isinstance(window, Spec) and window.dtype.kind == "c":
        raise InvalidValueError(f"istft: a complex window needs all {n_fft} bins, not one side.")
    if not frames and 0 not in spectra.shape[:-2]:
        raise InvalidValueError(f"istft: spec has shape {spectra.shape}, but needs a frame.")
    if hop > win_length:
        raise InvalidValueError(
            f"istft: hop_length={hop} leaves gaps between windows of win_length={win_length}. "
            "Use a hop that is no longer than the window."
        )
    start = n_fft // 2 * given["center"]
    natural = n_fft + hop * (frames - 1) - 2 * start if frames else max(0, n_fft - hop - 2 * start)
    overlap = Overlap(n_fft, hop, win_length, frames, start, given["length"] or natural)
    if (lengths := call.inputs.get("lengths")) and lengths.shape != spectra.shape[:-2]:
        raise InvalidValueError(
            f"istft: lengths has shape {lengths.shape}, but needs one entry for each signal: "
            f"spec has shape {spectra.shape}, with bins and frames last."
        )
    options = given["normalized"], given["return_complex"]
    return IstftSettings(spectra, window, overlap, *options, lengths=lengths)


def resolve_adjoint(call: Call) -> IstftSettings:
    """The window, if there is one, is an array of `n_fft` weights."""
    given, spectra = call.attributes, call.inputs["spec"]
    n_fft, hop, frames = given["n_fft"], given["hop_length"], spectra.shape[-1]
    overlap = Overlap(n_fft, hop, n_fft, frames, 0, n_fft + hop * (frames - 1))
    window = call.inputs.get("window", "boxcar")
    return IstftSettings(
        spectra, window, overlap, given["normalized"], given["return_complex"], True
    )
