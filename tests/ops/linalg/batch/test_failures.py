"""Matrices that are singular or not positive definite."""

import pickle

import numpy as np
import pytest

import dynops
from tests.ops.linalg.support import conditioned
from tests.support import assert_same_bits, random

CALLS = {
    "inv": dynops.inv,
    "solve": lambda a, **options: dynops.solve(a, np.ones((a.shape[-1], 70), a.dtype), **options),
    "solve_triangular": lambda a, **options: dynops.solve_triangular(
        a, np.ones(a.shape[-1], a.dtype), upper=True, **options
    ),
    "cholesky": dynops.cholesky,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("count", "n"), [(700, 4), (4, 60), (2, 200)])
def test_the_first_failure_is_named_or_comes_back_as_nan(name, count, n):
    a = conditioned(2 * count, n, "float32", 3, definite=True).reshape(2, count, n, n)
    expected = CALLS[name](a)
    a[0, -1, n // 2], a[1, 0, 0] = 0, 0
    with pytest.raises(np.linalg.LinAlgError, match=rf"{name}: a\[0, {count - 1}\] is") as caught:
        CALLS[name](a)
    assert isinstance(caught.value, dynops.Error)
    assert pickle.loads(pickle.dumps(caught.value)).index == (0, count - 1)
    found = CALLS[name](a, check=False)
    expected[0, -1] = expected[1, 0] = np.nan
    np.testing.assert_array_equal(found, expected)


def test_one_large_matrix_fails_when_threads_share_it():
    a = np.eye(700, dtype="float32")
    a[650, 650] = 0
    for name, call in CALLS.items():
        with pytest.raises(np.linalg.LinAlgError, match=f"{name}: a is "):
            call(a)
        assert np.isnan(call(a, check=False)).all()


def test_a_broadcast_matrix_is_named_by_its_own_index():
    a = np.stack([np.eye(2), np.eye(2), np.ones((2, 2))])[:, None]
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[2, 0\] is singular"):
        dynops.solve(a, np.ones((4, 3, 5, 2, 1)))


@pytest.mark.parametrize("n", [3, 60, 200])
def test_singular_means_that_the_determinant_is_zero(n):
    a = random((3, n, n))
    a[0, -1], a[1], a[2, 0, 0] = a[0, 0], 1e-30 * np.eye(n), np.nan
    assert dynops.slogdet(a).sign[:2].tolist() == [0, 1]
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[0\]"):
        dynops.inv(a)
    tiny, not_a_number = dynops.inv(a[1:])
    np.testing.assert_allclose(tiny, 1e30 * np.eye(n), 2e-7)
    assert np.isnan(not_a_number).all()


def test_a_nan_is_not_positive_definite():
    with pytest.raises(np.linalg.LinAlgError, match="a is not positive definite"):
        dynops.cholesky([[1, 0], [np.nan, 1]])


def test_a_plan_and_a_stream_report_each_runs_own_failure():
    good, bad = np.eye(3), np.ones((3, 3))
    plan = dynops.plan("inv", good)
    with pytest.raises(np.linalg.LinAlgError):
        plan.run(bad)
    assert_same_bits(plan.run(good), good)
    with dynops.Stream() as stream:
        plan.launch(bad, stream=stream)
        with pytest.raises(np.linalg.LinAlgError):
            stream.synchronize()
