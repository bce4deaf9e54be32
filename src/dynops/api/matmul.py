"""The matrix product in one call."""

from typing import Any

import numpy as np

from dynops.api.planning import call
from dynops.core.spec import spec_of
from dynops.ops.matmul.op import MATMUL
from dynops.ops.matmul.packed import PROTOTYPE, PackedMatrix, pack_matrix
from dynops.runtime.arrays import as_input, scalar_if_0d


def matmul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """The matrix product, with NumPy's rules for 1-D operands and batches.

    Args:
        a: Shape (..., M, K) or (K,): float16, bfloat16, float32 or float64, with any strides.
        b: Shape (..., K, N) or (K,), or the result of `dynops.pack`.
        transpose_a: Swap the last two axes of `a` first.
        transpose_b: Swap the last two axes of `b` first.
        out_dtype: What the sums are rounded to, once. Default: the operands' common dtype.
            They are accumulated in float64 if an operand is float64, else in float32.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., M, N): a tensor if `a` is one, else a NumPy array.
    """
    attributes = {"transpose_a": transpose_a, "transpose_b": transpose_b, "out_dtype": out_dtype}
    result = call(MATMUL, (a, b), attributes, out)
    return scalar_if_0d(result) if out is None else result


def pack(b: Any, *, transpose: bool = False) -> PackedMatrix:
    """Copy a constant right operand of `matmul` into the order in which its kernels read.

    `b` has shape (K, N), or (N, K) with `transpose`. The copy keeps its dtype, and gives the same
    bits as `b` itself at any M.
    """
    arguments = PROTOTYPE.bind((b,), {"transpose": transpose})
    matrix = as_input(b, "pack", "b")
    checked = PROTOTYPE.check(arguments | {"b": spec_of(matrix)})
    assert isinstance(matrix, np.ndarray)  # the prototype has refused every other format
    return pack_matrix(matrix.T if checked.attributes["transpose"] else matrix)
