"""Conversion between image layouts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, Array
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import Spec
from dynops.ops.convert_layout.settings import AXES, BLOCKED, lengths, result_spec
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

DTYPES = ("bool", *INTEGERS, *REALS, *COMPLEXES)
Layout = Annotated[str, Attribute(choices=(*AXES,))]


@one_call
def convert_layout(
    x: Annotated[ArrayT | NumpyLike, Operand(DTYPES, min_rank=4, max_rank=5)],
    source: Layout,
    target: Layout,
    *,
    c0: Annotated[int, Attribute(minimum=1)] = 16,
    channels: Annotated[int | None, Attribute(minimum=0, is_length=True)] = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """Copy a batch of images from one layout to another, bit for bit.

    Args:
        x: An array in the `source` layout, of any numeric dtype and with any strides.
        source: "NCHW", "NHWC" or "NC1HWC0". The last has the channels in `ceil(C / c0)` blocks
            of `c0`, padded with zeros.
        target: One of the same.
        c0: The channels in a block.
        channels: C, which must be given on the way back from "NC1HWC0".
        out: An array to write the result to, with any strides.

    Returns:
        A new array in C order: a tensor if `x` is one, else a NumPy array.
    """


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    x, source, target = inputs["x"], call.attributes["source"], call.attributes["target"]
    n, c, c1, c0, h, w = (lengths(call)[axis] for axis in ("N", "C", "C1", "C0", "H", "W"))
    if source == BLOCKED:
        nchw = x.transpose(0, 1, 4, 2, 3).reshape(n, c1 * c0, h, w)[:, :c]
    else:
        nchw = x.transpose([source.index(axis) for axis in "NCHW"])
    if target != BLOCKED:
        return (nchw.transpose(["NCHW".index(axis) for axis in target]),)
    padded = np.zeros((n, c1 * c0, h, w), x.dtype)
    padded[:, :c] = nchw
    return (padded.reshape(n, c1, c0, h, w).transpose(0, 1, 3, 4, 2),)


def _case(shape: tuple[int, ...], dtype: str, source: str, target: str, **more: object) -> Case:
    return Case((Spec(shape, dtype),), {"source": source, "target": target, **more})


def samples() -> Samples:
    cases = (
        _case((2, 70, 37, 41), "float32", "NCHW", "NHWC"),
        _case((2, 37, 41, 70), "float16", "NHWC", "NCHW"),
        _case((2, 3, 101, 99), "int8", "NCHW", "NHWC"),
        _case((2, 101, 99, 3), "float32", "NHWC", "NCHW"),
        _case((2, 35, 21, 23), "float16", "NCHW", "NC1HWC0"),
        _case((2, 21, 23, 35), "float64", "NHWC", "NC1HWC0", c0=8),
        _case((2, 3, 21, 23, 16), "float32", "NC1HWC0", "NCHW", channels=41),
    )
    plain = partial(_case, (1,) * 4, "int8", "NCHW")

    def blocked(blocks: int, width: int, **more: object) -> Case:
        return _case((1, blocks, 1, 1, width), "int8", BLOCKED, "NCHW", **more)

    refusals = (
        Refusal(Case((Spec((1,) * 4, "float32"),)), MissingArgumentError, "source is required"),
        Refusal(_case((1,) * 4, "U1", "NCHW", "NHWC"), InvalidTypeError, "x has dtype <U1"),
        Refusal(_case((1,) * 5, "int8", "NCHW", "NHWC"), InvalidValueError, "has 4 axes"),
        Refusal(plain("nhwc"), InvalidValueError, "'NHWC'"),
        Refusal(plain("NC1HWC0", c0=0), InvalidValueError, "at least 1"),
        Refusal(plain("NHWC", channels=3), InvalidValueError, "x has 1"),
        Refusal(blocked(1, 16), MissingArgumentError, "channels"),
        Refusal(blocked(1, 8, channels=8), InvalidValueError, "c0=8"),
        Refusal(blocked(2, 16, channels=16), InvalidValueError, "x has 2"),
    )
    workloads = (
        _case((8, 64, 56, 56), "float32", "NCHW", "NHWC"),
        _case((8, 256, 28, 28), "float16", "NCHW", "NC1HWC0"),
    )
    return Samples(cases, refusals, workloads)


CONVERT_LAYOUT = OpDef.built_in(
    convert_layout,
    Operand(DTYPES),
    infer=lambda call: (result_spec(call),),
    reference=reference,
    flops=lambda call: 0,
    make_samples=samples,
)
