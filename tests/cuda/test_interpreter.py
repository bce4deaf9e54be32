"""Users without a GPU run the kernels in Triton's interpreter, which needs a process of its own."""

import numpy as np
import pytest
import triton

from tests.cuda.support import needs_emulator
from tests.support import python

IS_BROKEN = triton.__version__.startswith("3.6") and np.lib.NumpyVersion(np.__version__) >= "2.4.0"

pytestmark = [
    pytest.mark.slow,
    needs_emulator,
    pytest.mark.skipif(IS_BROKEN, reason="Triton 3.6's interpreter fails under NumPy 2.4"),
]


@pytest.mark.parametrize(
    "arguments",
    [
        ("tests/cuda/test_kit.py",),
        ("tests/cuda/test_every_kernel.py", "-k", "0-float32 or bfloat16 and matmul"),
        ("tests/cuda/test_vectorize.py", "-k", "first_failure or summed"),
    ],
    ids=("the kit", "the operators", "vectorized functions"),
)
def test_in_the_interpreter(arguments):
    done = python("-m", "pytest", "-q", *arguments, TRITON_INTERPRET=1)
    assert "skipped" not in done.stdout
