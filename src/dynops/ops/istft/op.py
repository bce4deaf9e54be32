"""The inverse STFT's record."""

import math
from dataclasses import replace

from dynops.core.device import Device
from dynops.core.dtypes import COMPLEXES, REALS, complex_dtype
from dynops.core.operator import Cost, Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import Spec, is_symbolic
from dynops.ops.istft import envelope
from dynops.ops.istft.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.istft.launches import kernels
from dynops.ops.istft.reference import reference
from dynops.ops.istft.settings import Settings, resolve
from dynops.ops.istft.tiling import IstftTiling, tile
from dynops.ops.stft import op as stft
from dynops.ops.stft.framing import WINDOW

PAIRS_HINT = "If a last axis of 2 holds the parts, pass spec[..., 0] + 1j * spec[..., 1]."
PROTOTYPE = Prototype(
    "istft",
    inputs=(
        Operand("spec", COMPLEXES, min_rank=2, dtype_hint=PAIRS_HINT),
        replace(stft.PROTOTYPE.inputs[WINDOW], dtypes=REALS),
    ),
    outputs=stft.PROTOTYPE.outputs,
    attributes=(
        *stft.attributes("n_fft", "hop_length", "win_length", "center", "normalized", "onesided"),
        Attribute("length", int, minimum=1),
        Attribute("return_complex", bool, False),
    ),
)


def infer(call: Call) -> tuple[Spec, ...]:
    s = resolve(call)
    if isinstance(s.window, str) and not is_symbolic(s.overlap.frames) and s.spectra.size:
        envelope.check_named(s.window, s.overlap)
    return (
        Spec((*s.batch, s.overlap.length), complex_dtype(s.real) if s.return_complex else s.real),
    )


def tiling(call: Call, outputs: tuple[Spec, ...], device: Device) -> IstftTiling:
    return tile(resolve(call), outputs[0], device)


def cost_of(s: Settings, operands: list[Spec]) -> Cost:
    flops = stft.fft_flops(
        math.prod(s.batch) * s.overlap.frames, s.overlap.n_fft, not s.return_complex
    )
    return Cost(flops, sum(spec.nbytes for spec in operands))


def cost(call: Call) -> Cost:
    return cost_of(resolve(call), [*call.inputs.values(), *infer(call)])


OPERATOR = Operator(
    PROTOTYPE, infer, tiling, kernels, reference, cost, CASES, REFUSALS, workloads=WORKLOADS
)
