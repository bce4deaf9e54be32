"""Vectorized functions that several test files share, and that `dynops.load` can find."""

import numpy as np

import dynops
from tests.kit.vectorize.support import definite, normal


@dynops.vectorize(signature="(n,n),(n),()->(n),()")
def solved(a, b, scale):
    x = np.linalg.solve(a, b) * scale
    return x, x @ b


@dynops.vectorize(signature="(t,n),(n)->(t,n),(n)", dynamic="t", summed=1)
def smoothed(xs, rate):
    def step(mean, x):
        mean = mean + np.tanh(rate) * (x - mean)
        return mean, mean

    last, means = dynops.scan(step, np.zeros_like(rate), xs)
    return means, last


@dynops.vectorize(signature="(n),(n)->(n)")
def blend(z, w):
    return z * w.conj() + np.abs(z).sum()


def arguments(function, batch=(21,), dtype="float32"):
    """Arguments for one of the functions above."""
    if function is solved:
        vectors, scales = normal((*batch, 3), dtype, 1), normal(batch, dtype, 2)
        return definite((*batch, 3, 3), dtype), vectors, scales
    if function is smoothed:
        return normal((*batch, 19, 2), dtype), abs(normal((*batch, 2), dtype, 1))
    dtype = np.result_type(dtype, "complex64")
    return normal((*batch, 5), dtype), normal((*batch, 5), dtype, 1)


ALL = solved, smoothed, blend
