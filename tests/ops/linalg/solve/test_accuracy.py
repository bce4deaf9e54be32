"""Residuals beside those of LAPACK in the same precision, which SciPy reaches."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops.core.spec import spec_of
from tests.ops.linalg.solve.support import DTYPES, SIZES, adjoint, conditioned, residual, wilkinson
from tests.support import assert_same_bits, guarded, random, relative_error, spread_out

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")


def assert_as_good(ours, lapacks):
    assert ours.mean() <= max(1.5 * lapacks.mean(), 0.5), (ours, lapacks)


def by_lu(a, b):
    return np.stack([scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), b) for m in a])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [4, 19, 60, 170])
@pytest.mark.parametrize("digits_lost", [0, 0.5, 1])
def test_residuals_up_to_a_condition_of_one_over_eps(n, dtype, digits_lost):
    count, condition = max(1, 100 // n), float(np.finfo(dtype).eps) ** -digits_lost
    a, b, identity = (
        conditioned(count, n, dtype, condition),
        random((n, 3), dtype),
        np.eye(n, dtype=dtype),
    )
    a = a[np.isfinite(by_lu(a, b)).all((1, 2)) & (dynops.slogdet(a).sign != 0)]
    assert_as_good(residual(a, dynops.solve(a, b), b), residual(a, by_lu(a, b), b))
    some = np.s_[..., :: -(-n // 8)]
    ours, theirs = (
        residual(a, x[some], identity[some]) for x in (dynops.inv(a), by_lu(a, identity))
    )
    assert_as_good(ours, theirs)

    triangle = np.linalg.qr(a)[1]
    theirs = np.stack([scipy.linalg.solve_triangular(m, b) for m in triangle])
    ours = dynops.solve_triangular(triangle, b, upper=True)
    assert_as_good(residual(triangle, ours, b), residual(triangle, theirs, b))

    a = conditioned(count, n, dtype, max(1, condition / 16), definite=True)  # still so once rounded
    factors = dynops.cholesky(a), np.stack([scipy.linalg.cholesky(m, lower=True) for m in a])
    assert_as_good(*(residual(f, adjoint(f)[some], a[some]) for f in factors))


@given(
    n=st.sampled_from(SIZES),
    count=st.sampled_from([1, 2, 17]),
    k=st.sampled_from([1, 2, 3, 7, 16, 33, 67]),
    dtype=st.sampled_from(DTYPES),
    upper=st.booleans(),
    unit=st.booleans(),
)
def test_any_sizes(n, count, k, dtype, upper, unit):
    count, tolerance = count if n < 60 else min(count, 2), 8 * n**0.5 * np.finfo(dtype).eps
    a, b = conditioned(count, n, dtype, 3), random((count, n, k), dtype)
    assert relative_error(dynops.solve(a, b), np.linalg.solve(a.astype(complex), b)) < 2 * tolerance
    assert relative_error(dynops.inv(a), np.linalg.inv(a.astype(complex))) < 2 * tolerance

    a = conditioned(count, n, dtype, 3, definite=True)
    is_used = np.tri(n, dtype=bool).T if upper else np.tri(n, dtype=bool)
    factor = dynops.cholesky(np.where(is_used, a, np.nan), upper=upper)
    exact = np.linalg.cholesky(a.astype(complex))
    assert relative_error(factor, adjoint(exact) if upper else exact) < tolerance
    assert not factor[:, ~is_used].any()

    is_one = np.eye(n, dtype=bool) & unit
    spoilt = np.where(is_used & ~is_one, factor, np.nan)
    x = dynops.solve_triangular(spoilt, b, upper=upper, unitriangular=unit)
    exact = np.linalg.solve(np.where(is_one, 1, factor).astype(complex), b)
    assert relative_error(x, exact) < tolerance


def lower(a, b, **options):
    return dynops.solve_triangular(a, b, upper=False, **options)


@pytest.mark.parametrize("function", [dynops.solve, lower])
@pytest.mark.parametrize(("n", "dtype"), [(5, "float32"), (7, "complex128"), (110, "float64")])
def test_a_column_has_the_same_bits_in_any_company(function, n, dtype):
    a, b = conditioned(19, n, dtype, 3, definite=True), random((19, n, 70), dtype)
    x = function(a, b)
    assert_same_bits(function(a, b[..., 67:]), x[..., 67:].copy())
    assert_same_bits(function(a[18], b[18, :, 5]), x[18, :, 5].copy())
    assert_same_bits(function(a[18], b[18].T[..., None])[..., 0].T.copy(), x[18])
    assert_same_bits(
        function(a[:, None], np.stack([b, b], 1)[..., :3])[:, 1].copy(), x[..., :3].copy()
    )
    assert_same_bits(function(spread_out(a), spread_out(b)), x)


@pytest.mark.parametrize("n", [6, 70, 200])
def test_an_inverse_is_the_solution_for_the_identity(n):
    a = random((3, n, n))
    np.testing.assert_array_equal(dynops.inv(a), dynops.solve(a, np.eye(n, dtype="float32")))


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
def test_a_triangle_is_not_spoilt_by_pivoting(n, turned):
    """Its inverse has the entries 2^k, which only plain substitution finds exactly."""
    a = np.eye(n) - 2 * np.eye(n, k=1)
    exact = np.triu(2.0 ** (np.arange(n) - np.arange(n)[:, None]))
    np.testing.assert_array_equal(dynops.inv(a.T if turned else a), exact.T if turned else exact)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_a_few_columns_get_the_bits_of_many_through_a_large_triangle(dtype, upper, order):
    for n in (97, 128, 192, 301):
        a = guarded(spec_of(np.empty((n, n), dtype, order)), at_end=n % 2)
        a[...] = random((n, n)) / n + 3 * np.eye(n)
        a[np.tri(n, k=-1, dtype=bool)[:: 1 if upper else -1, :: 1 if upper else -1]] = np.nan
        b = random((n, 20), dtype)
        many = dynops.solve_triangular(a, b, upper=upper)
        assert np.isfinite(many).all()
        for count in (1, 2, 4):
            few = dynops.solve_triangular(a, b[:, :count], upper=upper)
            assert_same_bits(few, many[:, :count].copy())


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
