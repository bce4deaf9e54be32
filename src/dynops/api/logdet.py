"""Log-determinants in one call."""

from typing import Any, NamedTuple

from dynops.api.planning import call
from dynops.ops.logdet.op import LOGDET, SLOGDET
from dynops.runtime.arrays import scalar_if_0d


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def logdet(a: Any, *, out: Any = None) -> Any:
    """The logarithm of each matrix's determinant: -inf if that is zero, NaN if it is negative.

    Args:
        a: Shape (..., n, n), with any strides. Halves give float32, and integers float64.
            A complex matrix gives the complex logarithm.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (...): a tensor if `a` is one, else a NumPy array, or a scalar for one matrix.
    """
    result = call(LOGDET, (a,), {}, out)
    return scalar_if_0d(result) if out is None else result


def slogdet(a: Any, *, out: Any = None) -> SlogdetResult:
    """Each determinant as `sign * exp(logabsdet)`. A singular matrix gives (0, -inf).

    Args:
        a: As for `logdet`. The sign of a complex matrix is a complex number of modulus 1.
        out: A tuple of two arrays to write the results to.
    """
    sign, log = call(SLOGDET, (a,), {}, out)
    if out is None:
        sign, log = scalar_if_0d(sign), scalar_if_0d(log)
    return SlogdetResult(sign, log)
