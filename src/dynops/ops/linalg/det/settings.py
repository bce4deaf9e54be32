"""The results of the three determinant operators."""

from typing import Generic, NamedTuple

from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.settings import real_dtype, result_dtype, square_input
from dynops.runtime.arrays import ArrayT


class SlogdetResult(NamedTuple, Generic[ArrayT]):
    """What `slogdet` returns."""

    sign: ArrayT
    logabsdet: ArrayT


def result_specs(call: Call) -> tuple[Spec, ...]:
    """One number for each matrix, and for `slogdet` a second one that is always real."""
    a = square_input(call)
    first = Spec(a.shape[:-2], result_dtype(a.dtype))
    if call.operator != "slogdet":
        return (first,)
    return first, Spec(first.shape, real_dtype(a.dtype))
