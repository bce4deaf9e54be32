"""`matmul` inside a vectorized function."""

from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType


def matmul(
    dtype: DType,
    a: Traced,
    b: Traced,
    bias: Traced | None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    **_: object,
) -> Traced:
    product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
    return (product if bias is None else product + bias).astype(dtype, copy=False)  # type: ignore[no-any-return]


MATMUL = matmul
