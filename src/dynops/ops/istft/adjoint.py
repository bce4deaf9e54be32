"""The adjoint of an STFT with no padding: the inverse's kernel, dividing by no window.

It serves gradients, and is not public. For a real result, the spectra have one side.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynops.core.device import Device
from dynops.core.dtypes import Array, complex_dtype
from dynops.core.operator import Operator
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.istft import op as inverse
from dynops.ops.istft.launches import kernels
from dynops.ops.istft.settings import Overlap, Settings
from dynops.ops.istft.tiling import IstftTiling, overlapped

NAMES = ("n_fft", "hop_length", "normalized", "return_complex")
PROTOTYPE = replace(
    inverse.PROTOTYPE,
    name="stft_adjoint",
    attributes=tuple(each for each in inverse.PROTOTYPE.attributes if each.name in NAMES),
)


def resolve(call: Call) -> Settings:
    """The window, if there is one, is an array of `n_fft` weights."""
    given, spectra = call.attributes, call.inputs["spec"]
    n_fft, hop, frames = given["n_fft"], given["hop_length"], spectra.shape[-1]
    overlap = Overlap(n_fft, hop, n_fft, frames, 0, n_fft + hop * (frames - 1))
    window = call.inputs.get("window", "boxcar")
    return Settings(spectra, window, overlap, given["normalized"], given["return_complex"], True)


def infer(call: Call) -> tuple[Spec, ...]:
    s = resolve(call)
    return (
        Spec((*s.batch, s.overlap.span), complex_dtype(s.real) if s.return_complex else s.real),
    )


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> IstftTiling:
    return overlapped(resolve(call), outputs[0], device)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    s, o = resolve(call), resolve(call).overlap
    frames = np.fft.ifft(inputs["spec"], o.n_fft, -2, "ortho" if s.normalized else "forward")
    signal = np.zeros((*s.batch, o.span), frames.dtype)
    for frame in range(o.frames):
        signal[..., frame * o.hop :][..., : o.n_fft] += frames[..., frame] * np.conj(
            inputs.get("window", 1)
        )
    return (signal if s.return_complex else signal.real,)


STFT_ADJOINT = Operator(
    PROTOTYPE, infer, tile, kernels, reference, lambda call: inverse.flops(resolve(call))
)
