"""The matrix exponential against SciPy's in double precision, and against closed forms."""

import numpy as np
import pytest
import scipy.linalg
import torch

import dynops
from tests.ops.linalg.orthogonal.support import misfit
from tests.ops.linalg.support import adjoint
from tests.support import assert_same_bits, random

slow = pytest.mark.slow


@pytest.mark.parametrize(("n", "dtype"), [(3, "f"), (9, "F"), pytest.param(64, "f", marks=slow)])
def test_beside_pytorch(n, dtype):
    plain = random((10, n, n), dtype) / n**0.5
    kinds = (
        plain,
        np.triu(plain),
        np.triu(plain, 1),
        plain - adjoint(plain),
        -plain @ adjoint(plain),
    )
    a = np.array([kind * size for kind in kinds for size in (1e-6, 0.3, 1, 8)], dtype)
    exact, ours = scipy.linalg.expm(a.astype(complex)), dynops.expm(a)
    theirs = torch.matrix_exp(torch.from_numpy(a)).numpy()
    allowed = np.maximum(2 * misfit(theirs, exact).mean(-1), 4 * np.finfo(dtype).eps)
    assert (misfit(ours, exact).mean(-1) <= allowed).all()
    assert_same_bits(dynops.expm(a[:, 3]), ours[:, 3].copy())
    assert_same_bits(dynops.expm(a[5, 0]), ours[5, 0])


def test_closed_forms():
    def check(a, expected, rtol):
        np.testing.assert_allclose(dynops.expm(np.array(a, float)), expected, rtol)

    check([[0, 0], [0, 0]], np.eye(2), 0)
    check([[0, 1e300], [0, 0]], [[1, 1e300], [0, 1]], 0)
    check([[0, -2], [2, 0]], [[np.cos(2), -np.sin(2)], [np.sin(2), np.cos(2)]], 2e-15)
    # A large entry makes for many squarings, which must not cost the small ones their digits.
    check([[1, 1e20], [0, 1]], np.e * np.array([[1, 1e20], [0, 1]]), 4e-15)
    check([[-1e300, 0], [0, 1]], [[0, 0], [0, np.e]], 4e-15)
    check([[-50, 0], [0, 1e-3]], np.diag(np.exp([-50, 1e-3])), 2e-14)
    check([[-1.7e308, 0], [0, -1.7e308]], np.zeros((2, 2)), 0)


def test_the_matrices_of_a_stack_inside_vectorize_stop_one_by_one():
    a = random((5, 2, 3, 3)) * np.array([0.1, 9], "float32")[:, None, None]
    stacked = dynops.vectorize(lambda a: dynops.expm(a), signature="(k,n,n)->(k,n,n)")
    assert_same_bits(stacked(a), dynops.expm(a))
