"""The decompositions' shapes, limits and conventions, and what they mean inside `vectorize`."""

import pickle

import dask.array as da
import numpy as np
import pytest

import dynops
from dynops import Spec
from tests.ops.linalg.orthogonal.support import misfit, skewness, wide
from tests.support import assert_same_bits, random

slow = pytest.mark.slow


def test_known_values():
    values, vectors = dynops.eigh([[5, 99], [2, 2]])
    np.testing.assert_allclose(values, [1, 6])
    np.testing.assert_allclose(vectors * 5**0.5, [[-1, 2], [2, 1]])
    np.testing.assert_allclose(dynops.eigvalsh([[5 + 9j, 2j], [np.nan, 2]], "U"), [1, 6])
    u, s, vh = dynops.svd([[0, -3], [4, 0]])
    assert (u.tolist(), s.tolist(), vh.tolist()) == ([[0, 1], [1, 0]], [4, 3], [[1, 0], [0, -1]])
    q, r = dynops.qr([[-3], [4]])
    np.testing.assert_allclose(np.vstack([q, r]), [[-0.6], [0.8], [5]])
    x, residuals, rank, values = dynops.lstsq([[1, 1], [1, 1]], [1, 3])
    np.testing.assert_allclose([*x, *residuals, rank, *values], [1, 1, 2, 1, 2, 0], atol=1e-15)


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0), (0, 0), (2, 3)])
def test_numpys_shapes_and_names(shape):
    a = np.ones(shape)
    calls = [("svd", True), ("svd", False), ("qr", "reduced"), ("qr", "complete")]
    for name, *options in calls + [("eigh",)] * (shape[-1] == shape[-2]):
        ours, theirs = (getattr(library, name)(a, *options) for library in (dynops, np.linalg))
        assert ours._fields == theirs._fields
        assert [x.shape for x in ours] == [x.shape for x in theirs]
        assert skewness(ours[name == "eigh"]).max(initial=0) < 1e-15
    assert dynops.qr(a, "r").shape == np.linalg.qr(a, "r").shape
    x, residuals, rank, values = dynops.lstsq(a, np.ones(shape[-2]))
    assert (x.shape, rank.shape) == ((*shape[:-2], shape[-1]), shape[:-2])
    assert (residuals.shape, values.shape[-1]) == ((*shape[:-2], 1), min(shape[-2:]))
    np.testing.assert_allclose(residuals, 0 if shape[-1] else shape[-2], atol=1e-15)


def test_out_and_plans():
    a = random((9, 4, 3))
    q, r = dynops.qr(a)
    out = np.empty((3, 4, 9), "float32").T, np.empty((9, 3, 3), "float32")
    assert dynops.qr(a, out=out).Q is out[0]
    assert_same_bits(out[0].copy(), q)
    alone = np.empty_like(r)
    assert dynops.qr(a, "r", out=alone) is alone
    assert_same_bits(alone, r)
    plan = dynops.plan("qr", Spec(a.shape, "float32"))
    assert "lanes" in plan.explain()
    assert_same_bits(plan.run(a)[1], r)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ((np.empty((4, 3, 3)),) * 2, "out is a tuple, but for mode='r' it must be one array"),
        (np.empty((3, 3)), r"out has shape \(3, 3\), but must have the batch axes of a"),
        (np.empty((4, 3, 2)), r"out has shape \(4, 3, 2\), but the result has \(4, 3, 3\)"),
    ],
)
def test_a_wrong_out_for_r_alone_is_described_as_it_was_given(out, words):
    with pytest.raises(dynops.Error, match=words):
        dynops.qr(np.ones((4, 3, 3)), "r", out=out)


def test_other_dtypes_and_byte_orders():
    a, b = random((2, 4, 3), "float64"), random((2, 4, 1))
    for given in (a > 0, (9 * a).astype("int8"), a.astype(">f8")):
        assert_same_bits(dynops.qr(given, "r"), dynops.qr(given.astype("float64"), "r"))
    specs = dynops.plan("lstsq", a[..., :1], b.astype("complex64")).outputs
    assert [x.dtype for x in specs] == ["complex128", "float64", "int64", "float64"]


@pytest.mark.parametrize(("rcond", "rank"), [(-1, 2), (np.float32(0.01), 1), (1, 0), (1e30, 0)])
@slow
def test_rcond(rcond, rank):
    a, b = np.diag([1, 1e-3, 1e-17]), np.ones(3)
    plan = pickle.loads(pickle.dumps(dynops.plan("lstsq", a, b, rcond=rcond)))
    x, residuals, found, _ = plan.run(a, b)
    np.testing.assert_allclose(x, np.where(np.arange(3) < rank, 1 / a.diagonal(), 0))
    np.testing.assert_allclose([found, *residuals], [rank, 3 - rank])


def test_a_column_has_the_same_solution_in_any_company():
    a, b = random((2, 6, 3)), random((2, 6, 50), seed=1)
    a[1, :, 2] = a[1, :, 0]
    whole = dynops.lstsq(a, b)
    for item in range(2):
        alone, first = dynops.lstsq(a[item], b[item]), dynops.lstsq(a[item], b[item, :, 0])
        for found, expected in zip(alone, whole, strict=True):
            assert_same_bits(np.asarray(found), np.asarray(expected[item]))
        assert_same_bits(first.solution, alone.solution[:, 0].copy())
    assert whole.rank.tolist() == [3, 2]


@slow
@pytest.mark.parametrize(("shape", "dtype"), [((4096, 64), "f"), ((2, 5, 4096), "D")])
def test_the_longest_side(shape, dtype):
    a, eps = random(shape, dtype), np.finfo(dtype).eps
    u, s, vh = dynops.svd(a, full_matrices=False)
    assert misfit(u * s[..., None, :] @ vh, a).max() < 16 * eps
    q, r = dynops.qr(a)
    assert misfit(q @ r, a).max() < 4 * eps
    x = dynops.lstsq(a, b := random(shape[-2], dtype, 1)).solution
    assert misfit(x[..., None], np.linalg.pinv(a.astype(complex)) @ b[:, None]).max() < 16 * eps


@slow
@pytest.mark.parametrize(("shape", "dtype"), [((4096, 3), "f"), ((2, 4, 600), "D")])
def test_a_full_basis_of_a_long_side(shape, dtype):
    a, k, eps = random(shape, dtype), min(shape[-2:]), np.finfo(dtype).eps
    u, s, vh = dynops.svd(a)
    q, r = dynops.qr(tall := a if shape[-1] == k else a.swapaxes(-1, -2), "complete")
    assert misfit(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a).max() < 8 * eps
    assert misfit(q @ r, tall).max() < 4 * eps
    for basis in (u, vh, q):
        probe = wide(random((basis.shape[-1], 2), dtype))
        back = wide(basis).conj().swapaxes(-1, -2) @ (wide(basis) @ probe)
        assert misfit(back, np.broadcast_to(probe, back.shape)).max() < 8 * eps


@pytest.mark.parametrize("shape", [(65, 65), (4097, 64), (2, 10**9)])
def test_a_large_matrix_is_refused_with_the_function_to_use(shape):
    with pytest.raises(ValueError, match=r"Use numpy\.linalg\.svd or torch\.linalg\.svd"):
        dynops.plan("svd", Spec(shape, "float32"), full_matrices=False)


def test_dask():
    a, b = random((4, 6, 3, 3)), random((6, 3, 2), seed=1)
    lazy = da.from_array(a, chunks=(3, 2, 2, 3))
    for function in (dynops.eigh, dynops.svd, dynops.qr, lambda a: dynops.lstsq(a, b)):
        for found, expected in zip(function(lazy), function(a), strict=True):
            assert_same_bits(found.compute(), expected)
    assert dynops.qr(lazy).R.name == dynops.qr(lazy).R.name != dynops.qr(lazy, "complete").R.name
    a[3, 5] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"eigh: a\[3, 5\] is not finite"):
        dynops.eigh(da.from_array(a, chunks=(3, 2, 3, 3))).eigenvalues.compute()


def test_numpys_functions_mean_these_operators_inside_vectorize():
    def each(linalg, a, b):
        factors = *linalg.eigh(a), *linalg.svd(a), *linalg.qr(a), *linalg.lstsq(a, b)
        return *factors, linalg.eigvalsh(a), dynops.expm(a)

    a, b = random((20, 3, 3)), random((20, 3, 2), seed=1)
    results = "(n),(n,n),(n,n),(n),(n,n),(n,n),(n,n),(n,k),(k),(),(n),(n),(n,n)"
    fused = dynops.vectorize(lambda *x: each(np.linalg, *x), signature=f"(n,n),(n,k)->{results}")
    for found, expected in zip(fused(a, b), each(dynops, a, b), strict=True):
        assert_same_bits(found, expected)


def test_what_follows_from_the_svd_inside_vectorize():
    def each(a):
        norms = (np.linalg.norm(a[0], kind) for kind in (2, -2, "nuc"))
        numbers = np.stack([*norms, np.linalg.cond(a[0])])
        stack = np.linalg.svd(a, compute_uv=False)
        return numbers, stack, np.linalg.pinv(a, 1e-9), np.linalg.matrix_rank(a)

    a, signature = random((9, 2, 4, 3), "float64"), "(s,m,n)->(4),(s,n),(s,n,m),(s)"
    a[:, 1, :, 2] = a[:, 1, :, 0]
    found = dynops.vectorize(each, signature=signature)(a)
    for ours, theirs in zip(found, zip(*map(each, a), strict=True), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-14)


def test_a_matrix_called_hermitian_is_read_from_its_lower_triangle():
    def each(a):
        values = np.linalg.svd(a, compute_uv=False, hermitian=True)
        rank = np.linalg.matrix_rank(np.triu(a, 1), hermitian=True)
        return values, np.linalg.pinv(a, hermitian=True), rank

    a = random((5, 2, 2), "complex128")
    found = dynops.vectorize(each, signature="(n,n)->(n),(n,n),()")(a)
    for ours, theirs in zip(found, each(a), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-14)


def test_the_ends_of_rcond():
    a, b = np.ones((2, 2)), np.ones(2)
    np.testing.assert_allclose(dynops.lstsq(a, b, 0).solution, [0.5, 0.5])
    assert dynops.lstsq(a.astype("float32"), b.astype("float32"), 1e300).rank == 0
