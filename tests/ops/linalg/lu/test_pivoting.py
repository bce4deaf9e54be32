"""Badly scaled matrices and growing pivots, seen through `solve` and `inv`."""

import numpy as np
import pytest

import dynops
from tests.ops.linalg.support import by_lu, conditioned, residual, wilkinson
from tests.support import assert_same_bits, random, relative_error

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [9, 60, 200])
def test_rows_and_columns_of_any_scale(n, dtype):
    reach, rng = np.finfo(dtype).maxexp - 28, np.random.default_rng(0)
    a, b = conditioned(1, n, dtype, 3)[0], random((n, 5), dtype)
    exact, tolerance = np.linalg.solve(a.astype(complex), b), 8 * n**0.5 * np.finfo(dtype).eps
    scales = np.ldexp(np.ones((n, 1), a.real.dtype), rng.integers(-reach, reach, (n, 1)))
    assert relative_error(dynops.solve(scales * a, scales * b), exact) < tolerance
    half = np.sqrt(scales)
    assert relative_error(half * dynops.solve(a * half.T, b), exact) < tolerance
    assert relative_error(dynops.inv(a * half.T) * half @ b, exact) < tolerance


@pytest.mark.parametrize("n", [15, 60, 200])
@pytest.mark.parametrize("turned", [False, True])
def test_pivots_that_would_grow(n, turned):
    a = (wilkinson(n).T if turned else wilkinson(n)).astype("float32")
    b = random((n, 2))
    assert residual(a, dynops.solve(a, b), b) < 2


@pytest.mark.parametrize("n", [8, 60, 200])
@pytest.mark.parametrize("turned", [False, True])
def test_a_triangle_loses_nothing_to_pivoting(n, turned):
    """Its inverse has the entries 2^k, which only plain substitution finds exactly."""
    a = np.eye(n) - 2 * np.eye(n, k=1)
    exact = np.triu(2.0 ** (np.arange(n) - np.arange(n)[:, None]))
    np.testing.assert_array_equal(dynops.inv(a.T if turned else a), exact.T if turned else exact)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("n", [2, 9, 60, 200])
@pytest.mark.parametrize("large", [1e8, 1e17, 1e30])
def test_a_small_unknown_beside_a_large_column_or_row(n, dtype, large):
    """Each system sits in an identity. The largest scale is out of the fast strategies' range."""
    for corner, b, x in (
        ([[1, 2], [1, large]], [1, 2], [1 - 2 / (large - 2), 1 / (large - 2)]),
        ([[1, 3], [1, large]], [1, 2], [1 - 3 / (large - 3), 1 / (large - 3)]),
        ([[3, 2 * large], [1, 1]], [2 * large, 2], 1 + np.array([3, -3]) / (2 * large - 3)),
    ):
        a, padding = np.eye(n, dtype=dtype), [1] * (n - 2)
        a[:2, :2] = corner
        found = dynops.solve(a, np.array(b + padding, dtype))
        np.testing.assert_allclose(found, [*x, *padding], rtol=4 * np.finfo(dtype).eps)


def scaled(side, n, count, rng):
    """Random matrices with some zeros, whose rows or columns span eight decades."""
    a = rng.standard_normal((count, n, n)) * (rng.random((count, n, n)) < 0.7)
    a += np.eye(n)[rng.permutation(n)]
    return a * 10 ** rng.uniform(-4, 4, (count, n, 1) if side == "rows" else (count, 1, n))


def vandermonde(ends, n, count, rng):
    nodes = np.linspace(*ends, n) + rng.uniform(-1, 1, (count, n)) * (ends[1] - ends[0]) / (4 * n)
    return nodes[..., None] ** np.arange(n)[::-1]


@pytest.mark.parametrize(
    ("make", "kind", "n"),
    [
        *((scaled, side, n) for side in ("rows", "columns") for n in (3, 16, 60, 170)),
        *((vandermonde, ends, n) for ends in ((1, 30), (-1, 1), (-5, 5)) for n in (5, 9)),
    ],
)
def test_badly_scaled_matrices_lose_no_more_than_in_lapack(make, kind, n):
    rng = np.random.default_rng(n)
    a = make(kind, n, max(30, 2000 // n), rng).astype("float32")
    exact = np.linalg.inv(a.astype("float64"))
    # In units that make each row and column of the inverse count alike.
    units = abs(exact).max(1 if kind == "rows" else 2, keepdims=True)
    ours, lapacks = (
        np.median(abs((x - exact) / units).max((1, 2)))
        for x in (dynops.inv(a), by_lu(a, np.eye(n, dtype="float32")))
    )
    assert ours <= max(2 * lapacks, 4 * np.finfo("float32").eps)


@pytest.mark.parametrize("n", [3, 7, 60])
def test_weights_for_one_matrix_leave_the_bits_of_the_others(n):
    rng = np.random.default_rng(0)
    a = np.stack([scaled("rows", n, 9, rng), scaled("columns", n, 9, rng), random((9, n, n))], 1)
    a = a.reshape(-1, n, n).astype("float32")
    assert_same_bits(dynops.inv(a), np.stack([*map(dynops.inv, a)]))
    assert_same_bits(dynops.slogdet(a)[1], np.stack([dynops.slogdet(m)[1] for m in a]))
