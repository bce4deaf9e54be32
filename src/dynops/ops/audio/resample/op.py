"""Resampling between two whole rates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.blocks import lowpass
from dynops.ops.audio.blocks.settings import MOST_RATIO, Filtering, check_time_is_last
from dynops.ops.audio.framing.parameters import RESULT, SIGNAL
from dynops.ops.audio.framing.reference import case_of
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

RATE = Attribute(minimum=1, maximum=(1 << 31) - 1)
Rate = Annotated[int, replace(RATE, known_as=("orig_sr", "orig_freq", "in_rate", "sr"))]
NewRate = Annotated[int, replace(RATE, known_as=("target_sr", "new_freq", "out_rate"))]
Place = Annotated[int, Attribute(minimum=0, is_length=True)]


@one_call
def resample(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    sample_rate: Rate,
    new_rate: NewRate,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The signal at another sample rate, with linear phase and no delay.

    The gain is within 0.01 dB of 1 up to 91% of the lower Nyquist frequency, and 120 dB down from
    that Nyquist frequency on. The signal is taken to have zeros before it and after it.

    Args:
        x: The signal, shape (..., time): real or complex floats, with any strides. Its dtype sets
            the precision; float16 and bfloat16 are computed and returned in float32. Or `Clips`.
        sample_rate: The rate of `x`. Only the ratio of the two rates matters.
        new_rate: The rate of the result. At the same rate, the result is a copy.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., ceil(time * new_rate / sample_rate)).
    """


@one_call
def resample_stretch(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    sample_rate: Rate,
    new_rate: NewRate,
    origin: Place,
    first: Place,
    count: Place,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`count` of `resample`'s results from number `first` on, where `x` starts at sample `origin`.

    If `x` has all the samples that their blocks cover, they have the bits of the whole signal's.
    """


def resolve(call: Call) -> Filtering:
    x, given = call.inputs["x"], call.attributes
    rates = sample_rate, new_rate = given["sample_rate"], given["new_rate"]
    if max(rates) > MOST_RATIO * min(rates):
        raise InvalidValueError(
            f"resample: sample_rate={sample_rate} and new_rate={new_rate} may differ by a factor "
            f"of at most {MOST_RATIO}. Go by way of a rate between them."
        )
    if "count" in given:
        places = given["count"], given["first"], given["origin"]
    else:
        check_time_is_last("resample", x)
        places = ceil_div(x.shape[-1] * new_rate, sample_rate), 0, 0
    return Filtering("resample", x, None, x.shape[:-1], *places, rates=rates)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """Sum the samples around each result's time, weighted by the filter's impulse response."""
    f, x = resolve(call), inputs["x"]
    (down, up), x = f.rates, x.astype(np.result_type(x, np.float32))
    reach = ceil_div(lowpass.REACH[8] * down, min(down, up)) * (down != up)
    nearest, rest = np.divmod((f.first + np.arange(f.count)) * down, up)
    padded = np.concatenate([x, np.zeros((*f.batch, 1), x.dtype)], -1)
    result, lags = np.empty(f.result.shape, x.dtype), np.arange(-reach, reach + 1)
    for start in range(0, f.count, step := 1 + (1 << 18) // len(lags)):
        own = slice(start, start + step)
        phases, which = np.unique(rest[own], return_inverse=True)
        weights = lowpass.impulse_response(phases[:, None] - lags * up, max(down, up))
        weights = weights * min(1, up / down) if reach else np.ones((1, 1))
        places = (nearest[own, None] + lags - f.origin).clip(-1, x.shape[-1])
        result[..., own] = (padded[..., places] * weights.astype(x.real.dtype)[which]).sum(-1)
    return (result,)


def samples() -> Samples:
    cases = (
        case_of((2, 13_000), sample_rate=48_000, new_rate=16_000),
        case_of(15_000, dtype="float16", sample_rate=44_100, new_rate=16_000),
        case_of((2, 3000), dtype="float64", sample_rate=9, new_rate=10),
        case_of((2, 3000), sample_rate=16_000, new_rate=15_731),
        case_of(3000, dtype="complex128", sample_rate=16_000, new_rate=22_051),
        case_of((2, 2500), dtype="complex64", sample_rate=1, new_rate=2),
        case_of((2, 2500), sample_rate=8000, new_rate=8000),
    )
    refusals = (
        Refusal(
            case_of(dtype="int16", sample_rate=3, new_rate=1), InvalidTypeError, "x has dtype int16"
        ),
        Refusal(case_of(sample_rate=0, new_rate=1), InvalidValueError, "at least 1"),
        Refusal(case_of(sample_rate=1.1, new_rate=1), InvalidTypeError, "must be an integer"),
        Refusal(case_of(sample_rate=48_000, new_rate=1), InvalidValueError, "a rate between"),
        Refusal(case_of((16000, 2), sample_rate=3, new_rate=1), InvalidValueError, "pass x.T"),
    )
    return Samples(cases, refusals, (case_of((16, 441_000), sample_rate=44_100, new_rate=16_000),))


def infer(call: Call) -> tuple[Spec, ...]:
    return (resolve(call).result,)


def flops(call: Call) -> int:
    return resolve(call).flops()


RESAMPLE = OpDef.built_in(
    resample, RESULT, infer=infer, reference=reference, flops=flops, make_samples=samples
)
RESAMPLE_STRETCH = OpDef.built_in(
    resample_stretch, RESULT, infer=infer, reference=reference, flops=flops
)
