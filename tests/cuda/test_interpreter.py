"""Users without a GPU run the kernels in Triton's interpreter, which needs a process of its own."""

import pytest

from tests.cuda.support import needs_emulator
from tests.support import python

pytestmark = [pytest.mark.slow, needs_emulator]


@pytest.mark.parametrize(
    "arguments",
    [
        ("tests/cuda/test_kit.py",),
        ("tests/cuda/test_every_kernel.py", "-k", "float32 or bfloat16 and matmul or istft-0"),
    ],
    ids=("the kit", "the operators"),
)
def test_in_the_interpreter(arguments):
    done = python("-m", "pytest", "-q", *arguments, TRITON_INTERPRET=1)
    assert "skipped" not in done.stdout
