import numpy as np
import pytest

import dynops
from dynops.core.spec import spec_of
from tests.support import assert_same_bits, guarded, random


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_a_few_columns_get_the_bits_of_many_through_a_large_triangle(dtype, upper, order):
    for n in (49, 73, 97, 128, 192, 301):
        a = guarded(spec_of(np.empty((n, n), dtype, order)), at_end=n % 2)
        a[...] = random((n, n), dtype) / n + 3 * np.eye(n)
        a[np.tri(n, k=-1, dtype=bool)[:: 1 if upper else -1, :: 1 if upper else -1]] = np.nan
        b, options = random((n, 20), dtype), {"upper": upper, "unitriangular": n in (73, 192)}
        b[:, 1] = -0.0
        many = dynops.solve_triangular(a, b, **options)
        assert np.isfinite(many).all()
        for count in (1, 2, 3, 4):
            few = dynops.solve_triangular(a, b[:, :count], **options)
            assert_same_bits(few, many[:, :count].copy())
