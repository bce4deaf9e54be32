"""`expm` inside a vectorized function: scaling, Taylor's series, and squaring.

What is squared is the exponential less the identity. Added to the identity, a small entry would
lose its digits, and each squaring would double that error.
"""

import math

import numpy as np

from dynops.compiler.items.control import repeat
from dynops.compiler.items.recording import running_trace
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import normaliser, sizes_of

LARGEST_NORM = 0.78  # up to this, the series is right to the last bit
POWERS = {4: 3, 8: 4}  # by a real number's size. The series has the square of so many terms
HEADROOM = 2.0**-8  # a norm that is multiplied by this cannot overflow


def _series(x: Array) -> Array:
    """exp(x) - I, by Paterson and Stockmeyer's scheme, which is Horner's in a power of x."""
    count, powers = POWERS[x.real.dtype.itemsize], [x]
    while len(powers) < count:
        powers.append(powers[-1] @ x)
    total = None
    for first in reversed(range(0, count**2, count)):
        terms = [power * (1 / math.factorial(first + k)) for k, power in enumerate(powers, 1)]
        terms += [] if total is None else [powers[-1] @ total]
        total = sum(reversed(terms[:-1]), terms[-1])
    assert total is not None
    return total


def _squared(ones: Array, rest: Array) -> tuple[Array, Array]:
    """Square the matrix diag(ones) + rest, and give it in the same form.

    A diagonal entry that has decayed gives up its 1, or its own digits would be lost.
    """
    has_decayed = ones * (rest.diagonal(0, -2, -1).real < -0.5)
    rest, ones = _with_diagonal(rest, has_decayed), ones - has_decayed
    return ones, (ones[..., None] + ones[..., None, :]) * rest + rest @ rest


def _with_diagonal(x: Array, more: Array) -> Array:
    return x + more[..., None] * np.eye(x.shape[-1], dtype=more.dtype)


def expm(dtype: DType, a: Array) -> Array:
    a = a.astype(dtype, copy=False)
    if not a.shape[-1]:
        return a
    norm = (sizes_of(a) * HEADROOM).sum(-2, keepdims=True).max(-1, keepdims=True)
    is_finite = norm < math.inf
    scale = np.where(is_finite, np.minimum(normaliser(norm * (2 / LARGEST_NORM)) * HEADROOM, 1), 1)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        scale, ones, rest = carry
        new_ones, new_rest = _squared(ones, rest)
        if a.ndim > 2:  # the matrices of a stack stop one by one
            new_ones = np.where(scale[..., 0] < 1, new_ones, ones)
            new_rest = np.where(scale < 1, new_rest, rest)
        return np.minimum(scale * 2, 1), new_ones, new_rest

    first: tuple[Array, ...] = scale, np.ones_like(a.real[..., 0]), _series(a * scale)
    most = np.finfo(dtype).maxexp - int(math.log2(HEADROOM))
    _, (_, ones, rest) = repeat(running_trace(), lambda x: (x[0] < 1).any(), step, first, most)
    nan = complex(math.nan, math.nan) if np.iscomplexobj(a) else math.nan
    return np.where(is_finite, _with_diagonal(rest, ones), nan)


EXPM = expm
