"""The decompositions on hard matrices, by residual and orthogonality, beside LAPACK."""

import numpy as np
import pytest

import dynops
from tests.ops.linalg.orthogonal.support import (
    assert_beside_lapack,
    by_lapack,
    hard_hermitian,
    hard_matrices,
    misfit,
    skewness,
    wide,
)
from tests.ops.linalg.support import adjoint
from tests.support import THOROUGH, assert_same_bits, random


def sizes(quick, slow):
    if THOROUGH:
        shapes = {case[:-1] for case in (*quick, *slow)}
        return [(*shape, dtype) for shape in sorted(shapes) for dtype in "fdFD"]
    return [*quick, *(pytest.param(*case, marks=pytest.mark.slow) for case in slow)]


SQUARES = sizes(
    [(3, "f"), (9, "D")], [(1, "F"), (2, "d"), (3, "d"), (4, "f"), (4, "F"), (21, "f"), (64, "d")]
)
SHAPES = sizes(
    [(3, 3, "f"), (7, 12, "D")],
    [(1, 1, "F"), (2, 2, "d"), (3, 3, "d"), (1, 5, "d"), (4, 2, "F"), (40, 9, "f"), (64, 64, "f")],
)


def assert_largest_entries_are_positive(basis):
    sizes = abs(basis)
    is_largest = sizes >= sizes.max(-2, keepdims=True) * (1 - 8 * np.finfo(basis.dtype).eps)
    assert (is_largest & (basis.imag == 0) & (basis.real > 0)).any(-2).all()


def assert_alone_the_same(function, a, found):
    """A matrix has the same bits alone, and beside neighbours that take other numbers of sweeps."""
    order = np.random.default_rng(0).permutation(len(a))
    for whole, shuffled in zip(found, function(a[order]), strict=True):
        assert_same_bits(shuffled, whole[order])
    for index in range(0, len(a), 7):
        for whole, alone in zip(found, function(a[index]), strict=True):
            assert_same_bits(np.asarray(alone), np.asarray(whole[index]))


@pytest.mark.parametrize(("n", "dtype"), SQUARES)
def test_eigh(n, dtype):
    a = hard_hermitian(n, dtype)
    ours, theirs = dynops.eigh(a), by_lapack("eigh", a)
    residuals = (misfit(wide(v) * w[:, None] @ adjoint(wide(v)), a) for w, v in (ours, theirs))
    assert_beside_lapack(*residuals, dtype)
    assert_beside_lapack(skewness(ours[1]), skewness(theirs[1]), dtype)
    assert (np.diff(ours.eigenvalues) >= 0).all()
    assert_largest_entries_are_positive(ours.eigenvectors)
    assert_same_bits(dynops.eigvalsh(a), ours.eigenvalues)
    assert_alone_the_same(dynops.eigh, a, ours)


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_svd(m, n, dtype):
    a, k = hard_matrices(m, n, dtype), min(m, n)
    ours, theirs = dynops.svd(a), by_lapack("svd", a)
    products = (wide(u[..., :k]) * s[:, None] @ vh[:, :k] for u, s, vh in (ours, theirs))
    assert_beside_lapack(*(misfit(product, a) for product in products), dtype)
    assert_beside_lapack(skewness(ours.U), skewness(theirs[0]), dtype)
    assert_beside_lapack(skewness(adjoint(ours.Vh)), skewness(adjoint(theirs[2])), dtype)
    assert (np.diff(ours.S) <= 0).all()
    assert not np.signbit(ours.S).any()
    assert_largest_entries_are_positive(ours.U[..., :k])
    assert_same_bits(dynops.svdvals(a), ours.S)
    assert_alone_the_same(dynops.svd, a, ours)


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_qr(m, n, dtype):
    a = hard_matrices(m, n, dtype)
    ours, theirs = dynops.qr(a, "complete"), by_lapack("qr", a)
    assert_beside_lapack(*(misfit(wide(q) @ r, a) for q, r in (ours, theirs)), dtype)
    assert_beside_lapack(skewness(ours.Q), skewness(theirs[0]), dtype)
    diagonal = ours.R.diagonal(0, -2, -1)
    assert (diagonal == abs(diagonal)).all()
    assert not np.tril(ours.R, -1).any()
    assert_same_bits(dynops.qr(a, "r"), ours.R[:, :n].copy())
    assert_alone_the_same(lambda a: dynops.qr(a, "complete"), a, ours)


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_lstsq(m, n, dtype):
    a, eps = hard_matrices(m, n, dtype), np.finfo(dtype).eps
    b = random((m, 2), dtype, 5) / 4 * abs(a).max((1, 2), keepdims=True)
    x, residuals, rank, values = dynops.lstsq(a, b, rcond=(rcond := 1000 * float(eps)))
    exact_a, exact_b = (each.astype(np.result_type(dtype, "f8")) for each in (a, b))
    right = [*map(np.linalg.lstsq, exact_a, exact_b, [rcond] * len(a))]
    for index, (exact, _, exact_rank, exact_values) in enumerate(right):
        ratios = exact_values / (exact_values[0] or 1)
        np.testing.assert_allclose(values[index], exact_values, 0, 20 * eps * exact_values[0])
        if (abs(ratios - rcond) > 20 * eps).all():  # else rounding decides the rank
            assert rank[index] == exact_rank
            condition = 1 / ratios[exact_rank - 1] if exact_rank else 0
            allowed = 30 * eps * condition * (abs(exact).max() + condition)
            np.testing.assert_allclose(x[index], exact, 0, allowed, err_msg=index)
    is_usual = (abs(b).max((1, 2)) < 1e10) & (abs(b).max((1, 2)) > 1e-10)
    misses = np.linalg.norm((exact_b - exact_a @ x)[is_usual], axis=1)
    scale = (values[:, :1] * np.linalg.norm(x, axis=1) + abs(b).max(1))[is_usual]
    assert (abs(np.sqrt(residuals[is_usual]) - misses) <= 8 * eps * scale).all()
    assert_alone_the_same(lambda a: dynops.lstsq(a, b[0], rcond), a, dynops.lstsq(a, b[0], rcond))


@pytest.mark.parametrize("dtype", "fd")
def test_matrices_of_small_integers_converge(dtype):
    """Many have equal singular values, between which rounding kept an entry from vanishing."""
    a = np.random.default_rng(0).integers(-1, 2, (200_000, 4, 4)).astype(dtype)
    a[0] = [[-1, 0, 0, -1], [1, 1, -1, 0], [1, 0, 0, 1], [1, 1, 1, 0]]
    squares = (dynops.svdvals(a).astype(float) ** 2).sum(-1)
    np.testing.assert_allclose(squares, (a != 0).sum((1, 2)), 32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("zero_rows", [0, 1])  # with one, the matrix goes by sweeps
def test_every_small_matrix_converges(dtype, zero_rows):
    """In some, such as [[-1, 2, -1], [1, 2, 1], [0, 0, 2]], the shift is midway between values."""
    a = np.indices((5,) * 9, "int8").reshape(3, 3, -1).transpose(2, 0, 1) - 2
    a = np.pad(a, [(0, 0), (0, zero_rows), (0, 0)]).astype(dtype)
    squares = (dynops.svdvals(a).astype(float) ** 2).sum(-1)
    np.testing.assert_allclose(squares, (a * a).sum((1, 2)), 32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("n", [2, 3])
def test_closed_forms_lose_no_digits_at_any_gap(n, dtype):
    rng, eps, count = np.random.default_rng(0), np.finfo(dtype).eps, 4000
    sizes = eps ** rng.random((count, 1, n)) * rng.choice([-1, 1], (count, 1, n))
    spectra = sizes + rng.integers(-1, 2, (count, 1, n))  # so they meet at -1, 0 or 1
    left, right = np.linalg.qr(rng.standard_normal((2, count, n, n))).Q
    a, half = (left * spectra @ right).astype(dtype), (left * spectra @ adjoint(left)) / 2
    symmetric = (half + adjoint(half)).astype(dtype)
    (w, v), (u, s, vh) = dynops.eigh(symmetric), dynops.svd(a)
    assert misfit(wide(v) * w[:, None] @ adjoint(v), symmetric).max() < 4 * eps
    assert misfit(wide(u) * s[:, None] @ vh, a).max() < 4 * eps
    assert max(skewness(basis).max() for basis in (v, u, vh)) < 2 * eps


@pytest.mark.parametrize("dtype", "fF")  # a complex matrix goes by sweeps
def test_a_diagonal_matrix_gives_its_own_entries(dtype):
    entries = random((50, 3)) * 10 ** (-20 * np.random.default_rng(1).random((50, 3), "float32"))
    a = (entries[..., None] * np.eye(3)).astype(dtype)
    assert_same_bits(dynops.eigvalsh(a), np.sort(entries))
    assert_same_bits(dynops.svdvals(a), -np.sort(-abs(entries)))


@pytest.mark.parametrize("dtype", "fF")
def test_small_values_beside_large_ones_keep_their_digits(dtype):
    a = np.array([[1, 0, 0], [0, 1e-9, 1e-9], [0, 1e-9, 1e-9]], dtype)
    np.testing.assert_allclose(dynops.eigvalsh(a), [0, 2e-9, 1], rtol=1e-6, atol=1e-15)
    np.testing.assert_allclose(dynops.svdvals(a), [1, 2e-9, 0], rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize("size", [2.0**-145, 2.0**125])
@pytest.mark.parametrize("n", [3, 4])
def test_the_very_ends_of_the_range(size, n):
    a = np.array([[2, 1, 0, 0], [1, 2, 0, 0], [0, 0, 5, 0], [0, 0, 0, 4]], "float32")[:n, :n]
    scaled, close = a * np.float32(size), {"rtol": 1e-6, "atol": 1e-6}
    for function, places in (dynops.eigh, [0]), (dynops.svd, [1]), (dynops.qr, []):
        for place, (found, usual) in enumerate(zip(function(scaled), function(a), strict=True)):
            if place in places:
                np.testing.assert_allclose(found.astype(float) / size, usual, **close)
            elif not (function is dynops.qr and place):
                np.testing.assert_array_equal(found, usual)
    x = dynops.lstsq(scaled, scaled[:, :2]).solution
    np.testing.assert_allclose(x, np.eye(n, 2), **close)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("n", [3, 4])
def test_a_matrix_that_is_not_finite_affects_no_other(bad, n):
    clean = random((20, n, n))
    a = clean.copy()
    a[13, 2, 0] = bad
    unchecked = [dynops.eigh, dynops.svd, lambda a, check: [dynops.svdvals(a, check=check)]]
    functions = [lambda a, each=each: each(a, check=False) for each in unchecked]
    functions += [dynops.qr, lambda a: [dynops.expm(a)], lambda a: dynops.lstsq(a, clean[0, :, :2])]
    for function in functions:
        for found, expected in zip(function(a), function(clean), strict=True):
            assert_same_bits(np.delete(found, 13, 0), np.delete(expected, 13, 0))
            assert np.isnan(found[13]).all() if found.dtype.kind == "f" else not found[13]
    for name in ("eigh", "eigvalsh", "svd", "svdvals"):
        with pytest.raises(np.linalg.LinAlgError, match=rf"{name}: a\[2, 3\] is not finite"):
            getattr(dynops, name)(a.reshape(4, 5, n, n))
