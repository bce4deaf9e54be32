import numpy as np
import pytest

import dynops
from tests.cuda.support import check, on_gpu, run
from tests.ops.linalg.support import adjoint, conditioned, residual
from tests.support import assert_same_bits, random


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (1, "float32"),
        (5, "complex64"),
        (17, "float64"),
        (64, "float32"),
        *(on_gpu(n, dtype) for n in (4, 16, 33, 64) for dtype in ("float64", "complex128")),
    ],
)
def test_residuals(n, dtype):
    count, most = 1 if n > 32 else 3, max(1, n**0.5 / 3)
    a, b = conditioned(count, n, dtype, 1e5), random((n, 3), dtype)
    assert residual(a, run("solve", a, b), b).max() < most
    if n < 64:
        assert residual(a, run("inv", a), np.eye(n)).max() < most
    a = conditioned(count, n, dtype, 1e4, definite=True)
    lower = run("cholesky", np.where(np.tri(n), a, np.nan).astype(dtype))
    assert residual(lower, adjoint(lower), a).max() < 1
    spoilt = np.where(np.tri(n), lower, np.nan).astype(dtype)
    assert residual(lower, run("solve_triangular", spoilt, b, upper=False), b).max() < 1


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
        ("solve", [np.ones((5, 1, 1, 2, 1))], {}),
        ("solve_triangular", [np.ones(2)], {"upper": False}),
    ],
)
def test_the_first_failure_is_named_or_comes_back_as_nan(name, others, attributes):
    a = np.tile(np.eye(2), (2, 3, 1, 1))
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


def test_the_limit():
    with pytest.raises(ValueError, match="a GPU takes n up to 64"):
        dynops.plan("cholesky", dynops.Spec((65, 65), "float32"), device="cuda")


def test_determinants_in_and_out_of_range():
    diagonals = [[1e30, 1e30, -1e-30], [1e30, -1e30, 1], [2, 3, 4], [1, 0, 1], [1, np.nan, 1]]
    found = run("det", np.stack([*map(np.diag, diagonals)]).astype("float32"))
    np.testing.assert_allclose(found, [-1e30, -np.inf, 24, 0, np.nan], 3e-7)
