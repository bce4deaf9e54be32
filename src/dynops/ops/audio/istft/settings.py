"""An inverse STFT call with its defaults resolved, and the rules that join its arguments."""

import math
from dataclasses import dataclass, replace

from dynops.core.dtypes import DType, compute_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.settings import is_complex, resolve_window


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
        """The samples that the frames cover."""
        return self.n_fft + self.hop * (self.frames - 1)

    @property
    def covered(self) -> int:
        """The samples that give `stft` one frame."""
        return self.n_fft - 2 * self.start

    def of_clip(self, length: int) -> "Overlap":
        """The overlap for a clip of this length, which has the frames that `stft` would give it."""
        frames = max(0, (length - self.covered) // self.hop + 1) if length else 0
        return replace(self, frames=min(frames, self.frames), length=length)


@dataclass(frozen=True)
class IstftSettings:
    """A call of `istft` or of the STFT's adjoint, with every default resolved."""

    spectra: Spec
    window: Spec | str
    overlap: Overlap
    normalized: bool
    return_complex: bool
    is_adjoint: bool = False  # whether this is the STFT's adjoint, which divides by no envelope
    lengths: Spec | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        return self.spectra.shape[:-2]

    @property
    def clips(self) -> int:
        return math.prod(self.batch)

    @property
    def real(self) -> DType:
        """The real dtype in which the call is computed."""
        return compute_dtype(self.spectra.dtype)

    @property
    def is_complex(self) -> bool:
        """Whether the frames are complex. A real result is then the real part of their sum."""
        return self.return_complex or is_complex(self.window)

    @property
    def gain(self) -> float:
        """The factor by which the kernels' unscaled FFT is too large."""
        n_fft = self.overlap.n_fft
        gain = math.sqrt(n_fft) if self.normalized else 1 if self.is_adjoint else n_fft
        # Mirroring a real frame's spectrum counts each bin twice, but the adjoint counts it once.
        return 2 * gain if self.is_adjoint and not self.is_complex else gain

    @property
    def bins(self) -> int:
        """The number of bins that are read. A real frame's upper half mirrors its lower."""
        n_fft = self.overlap.n_fft
        return n_fft if self.is_complex else n_fft // 2 + 1


def resolve(call: Call) -> IstftSettings:
    """Resolve and check a call of `istft` or `stft_adjoint`."""
    if call.operator == "stft_adjoint":
        return _resolve_adjoint(call)
    given, spectra = call.attributes, call.inputs["spec"]
    n_fft, (bins, frames) = given["n_fft"], spectra.shape[-2:]
    window, win_length, hop = resolve_window(call)
    normalized, return_complex = given["normalized"], given["return_complex"]

    onesided = bins != n_fft if given["onesided"] is None else given["onesided"]
    if bins != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        way_out = " If frames come first, pass spec.swapaxes(-1, -2)." * (frames in (wanted, n_fft))
        raise InvalidValueError(
            f"istft: spec has shape {spectra.shape}, but n_fft={n_fft} and onesided={onesided} "
            f"need {wanted} bins on its second last axis.{way_out}"
        )
    if onesided and (return_complex or is_complex(window)):
        cause = "return_complex=True" if return_complex else "a complex window"
        raise InvalidValueError(
            f"istft: {cause} needs all {n_fft} bins, not one side. "
            "Pass spectra from stft with onesided=False."
        )
    if not frames and 0 not in spectra.shape[:-2]:
        raise InvalidValueError(f"istft: spec has shape {spectra.shape}, but needs a frame.")
    if hop > win_length:
        raise InvalidValueError(
            f"istft: hop_length={hop} leaves gaps between windows of win_length={win_length}. "
            "Use a hop that is no longer than the window."
        )
    start = n_fft // 2 * given["center"] if given["padding"] is None else given["padding"]
    if start > n_fft // 2:
        raise InvalidValueError(
            f"istft: padding={start} must be at most n_fft // 2, which is {n_fft // 2}. "
            "To drop more, slice the result."
        )
    natural = n_fft + hop * (frames - 1) - 2 * start if frames else max(0, n_fft - hop - 2 * start)
    overlap = Overlap(n_fft, hop, win_length, frames, start, given["length"] or natural)
    if (lengths := call.inputs.get("lengths")) and lengths.shape != spectra.shape[:-2]:
        raise InvalidValueError(
            f"istft: lengths has shape {lengths.shape}, but needs one entry for each signal: "
            f"spec has shape {spectra.shape}, with bins and frames last."
        )
    return IstftSettings(spectra, window, overlap, normalized, return_complex, lengths=lengths)


def _resolve_adjoint(call: Call) -> IstftSettings:
    """Resolve a call of the adjoint, whose window, if any, is an array of `n_fft` weights."""
    given, spectra = call.attributes, call.inputs["spec"]
    n_fft, hop, frames = given["n_fft"], given["hop_length"], spectra.shape[-1]
    overlap = Overlap(n_fft, hop, n_fft, frames, 0, n_fft + hop * (frames - 1))
    window = call.inputs.get("window", "boxcar")
    return IstftSettings(
        spectra, window, overlap, given["normalized"], given["return_complex"], is_adjoint=True
    )
