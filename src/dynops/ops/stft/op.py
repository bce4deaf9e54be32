"""The STFT's record."""

import math

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, complex_dtype, compute_dtype
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import Spec, c_strides
from dynops.ops.fourier.schedule import MAX_LENGTH
from dynops.ops.stft.cases import CASES, REFUSALS, WORKLOADS, with_n_fft
from dynops.ops.stft.framing import PAD_MODES
from dynops.ops.stft.launches import kernels
from dynops.ops.stft.reference import reference
from dynops.ops.stft.settings import Settings, resolve
from dynops.ops.stft.tiling import tile
from dynops.ops.stft.windows import WINDOWS

PROTOTYPE = Prototype(
    "stft",
    inputs=(
        Operand(
            "x",
            REALS + COMPLEXES,
            min_rank=1,
            dtype_hint="Convert it first; for 16-bit PCM, x.astype('float32') / 32768.",
        ),
        Operand(
            "window", REALS + COMPLEXES, min_rank=1, max_rank=1, required=False, presets=(*WINDOWS,)
        ),
        Operand("lengths", (*INTEGERS, "float64"), required=False),  # a list is read as float64
    ),
    outputs=(Operand("out", ("float32", "float64", *COMPLEXES)),),
    attributes=(
        Attribute("n_fft", int, required=True, minimum=1, maximum=MAX_LENGTH),
        Attribute("hop_length", int, minimum=1),
        Attribute("win_length", int, minimum=1),
        Attribute("center", bool, True),
        Attribute("pad_mode", str, "reflect", choices=PAD_MODES),
        Attribute("normalized", bool, False),
        Attribute("onesided", bool),
        Attribute("return_complex", bool, True),
        Attribute("align_to_window", bool),
        Attribute("strategy", str, "auto", choices=("auto", "fft", "dft")),
    ),
)


def infer(call: Call) -> tuple[Spec, ...]:
    """Shape (..., bins, frames), stored frame by frame."""
    s = resolve(call)
    real = compute_dtype(s.signal.dtype)
    *batch, frame, bin_, part = c_strides((*s.batch, s.frames, s.bins, 2), real.itemsize)
    shape, strides = (*s.batch, s.bins, s.frames), (*batch, bin_, frame)
    if s.return_complex:
        return (Spec(shape, complex_dtype(real), strides),)
    return (Spec((*shape, 2), real, (*strides, part)),)


def attributes(*names: str) -> list[Attribute]:
    """For the operators that share them."""
    return [attribute for attribute in PROTOTYPE.attributes if attribute.name in names]


def fft_flops(frames: int, n_fft: int, is_real: bool) -> int:
    """By the usual convention: 5 n log2(n) for a complex FFT, half that for a real one."""
    return round(frames * (2.5 if is_real else 5) * n_fft * math.log2(n_fft))


def flops(s: Settings) -> int:
    return fft_flops(math.prod(s.batch) * s.frames, s.n_fft, s.is_real)


STFT = Operator(
    PROTOTYPE,
    infer,
    tile,
    kernels,
    reference,
    lambda call: flops(resolve(call)),
    CASES,
    REFUSALS,
    workloads=WORKLOADS,
    reducing=with_n_fft,
)
