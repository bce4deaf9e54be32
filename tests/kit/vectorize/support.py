"""Holding a vectorized function to NumPy's own run of it."""

import numpy as np
import pytest

import dynops

needs_numpy_2 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="NumPy 1 promotes scalars by their values"
)


def normal(shape, dtype="float64", seed=0):
    """Normal random numbers, or integers of one digit."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        least, limit = -9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10
        return rng.integers(least, limit, shape).astype(dtype)
    values = rng.normal(size=shape)
    return np.asarray(values + 1j * rng.normal(size=shape) if dtype.kind == "c" else values, dtype)


def definite(shape, dtype="float64", seed=0):
    root = normal(shape, dtype, seed)
    return root @ root.swapaxes(-1, -2).conj() / shape[-1] + np.eye(shape[-1], dtype=dtype)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_close(found, expected, ulps=64):
    """Errors count against an array's largest number, since sums may cancel."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = ulps * np.finfo(expected.dtype).eps
    size = abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * size)


def signature_for(function, arrays, dynamic=None):
    """A signature for arrays with one batch axis. An axis of the length `dynamic` is named t."""

    def cores(items):
        names = (("t" if n == dynamic else f"n{n}" for n in np.shape(x)) for x in items)
        return ",".join(f"({','.join(own)})" for own in names)

    items = [array[0].copy() for array in arrays]
    with np.errstate(all="ignore"):
        return f"{cores(items)}->{cores(as_tuple(function(*items)))}"


def check(function, *arrays, dynamic=None, ulps=64):
    """Compare a function of items with `numpy.vectorize`, and return its results."""
    signature = signature_for(function, arrays, dynamic)
    ours = dynops.vectorize(function, signature=signature, dynamic=["t"] * bool(dynamic))
    with np.errstate(all="ignore"):
        expected = np.vectorize(function, signature=signature)(*arrays)
    found = as_tuple(ours(*arrays))
    for index, pair in enumerate(zip(found, as_tuple(expected), strict=True)):
        try:
            assert_close(*pair, ulps)
        except AssertionError as error:
            error.add_note(f"in result {index}")
            raise
    return found
