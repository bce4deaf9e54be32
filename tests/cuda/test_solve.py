import numpy as np
import pytest

import dynops
from dynops.core.tables import forget_dependents
from dynops.ops.linalg.batch.cuda import tiling
from tests.cuda.support import check, on_gpu, run
from tests.ops.linalg.support import adjoint, by_lu, conditioned, residual, wilkinson
from tests.support import THOROUGH, assert_same_bits, random, relative_error


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


each_strategy = pytest.mark.parametrize("n", [4, slow(70)])


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (1, "float32"),
        slow(5, "complex64"),
        slow(17, "float64"),
        (slow if THOROUGH else on_gpu)(64, "float32"),
        slow(135, "float32"),
        slow(66, "complex128"),
        *(on_gpu(n, dtype) for n in (4, 16, 33, 64) for dtype in ("float64", "complex128")),
        *(on_gpu(n, dtype) for n in (300, 1100) for dtype in ("float32", "complex64")),
    ],
)
def test_residuals(n, dtype):
    count, most = 1 if n > 32 else 3, max(1, n**0.5 / 3)
    a, b = conditioned(count, n, dtype, 1e5), random((n, 3), dtype)
    assert residual(a, run("solve", a, b), b).max() < most
    assert residual(a, run("inv", a), np.eye(n)).max() < most
    a = conditioned(count, n, dtype, 1e4, definite=True)
    lower = run("cholesky", np.where(np.tri(n), a, np.nan).astype(dtype))
    assert residual(lower, adjoint(lower), a).max() < 1
    spoilt = np.where(np.tri(n), lower, np.nan).astype(dtype)
    assert residual(lower, run("solve_triangular", spoilt, b, upper=False), b).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize("digits_lost", [0, 0.5, 1])
def test_a_blocked_residual_is_as_small_as_lapacks(digits_lost):
    a = conditioned(2, 150, "float32", float(np.finfo("float32").eps) ** -digits_lost)
    b = random((150, 3))
    ours, lapacks = (residual(a, x, b).mean() for x in (run("solve", a, b), by_lu(a, b)))
    assert ours <= 1.5 * lapacks


@each_strategy
def test_a_small_unknown_beside_a_large_column(n):
    """The largest scale needs the fallback."""
    large, a = np.array([1e8, 1e17, 1e30]), np.tile(np.eye(n, dtype="float32"), (3, 1, 1))
    a[:, 1, 0], a[:, 0, 1], a[:, 1, 1] = 1, 2, large
    b = np.array([1, 2] + [1] * (n - 2), "float32")
    expected = np.ones((3, n))
    expected[:, 0], expected[:, 1] = 1 - 2 / (large - 2), 1 / (large - 2)
    np.testing.assert_allclose(run("solve", a, b), expected, rtol=4 * np.finfo("float32").eps)


@pytest.mark.parametrize("n", [slow(15), slow(70)])
def test_pivots_that_would_grow(n):
    a = np.stack([wilkinson(n), wilkinson(n).T, wilkinson(n) * 1e-30]).astype("float32")
    b = random((n, 20))
    assert residual(a, run("solve", a, b), b).max() < 2


@pytest.mark.parametrize(("n", "dtype"), [(4, "float32"), slow(70, "float32"), slow(35, "D")])
def test_rows_and_columns_near_the_ends_of_the_range(n, dtype):
    a, b = conditioned(1, n, dtype, 3)[0], random((n, 5), dtype)
    exact, tolerance = np.linalg.solve(a.astype(complex), b), 8 * n**0.5 * np.finfo(dtype).eps
    reach = np.finfo(dtype).maxexp - 28
    exponents = np.random.default_rng(0).permutation(np.linspace(-reach, reach, n).astype(int))
    scales = np.ldexp(np.ones((n, 1), a.real.dtype), exponents[:, None])
    assert relative_error(run("solve", scales * a, scales * b), exact) < tolerance
    assert relative_error(scales * run("solve", a * scales.T, b), exact) < tolerance


def test_a_solution_with_entries_at_both_ends_of_the_range():
    x = run("solve", np.diag([1e-300, 1e300]), np.ones((2, 1)))
    np.testing.assert_allclose(x, [[1e300], [1e-300]], rtol=1e-15)


@each_strategy
@pytest.mark.parametrize("name", ["solve", "solve_triangular"])
def test_a_column_has_the_same_bits_in_any_company(name, n):
    a, b = conditioned(3, n, "float32", 3, definite=True), random((2, 3, n, 35))
    a[1] *= 1e-30  # it needs the fallback
    options = {"upper": True} if name == "solve_triangular" else {}
    x = run(name, a, b, **options)
    assert_same_bits(run(name, np.asfortranarray(a), b, strided=True, **options).copy(), x)
    for item in (1, 2):
        assert_same_bits(run(name, a[item], b[1, item, :, 34], **options), x[1, item, :, 34].copy())


@each_strategy
@pytest.mark.parametrize("name", ["slogdet", "inv", "cholesky"])
def test_a_batch_goes_through_the_workspace_in_chunks(name, n, monkeypatch):
    a = conditioned(5, n, "float32", 3, definite=True)
    a[3], a[4, -1] = a[3] * 1e-30, 0
    options = {} if name == "slogdet" else {"check": False}
    expected = np.asarray(run(name, a, **options))
    monkeypatch.setattr(tiling, "WORKSPACE_BYTES", 2 * a[0].nbytes)
    forget_dependents()
    assert_same_bits(np.asarray(run(name, a, **options)), expected)
    if options:
        with pytest.raises(np.linalg.LinAlgError, match=r"a\[4\] is"):
            run(name, a)
    forget_dependents()


@pytest.mark.slow
def test_broadcasting_dtypes_and_layouts():
    a, b = (
        conditioned(6, 3, "float32", 2).reshape(2, 1, 3, 3, 3),
        random((4, 1, 3, 70), "complex64"),
    )
    x = check("solve", a, b)
    assert_same_bits(run("solve", np.asfortranarray(a), b, strided=True).copy(), x)
    assert_same_bits(run("solve", a[1, 0, 2], b[3, 0, :, 69]), x[1, 3, 2, :, 69].copy())
    assert run("inv", np.array([[1, 1], [0, 1]], bool)).tolist() == [[1, -1], [0, 1]]
    assert run("cholesky", np.array([[4, 2j], [9, 10]]), upper=True).tolist() == [[2, 1j], [0, 3]]


@pytest.mark.parametrize(
    ("name", "others", "attributes"),
    [
        ("inv", [], {}),
        ("cholesky", [], {}),
        ("solve", [np.ones((5, 1, 1, 4, 1), "float32")], {}),
        ("solve_triangular", [np.ones(4, "float32")], {"upper": False}),
    ],
)
def test_the_first_failure_is_named_or_comes_back_as_nan(name, others, attributes):
    a = np.tile(np.eye(4, dtype="float32"), (2, 3, 1, 1))
    a[1, 1:, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=rf"{name}: a\[1, 1\] is"):
        run(name, a, *others, **attributes)
    expected = getattr(dynops, name)(a, *others, **attributes, check=False)
    np.testing.assert_array_equal(run(name, a, *others, **attributes, check=False), expected)


def test_only_a_check_waits_for_the_gpu():
    a = dynops.Spec((9, 4, 4), "float32")
    for is_checked in (False, True):
        explained = dynops.plan("inv", a, check=is_checked, device="cuda").explain()
        assert ("on the host" in explained) == is_checked


@pytest.mark.parametrize("name", ["det", "inv", "cholesky", "solve", "solve_triangular"])
def test_the_limit(name):
    inputs = [dynops.Spec((8193, 8193), "float32")] * (2 if "solve" in name else 1)
    options = {"upper": True} if name == "solve_triangular" else {}
    with pytest.raises(ValueError, match="a GPU takes n up to 8192"):
        dynops.plan(name, *inputs, **options, device="cuda")


def test_determinants_in_and_out_of_range():
    diagonals = [[1e30, 1e30, -1e-30], [1e30, -1e30, 1], [2, 3, 4], [1, 0, 1], [1, np.nan, 1]]
    found = run("det", np.stack([*map(np.diag, diagonals)]).astype("float32"))
    np.testing.assert_allclose(found, [-1e30, -np.inf, 24, 0, np.nan], 3e-7)
