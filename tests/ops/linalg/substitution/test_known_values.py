import numpy as np
import pytest

import dynops
from tests.support import random


def test_small_integers():
    a = [[2, 1], [1, 1]]
    assert dynops.det(a) == 1
    assert dynops.inv(a).tolist() == [[1, -1], [-1, 2]]
    assert dynops.solve(a, [3, 2]).tolist() == [1, 1]
    assert dynops.solve_triangular(a, [2, 3], upper=False).tolist() == [1, 2]
    assert dynops.solve_triangular(a, [5, 3], upper=True, unitriangular=True).tolist() == [2, 3]
    assert dynops.cholesky([[4, 99], [2, 10]]).tolist() == [[2, 0], [1, 3]]
    assert dynops.cholesky([[4, 2j], [99, 10]], upper=True).tolist() == [[2, 1j], [0, 3]]


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("float16", "float16", "float32"),
        ("int8", "float32", "float64"),
        ("bool", "bool", "float64"),
        (">f4", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
    ],
)
@pytest.mark.parametrize("n", [3, 60])
def test_dtypes(a, b, result, n):
    matrix, ones = np.tri(n).astype(a), np.ones((n, 20), b)
    for x in (dynops.solve(matrix, ones), dynops.solve_triangular(matrix, ones, upper=False)):
        assert x.dtype == result
        np.testing.assert_array_equal(x, np.eye(n, 1) * np.ones(20))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 3), (3,)),
        ((2, 3, 3), (3,)),
        ((3, 3, 3), (3, 3)),
        ((2, 1, 3, 3), (5, 3, 4)),
        ((0, 3, 3), (3, 2)),
    ],
)
def test_numpys_shapes(a, b):
    a, b = random(a, "float64"), random(b, "float64", 1)
    columns = b[:, None] if b.ndim == 1 else b
    exact = np.linalg.solve(a, columns[(None,) * (a.ndim - columns.ndim)])
    np.testing.assert_allclose(dynops.solve(a, b), exact[..., 0] if b.ndim == 1 else exact, 1e-11)


@pytest.mark.parametrize("n", [2, 70, 200])
@pytest.mark.parametrize(("dtype", "size"), [("f", 1e30), ("d", 1e300), ("D", 1e300)])
def test_a_solution_with_entries_at_both_ends_of_the_range(n, dtype, size):
    diagonal = np.array([1 / size, size, *[1] * (n - 2)], dtype)
    x = dynops.solve(np.diag(diagonal), np.ones(n, dtype))
    np.testing.assert_allclose(x, 1 / diagonal, rtol=2 * np.finfo(dtype).eps)
