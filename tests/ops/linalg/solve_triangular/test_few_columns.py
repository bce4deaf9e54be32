import numpy as np
import pytest

import dynops
from dynops.core.spec import spec_of
from tests.support import assert_same_bits, guarded, random


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_a_few_columns_get_the_bits_of_many_through_a_large_triangle(dtype, upper, order):
    for n in (97, 128, 192, 301):
        a = guarded(spec_of(np.empty((n, n), dtype, order)), at_end=n % 2)
        a[...] = random((n, n)) / n + 3 * np.eye(n)
        a[np.tri(n, k=-1, dtype=bool)[:: 1 if upper else -1, :: 1 if upper else -1]] = np.nan
        b = random((n, 20), dtype)
        many = dynops.solve_triangular(a, b, upper=upper)
        assert np.isfinite(many).all()
        for count in (1, 2, 4):
            few = dynops.solve_triangular(a, b[:, :count], upper=upper)
            assert_same_bits(few, many[:, :count].copy())
