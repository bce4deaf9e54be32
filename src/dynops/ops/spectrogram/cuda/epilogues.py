"""What a spectrogram makes of each bin, before it leaves the registers."""

import triton
import triton.language as tl

from dynops.runtime.cuda.launch import Kernel
from dynops.runtime.cuda.tuples import Number, absolute, constant, squared_norm


@triton.jit
def power_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (squared_norm(bin_),)


@triton.jit
def magnitude_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (absolute(bin_),)


@triton.jit
def any_power_of(bin_: "Number", power: tl.tensor) -> "Number":
    """In float64, because the exponential magnifies the logarithm's rounding."""
    log = tl.log(absolute(bin_).to(tl.float64))
    return (tl.exp(log * constant(power, log)).to(bin_[0].dtype),)


def epilogue_for(power: float) -> Kernel:
    return {1.0: magnitude_of, 2.0: power_of}.get(power, any_power_of)
