import numpy as np
import pytest

from benchmarks.logdet_accuracy import KINDS, errors


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "batch", "dtype"),
    [
        (4, 500, "float32"),
        (4, 500, "complex128"),
        (20, 200, "float64"),
        (20, 200, "complex64"),
        (50, 100, "float32"),
        (85, 80, "float64"),
    ],
)
def test_at_most_twice_the_error_of_torch(kind, n, batch, dtype):
    ours, theirs = map(np.median, errors(kind, n, batch, dtype))
    assert ours <= max(4, 2 * theirs)
