"""The matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import COMPLEXES, REALS, Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import MAYBE_CONJUGATE, Formatted, Spec
from dynops.ops.matmul.settings import PACKED, resolve, result_spec
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

DTYPES = (*REALS, *COMPLEXES)
Shape = tuple[int, ...]


@one_call
def matmul(
    a: Annotated[ArrayT | NumpyLike, Operand(DTYPES, min_rank=1, formats=MAYBE_CONJUGATE)],
    b: Annotated[
        ArrayLike | Formatted, Operand(DTYPES, min_rank=1, formats=(*MAYBE_CONJUGATE, PACKED))
    ],
    *,
    bias: Annotated[ArrayLike | None, Operand(DTYPES)] = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: Annotated[object, Attribute(type=np.dtype, choices=DTYPES)] = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The matrix product, with NumPy's rules for 1-D operands and batches.

    Args:
        a: Shape (..., M, K) or (K,): of any real or complex float dtype, with any strides.
        b: Shape (..., K, N) or (K,), or the result of `dynops.pack`.
        bias: Added to the sums, in their dtype, before they are rounded. It broadcasts to the
            result: shape (N,) has a number for each column.
        transpose_a: Swap the last two axes of `a` first.
        transpose_b: Swap the last two axes of `b` first.
        out_dtype: What the sums are rounded to, once. Default: the operands' common dtype.
            They are accumulated in float64 if an operand has that precision, else in float32.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., M, N): a tensor if `a` is one, else a NumPy array.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    return (result_spec(call),)


def flops(call: Call) -> int:
    result = result_spec(call)
    return 2 * parts(result.dtype) ** 2 * result.size * resolve(call, result).k


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    def operand(name: str) -> Array:
        array = inputs[name]
        is_transposed = call.attributes[f"transpose_{name}"] and array.ndim > 1
        return array.swapaxes(-1, -2) if is_transposed else array

    return (np.asarray(operand("a") @ operand("b") + inputs.get("bias", 0)),)


def _case(
    a: Shape,
    b: Shape,
    dtype: str = "float32",
    b_dtype: str = "",
    bias: Shape | None = None,
    **attributes: object,
) -> Case:
    biases = () if bias is None else (Spec(bias, dtype),)
    return Case((Spec(a, dtype), Spec(b, b_dtype or dtype), *biases), attributes)


def samples() -> Samples:
    cases = (  # large, few rows, one column, tiny items, a long K, and complex
        _case((131, 300), (300, 277)),
        _case((300, 131), (277, 300), "float16", transpose_a=True, transpose_b=True),
        _case((40, 301), (301, 150), "bfloat16"),  # paired, where the CPU can
        _case((2, 1, 50, 70), (3, 70, 150), "float64"),
        _case((3, 601), (601, 333), "float16", bias=(333,)),
        _case((3, 2500), (333, 2500), "float32", "float16", transpose_b=True),
        _case((500, 301), (301,)),
        _case((7, 601), (333, 601), "float16", transpose_b=True),
        _case((100, 7, 5), (100, 5, 11)),
        _case((100, 9, 33), (100, 6, 33), "float16", transpose_b=True, out_dtype="float32"),
        _case((5, 7, 5), (5, 11), bias=(5, 1, 11)),
        _case((21, 30_000), (30_000, 19)),
        _case((9000,), (9000,), "float64"),
        _case((2, 0), (0, 3)),
        _case((3, 37, 21), (37, 45), "complex64", bias=(45,), transpose_a=True),
        _case((50, 4, 5), (50, 5, 3), "float32", "complex128", out_dtype="complex64"),
    )
    refusals = (
        Refusal(Case((Spec((2, 2), "float32"), None)), MissingArgumentError, "b is required"),
        Refusal(_case((2, 2), (2, 2), "int32"), InvalidTypeError, "a has dtype int32"),
        Refusal(_case((2,), (2,), out_dtype="complex64"), InvalidValueError, "product is real"),
        Refusal(_case((), (2, 2)), InvalidValueError, "at least 1-D"),
        Refusal(_case((2, 3), (4, 5)), InvalidValueError, "a has 3 columns, but b has 4 rows"),
        Refusal(_case((2, 3), (5, 3)), InvalidValueError, "Try transpose_b=True"),
        Refusal(_case((2, 1, 1), (3, 1, 1)), InvalidValueError, "do not broadcast"),
        Refusal(_case((2, 2), (2, 3), bias=(2,)), InvalidValueError, "its shape is (3,)"),
        Refusal(_case((2, 2), (2, 2), transpose_a=1), InvalidTypeError, "True or False"),
        Refusal(_case((2, 2), (2, 2), out_dtype="int8"), InvalidValueError, "'float32'"),
        Refusal(_case((2, 2), (2, 2), out_dtype="real"), InvalidTypeError, "must be a dtype"),
    )
    workloads = (
        _case((1024, 1024), (1024, 1024), "float16"),
        _case((32, 4096), (4096, 4096), "float16"),
        _case((512, 512), (512, 512)),
    )
    return Samples(cases, refusals, workloads)


MATMUL = OpDef.built_in(
    matmul, Operand(DTYPES), infer=infer, reference=reference, flops=flops, make_samples=samples
)
