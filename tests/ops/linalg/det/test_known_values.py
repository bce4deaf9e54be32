import math

import numpy as np
import pytest
import torch

import dynops
from tests.ops.linalg.support import wilkinson
from tests.support import assert_same_bits, random

INF, NAN = math.inf, math.nan
ONE_FOR_EACH_STRATEGY = (5, 50, 170)


def check(matrix, sign, log, dtype="float32"):
    result = dynops.slogdet(np.asarray(matrix, dtype))
    np.testing.assert_allclose(result.sign, sign, atol=1e-6)
    np.testing.assert_allclose(result.logabsdet, log, rtol=5e-7, atol=1e-7)


HARD = [
    (2e-6 * np.eye(16), 1, -209.95781),
    (1e6 * np.eye(16), 1, 221.04817),
    (1e-30 * np.eye(3), 1, -90 * math.log(10)),
    ([[0, 1], [1, 0]], -1, 0),
    ([[1, 2], [2, 4]], 0, -INF),
    ([[2e-40, 1e-40], [1e-40, 2e-40]], 1, -183.1082),
    ([[3e38, 3e38], [-3e38, 3e38]], 1, 177.88684),
    ([[1e30, 1e30], [1e-30, 2e-30]], 1, 0),
    ([[1, NAN], [0, 1]], NAN, NAN),
    ([[0, 0], [NAN, 1]], NAN, NAN),
    ([[-INF, 0], [0, 1]], -1, INF),
]


@pytest.mark.parametrize(("matrix", "sign", "log"), HARD)
@pytest.mark.parametrize("n", [0, *ONE_FOR_EACH_STRATEGY[1:]])
def test_hard_matrices_alone_and_inside_an_identity(matrix, sign, log, n):
    size = len(matrix)
    whole = np.eye(max(n, size))
    whole[-size:, -size:] = matrix
    check(whole, sign, log)
    check(whole.T, sign, log)


@pytest.mark.parametrize("order", "CF")
def test_a_repeated_row_cancels_exactly(order):
    check(np.array([[41, 1], [41, 1]], order=order), 0, -INF)
    for n in (7, 50):
        a = random((n, n)).copy(order)
        a[1] = a[-2]
        check(a, 0, -INF)


@pytest.mark.parametrize("batch", [1, 8, 9, 17])
def test_subnormal_entries_at_any_batch_size(batch):
    check([[[2e-40, 1e-40], [1e-40, 2e-40]]] * batch, [1] * batch, [-183.1082] * batch)


@pytest.mark.parametrize("n", [20, 40, 100, 200])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_pivot_growth(n, dtype):
    for matrix in (wilkinson(n), wilkinson(n).T):
        check(matrix, 1, (n - 1) * math.log(2), dtype)


@pytest.mark.parametrize("n", ONE_FOR_EACH_STRATEGY)
@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_the_ends_of_float64(n, scale):
    a = random((n, n), "float64")
    sign, log = np.linalg.slogdet(a)
    check(a * scale, sign, log + n * math.log(scale), "float64")


@pytest.mark.parametrize("n", ONE_FOR_EACH_STRATEGY)
def test_a_bad_matrix_leaves_its_neighbours_and_the_input_alone(n):
    a = random((19, n, n))
    clean = dynops.slogdet(a)
    a[3, :, 1], a[7, 2, 2], a[18] = 0, NAN, a[18] * 1e-41
    before, others = a.copy(), np.setdiff1d(range(19), [3, 7, 18])
    sign, log = dynops.slogdet(a)
    np.testing.assert_array_equal([sign[[3, 7]], log[[3, 7]]], [[0, NAN], [-INF, NAN]])
    assert_same_bits(log[others], clean.logabsdet[others])
    assert_same_bits(a, before)


def test_logdet_by_the_sign_of_the_determinant():
    a = [[[2, 0], [0, 3]], [[0, 1], [1, 0]], [[1, 2], [2, 4]]]
    np.testing.assert_allclose(dynops.logdet(a), [math.log(6), NAN, -INF], rtol=1e-15)


def test_empty_matrices_and_batches():
    assert dynops.slogdet(np.ones((0, 0), "float32")) == (1, 0)
    assert [part.shape for part in dynops.slogdet(np.ones((0, 3, 3)))] == [(0,), (0,)]
    assert dynops.plan("logdet", dynops.Spec((0, 3, 3), "float32")).workspace_size == 0


def test_complex_matrices():
    check(np.diag([1j, 2]), 1j, math.log(2), "complex64")
    a = torch.from_numpy(random((50, 4, 4), "complex128"))
    torch.testing.assert_close(dynops.logdet(a), torch.logdet(a), rtol=1e-13, atol=0)
    assert dynops.logdet(np.diag([-1 + 0j, 1])) == pytest.approx(math.pi * 1j)


@pytest.mark.parametrize(
    ("given", "result"),
    [("float16", "f4"), ("bfloat16", "f4"), (">f4", "f4"), ("i1", "f8"), ("u8", "f8"), ("?", "f8")],
)
def test_dtypes(given, result):
    a = (abs(random((9, 6, 6))) // 3).astype(random(1, given).dtype)
    for ours, expected in zip(dynops.slogdet(a), dynops.slogdet(a.astype(result)), strict=True):
        assert_same_bits(ours, expected)


def test_ten_batch_axes_and_a_scalar():
    a = random((2,) * 10 + (3, 3), "float64").transpose(*range(9, -1, -1), 10, 11)
    np.testing.assert_allclose(dynops.slogdet(a), np.linalg.slogdet(a), atol=1e-11)
    assert type(dynops.logdet(np.eye(2))) is np.float64
    assert dynops.logdet(torch.eye(2)).shape == ()


@pytest.mark.parametrize(
    ("diagonal", "value"),
    [([1e30, 1e30, 1e-30, -1e-30], -1), ([1e30, -1e30], -np.inf), ([1e-30, 1e-30], 0), ([], 1)],
)
def test_only_a_determinant_itself_can_be_out_of_range(diagonal, value):
    np.testing.assert_allclose(dynops.det(np.diag(np.array(diagonal, "float32"))), value, 3e-7)
