import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynops.ops.fourier.roots import chirp, unit_roots


@given(st.integers(1, 1 << 25), st.integers(0, 1 << 48))
def test_roots_are_accurate_at_any_exponent(n, k):
    angle = 8 * np.arctan(np.longdouble(1)) * (k % n) / n
    exact = np.cos(angle) - 1j * np.sin(angle)
    slack = 8 * np.finfo(np.longdouble).eps  # the error of that reference
    assert abs(unit_roots(np.array(k), n) - exact) < np.finfo(float).eps + slack


@pytest.mark.parametrize("n", [8, 24, 400, 4096])
def test_symmetries_are_exact(n):
    k = np.arange(n)
    roots = unit_roots(k, n)
    assert list(roots[:: n // 4]) == [1, -1j, -1, 1j]
    np.testing.assert_array_equal(unit_roots(-k, n), roots.conj())
    np.testing.assert_array_equal(unit_roots(k + n // 4, n), -1j * roots)


@pytest.mark.parametrize("n", [1, 2, 37, 74, 10_007, 200_006])
def test_a_chirp_is_as_accurate_as_its_roots(n):
    exact = unit_roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    assert abs(chirp(n, n, np.dtype(float)) - exact).max() < 1.5 * np.finfo(float).eps
