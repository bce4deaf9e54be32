import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, four_ulp, guarded, random, relative_error, spread_out

SIDES = st.sampled_from([0, 1, 2, 7, 33, 130])


@given(
    m=SIDES,
    n=SIDES,
    k=SIDES,
    dtypes=st.sampled_from(["c8 c8 c8", "f4 c16 f8", "c8 f2 c8", "f8 f8 c16"]),
    batches=st.sampled_from([((), ()), ((3,), ()), ((2, 1), (3,)), (None, (2,)), ((2,), None)]),
    bias_rank=st.integers(0, 2),
)
def test_any_shapes_dtypes_and_layouts(m, n, k, dtypes, batches, bias_rank):
    (left, right), (a_dtype, b_dtype, bias_dtype) = batches, dtypes.split()
    a = random((k,) if left is None else (*left, m, k), a_dtype)
    b = random((k,) if right is None else (*right, k, n), b_dtype, 1)
    exact = a.astype(np.clongdouble) @ b.astype(np.clongdouble)
    bias = random(exact.shape[exact.ndim - bias_rank :], bias_dtype, 2)
    c = dynops.matmul(a, b, bias=bias)
    assert c.dtype == np.result_type(a, b, "c8")
    assert relative_error(c, exact + bias) <= four_ulp(c.dtype)
    out = spread_out(np.zeros_like(c))
    dynops.matmul(spread_out(a), spread_out(b), bias=spread_out(bias), out=out)
    assert_same_bits(out.copy(), c)


def test_a_long_dot_product_conjugates_nothing():
    assert dynops.matmul(np.full(9000, 1j), np.full(9000, 2 + 1j)) == 9000 * (-1 + 2j)


def test_what_is_for_real_products_alone():
    a = np.ones((2, 2), "complex64")
    with pytest.raises(TypeError, match="a packed b is for real products"):
        dynops.matmul(a, dynops.pack(a.real))
    with pytest.raises(ValueError, match="this product is complex"):
        dynops.matmul(a, a, out_dtype="float32")


@given(
    st.sampled_from([1, 3, 48]),
    st.sampled_from([32, 33, 95, 700]),
    st.sampled_from([1, 7, 128, 129, 300]),
    st.sampled_from(["complex64", "complex128"]),
    st.sampled_from([1, 3]),
)
def test_a_few_rows_in_place_have_the_bits_of_the_real_product(m, n, k, dtype, threads):
    a, b = random((2, m, k), dtype), guarded(dynops.Spec((2, k, n), dtype), at_end=True)
    b[...] = random(b.shape, dtype, 1)
    plan = dynops.plan("matmul", a, b, threads=threads)
    assert "copy b" not in plan.explain()
    expected = dynops.matmul(a, b, bias=np.float32(0))  # for which b is expanded
    assert_same_bits(plan.run(a, b), expected)
    assert_same_bits(dynops.matmul(spread_out(a), spread_out(b)), expected)
