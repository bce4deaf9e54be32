"""Linear algebra inside a vectorized function, against the operators and LAPACK."""

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.support import check, definite, normal
from tests.ops.linalg.support import conditioned, residual
from tests.support import assert_same_bits


def algebra(a, b):
    lower, square = np.linalg.cholesky(a), a + np.triu(a, 1)[::-1]
    return (
        *(np.linalg.solve(square, b), np.linalg.solve(square, b[:, 0]), np.linalg.inv(square)),
        *(np.linalg.det(square), *np.linalg.slogdet(square), dynops.logdet(a), lower),
        dynops.cholesky(a, upper=True),
        dynops.solve_triangular(a, b, upper=False),
        dynops.solve_triangular(a, b[:, 0], upper=True, unitriangular=True),
        np.linalg.solve(np.stack([a, square]), b[None]),
    )


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, "float64"), (3, "complex64"), (4, "float32"), (13, "complex128")]
)
def test_results(n, dtype):
    check(algebra, definite((11, n, n), dtype), normal((11, n, 2), dtype, 1), ulps=256)


solve = dynops.vectorize(np.linalg.solve, signature="(n,n),(n,k)->(n,k)")
determinants = dynops.vectorize(
    lambda a: (*np.linalg.slogdet(a), np.linalg.det(a)), signature="(n,n)->(),(),()"
)


@pytest.mark.parametrize("n", [4, 13])
@pytest.mark.parametrize("scaled", ["nothing", "rows", "columns"])
def test_residuals_are_lapacks(n, scaled):
    a, b = conditioned(50, n, "float32", 1e5), normal((50, n, 2), "float32")
    scales = np.exp2(np.random.default_rng(0).integers(-20, 20, (50, n, 1))).astype("float32")
    rows, columns = (scales if scaled == side else np.float32(1) for side in ("rows", "columns"))
    x = solve(
        a * rows * np.swapaxes(columns, -1, -2) if scaled == "columns" else a * rows, b * rows
    )
    assert residual(a, x * columns, b).max() < 2


def wilkinson(n):
    a = np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[:, -1] = 1
    return a


EXTREME = [
    *(scale * np.array([[2, 1], [1, 3]]) for scale in (1e-30, 1e-42, 1e38)),
    *(
        [[3e38, 3e38], [-3e38, 3e38]],
        [[1e30, 1e30], [1e-30, 2e-30]],
        [[1e-30, 1e30], [2e-30, 1e30]],
    ),
    *([[1, 2], [1, 1e8]], [[0, 1], [1, 0]], [[1, 2], [2, 4]], [[41, 1], [41, 1]], [[0, 1], [0, 2]]),
    *([[0, 0], [0, 0]], [[1, np.nan], [0, 1]], [[np.inf, 0], [0, -1]]),
]


@pytest.mark.parametrize(
    "a", [EXTREME, [wilkinson(13), 1e-30 * np.eye(13)[::-1], np.ones((13, 13))]]
)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
def test_extreme_matrices_are_as_for_the_operators(a, dtype):
    a = (
        np.array(a, dtype)
        if dtype != "complex64"
        else np.array([x for x in a if np.isfinite(x).all()], dtype)
    )
    b = a[..., :1].copy()
    for found, expected in zip(determinants(a), (*dynops.slogdet(a), dynops.det(a)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    unchecked = dynops.vectorize(np.linalg.solve, signature="(n,n),(n,k)->(n,k)", check=False)
    np.testing.assert_allclose(unchecked(a, b), dynops.solve(a, b, check=False), atol=1e-6)
    for index, own in enumerate(a):
        assert_same_bits(unchecked(own, b[index]), unchecked(a, b)[index])


def test_the_first_failure_is_named_with_its_line():
    def twice(a):
        lower = np.linalg.cholesky(a)
        return np.linalg.inv(a) + lower + dynops.inv(0 * a, check=False)[0, 0] ** 0

    a = np.tile(np.eye(2), (2, 20, 1, 1))
    a[1, 11:] = 0
    with pytest.raises(
        np.linalg.LinAlgError, match=r"item \[1, 11\] has a matrix that is not pos"
    ) as caught:
        dynops.vectorize(twice, signature="(n,n)->(n,n)")(a)
    assert caught.value.index == (1, 11)
    assert "lower = np.linalg.cholesky(a)" in str(caught.value)
    found = dynops.vectorize(twice, signature="(n,n)->(n,n)", check=False)(a)
    assert np.isnan(found).all((2, 3)).tolist() == [[False] * 20, [False] * 11 + [True] * 9]


def test_right_hand_sides_along_a_dynamic_axis():
    def whitened(a, points):
        lower = dynops.solve_triangular(a, points.T, upper=False)
        return np.linalg.solve(a, points.T).T + lower.T

    a, points = normal((5, 3, 3), "float64") + 4 * np.eye(3), normal((5, 70, 3), "float64")
    found = dynops.vectorize(whitened, signature="(d,d),(t,d)->(t,d)", dynamic="t")(a, points)
    np.testing.assert_allclose(found, [*map(whitened, a, points)], atol=1e-14)
