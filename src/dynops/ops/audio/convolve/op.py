"""The linear convolution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.batches import broadcast_shape
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call
from dynops.core.spec import Spec, is_symbolic
from dynops.ops.audio.blocks.settings import (
    MOST_DIRECT_TAPS,
    MOST_TAPS,
    Filtering,
    check_time_is_last,
)
from dynops.ops.audio.framing.parameters import RESULT, SIGNAL
from dynops.ops.audio.framing.reference import case_of
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

KERNEL = replace(
    SIGNAL, dtype_hint="Convert it to floats.", known_as=("in2", "v", "taps", "weight")
)


@one_call
def convolve(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    kernel: Annotated[ArrayLike, KERNEL],
    mode: Annotated[str, Attribute(choices=("full", "same", "valid"))] = "full",
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The convolution along the last axis, with the results of `scipy.signal.convolve`.

    Args:
        x: The signal, shape (..., time): real or complex floats, with any strides. Its dtype sets
            the precision; float16 and bfloat16 are computed and returned in float32.
        kernel: The taps, shape (..., taps), such as a filter or a room's impulse response. The
            other axes broadcast against those of `x`.
        mode: "full" for all `time + taps - 1` results; "same" for the middle `time` of them; or
            "valid" for those in which the shorter operand lies wholly within the longer.
        out: An array to write the result to, with any strides.
    """


def resolve(call: Call) -> Filtering:
    x, kernel = call.inputs["x"], call.inputs["kernel"]
    length, taps = x.shape[-1], kernel.shape[-1]
    shapes = f"x has shape {x.shape}, and kernel {kernel.shape}, time last"
    if length == 0 or taps == 0:
        raise InvalidValueError(f"convolve: each operand needs at least one sample, but {shapes}.")
    if not is_symbolic(taps) and taps > MOST_TAPS:
        raise InvalidValueError(
            f"convolve: kernel has {taps} taps, but may have at most {MOST_TAPS}. "
            "Pass the longer operand as x."
        )
    check_time_is_last("convolve", x)
    batch = broadcast_shape("convolve", x.shape[:-1], kernel.shape[:-1], lambda: shapes)
    first, count = 0, length + taps - 1
    if call.attributes["mode"] == "same":
        first, count = (taps - 1) // 2, length
    elif call.attributes["mode"] == "valid":
        first, count = min(length, taps) - 1, abs(length - taps) + 1
    return Filtering("convolve", x, kernel, batch, count, first)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    f, x = resolve(call), inputs["x"]
    dtype = np.result_type(x, np.complex64 if f.parts == 2 else np.float32)
    x, kernel = (np.broadcast_to(a, (*f.batch, a.shape[-1])) for a in (x, inputs["kernel"]))
    result = np.empty(f.result.shape, dtype)
    for index in np.ndindex(f.batch):
        full = np.convolve(x[index].astype(dtype), kernel[index].astype(dtype))
        result[index] = full[f.first : f.first + f.count]
    return (result,)


def samples() -> Samples:
    cases = (
        case_of((3, 5000), Spec(16, "float32")),
        case_of((2, 1, 2500), Spec((3, MOST_DIRECT_TAPS), "float64"), mode="same"),
        case_of((2, 9000), Spec((2, 300), "float32"), mode="same"),
        case_of(300, Spec(3000, "float32"), dtype="float16", mode="valid"),
        case_of((2, 3000), Spec(100, "float64"), dtype="float64", mode="valid"),
        case_of((2, 2100), Spec(7, "complex64")),
        case_of(2100, Spec((2, 70), "complex64"), dtype="complex64"),
    )
    kernel = Spec(3, "float32")
    refusals = (
        Refusal(case_of(8, kernel, dtype="int16"), InvalidTypeError, "x has dtype int16"),
        Refusal(case_of(8, Spec(0, "float32")), InvalidValueError, "at least one sample"),
        Refusal(case_of((2, 8), Spec((3, 4), "float32")), InvalidValueError, "do not broadcast"),
        Refusal(case_of(8, kernel, mode="wrap"), InvalidValueError, "'valid'"),
        Refusal(case_of(8, Spec(MOST_TAPS + 1, "float32")), InvalidValueError, "longer operand"),
        Refusal(case_of((16000, 2), kernel), InvalidValueError, "pass x.T"),
    )
    return Samples(cases, refusals, (case_of((16, 160_000), Spec(8000, "float32")),))


CONVOLVE = OpDef.built_in(
    convolve,
    RESULT,
    infer=lambda call: (resolve(call).result,),
    reference=reference,
    flops=lambda call: resolve(call).flops(),
    make_samples=samples,
)
