"""The inverse STFT's record."""

import math

from dynops.core.dtypes import COMPLEXES, complex_dtype
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import Spec, is_symbolic
from dynops.ops.istft import envelope
from dynops.ops.istft.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.istft.launches import kernels
from dynops.ops.istft.reference import reference
from dynops.ops.istft.settings import Settings, resolve
from dynops.ops.istft.tiling import tile
from dynops.ops.stft import op as stft
from dynops.ops.stft.framing import WINDOW

PAIRS_HINT = "If a last axis of 2 holds the parts, pass spec[..., 0] + 1j * spec[..., 1]."
PROTOTYPE = Prototype(
    "istft",
    inputs=(
        Operand("spec", COMPLEXES, min_rank=2, dtype_hint=PAIRS_HINT),
        stft.PROTOTYPE.inputs[WINDOW],
    ),
    outputs=stft.PROTOTYPE.outputs,
    attributes=(
        *stft.attributes("n_fft", "hop_length", "win_length", "center", "normalized", "onesided"),
        Attribute("length", int, minimum=1, is_length=True),
        Attribute("return_complex", bool, False),
    ),
)


def infer(call: Call) -> tuple[Spec, ...]:
    s = resolve(call)
    is_known = not any(map(is_symbolic, (s.overlap.frames, s.overlap.length)))
    if isinstance(s.window, str) and is_known and s.spectra.size:
        envelope.check_named(s.window, s.overlap)
    return (
        Spec((*s.batch, s.overlap.length), complex_dtype(s.real) if s.return_complex else s.real),
    )


def flops(s: Settings) -> int:
    frames = math.prod(s.batch) * s.overlap.frames
    return stft.fft_flops(frames, s.overlap.n_fft, not s.is_complex)


ISTFT = Operator(
    PROTOTYPE,
    infer,
    tile,
    kernels,
    reference,
    lambda call: flops(resolve(call)),
    CASES,
    REFUSALS,
    workloads=WORKLOADS,
)
