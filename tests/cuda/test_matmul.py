import numpy as np
import pytest

from tests.cuda.support import check, needs_card, on_card, run
from tests.support import assert_same_bits, random


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 300), (300, 70)),
        ((70, 65), (65, 129)),
        ((2, 1, 5, 7), (3, 7, 11)),
        ((33,), (33,)),
        ((3, 70, 72), (3, 72, 40)),  # aligned, for tensor descriptors
        ((70, 136), (2, 136, 40)),
        ((2, 0), (0, 3)),
        on_card((1100, 1024), (1024, 2304)),
        on_card((513, 4099), (4099, 257)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", on_card("bfloat16")])
def test_shapes(a, b, dtype):
    check("matmul", random(a, dtype), random(b, dtype, 1))


@pytest.mark.parametrize("dtypes", [("float32", "float16"), ("float64", "float32")])
def test_mixed_dtypes_and_transposes(dtypes):
    a, b = random((40, 24), dtypes[0]), random((50, 40), dtypes[1], 1)
    check("matmul", a, b, transpose_a=True, transpose_b=True)


def test_halves_are_summed_in_float32():
    assert run("matmul", np.ones((1, 4096), "float16"), np.ones((4096, 1), "float16")) == 4096


@needs_card
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_row_has_the_same_bits_at_any_m_n_and_layout(dtype):
    a, b = random((2100, 1040), dtype), random((1040, 4096), dtype, 1)
    wide = {"out_dtype": "float64" if dtype == "float64" else "float32"}
    whole = run("matmul", a, b, **wide)
    for m in (1, 17, 40, 100, 300):
        assert_same_bits(run("matmul", a[:m], b, **wide), whole[:m])
    assert_same_bits(run("matmul", a[:9], np.asfortranarray(b), **wide), whole[:9])
    assert_same_bits(run("matmul", a, b[:, :37], **wide), whole[:, :37])
