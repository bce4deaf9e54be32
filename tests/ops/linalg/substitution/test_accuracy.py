"""Residuals beside those of LAPACK in the same precision, which SciPy reaches."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import dynops
from tests.ops.linalg.support import DTYPES, SIZES, adjoint, by_lu, conditioned, residual
from tests.support import assert_same_bits, random, relative_error, skip_unless_wider, spread_out

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")


def assert_as_good(ours, lapacks):
    assert ours.mean() <= max(1.5 * lapacks.mean(), 0.5), (ours, lapacks)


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

    skip_unless_wider(dtype)  # these residuals are as small as the rounding of their own product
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
    nan_where_unused = np.where(is_used & ~is_one, factor, np.nan)
    x = dynops.solve_triangular(nan_where_unused, b, upper=upper, unitriangular=unit)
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
