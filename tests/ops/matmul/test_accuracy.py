"""The error is at most twice PyTorch's, or 4 ulp."""

import pytest

from benchmarks.matmul_accuracy import DTYPES, SHAPES, errors
from tests.support import four_ulp


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("positive", [False, True])
def test_against_torch(shape, dtype, positive):
    ours, theirs = errors(shape, dtype, positive)
    assert ours <= max(2 * theirs, four_ulp(dtype))
