import pytest

from tests.cuda.support import check
from tests.support import random


@pytest.mark.parametrize("dtype", ["int8", "float16", "complex128"])
@pytest.mark.parametrize(
    ("shape", "source", "target", "channels"),
    [
        ((2, 70, 9, 11), "NCHW", "NHWC", None),
        ((2, 9, 11, 3), "NHWC", "NCHW", None),
        ((2, 35, 5, 7), "NCHW", "NC1HWC0", None),
        ((2, 3, 5, 7, 16), "NC1HWC0", "NHWC", 41),
        ((2, 32, 8, 6), "NCHW", "NHWC", None),  # aligned, for wide accesses
        ((2, 4, 4, 32), "NHWC", "NC1HWC0", None),
        ((1, 1, 1, 1), "NCHW", "NCHW", None),
    ],
)
def test_conversions(shape, source, target, channels, dtype):
    x = random(shape, dtype)
    result = check("convert_layout", x, source=source, target=target, channels=channels)
    assert set(result.ravel().tolist()) <= {0, *x.ravel().tolist()}
