"""`matmul` inside a vectorized function."""

from dynops.core.dtypes import Array, DType


def matmul(
    dtype: DType,
    a: Array,
    b: Array,
    bias: Array | None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    **_: object,
) -> Array:
    product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
    return (product if bias is None else product + bias).astype(dtype, copy=False)


MATMUL = matmul
