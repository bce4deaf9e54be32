import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops.core.device import host_device
from dynops.ops.matmul.op import MATMUL
from dynops.runtime.tuned import key_for
from tests.support import assert_same_bits, four_ulp, random, relative_error, spread_out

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


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 95, 300), (48, 33, 129), (4, 4, 700)])
def test_each_chunk_is_four_real_products(m, n, k, dtype):
    a, b, expected = random((m, k), dtype), random((k, n), dtype, 1), 0
    for chunk in (slice(start, start + 128) for start in range(0, k, 128)):
        lefts, rights = ((x.real, x.imag) for x in (a[:, chunk], b[chunk]))
        rr, ri, ir, ii = (dynops.matmul(left, right) for left in lefts for right in rights)
        expected = expected + ((rr - ii) + 1j * (ri + ir))
    assert_same_bits(dynops.matmul(a, b), expected)


def test_no_operand_goes_whole_through_the_workspace():
    a, b = dynops.Spec((2000, 4000), "complex64"), dynops.Spec((4000, 3000), "complex64")
    assert dynops.plan("matmul", a, b, threads=1).workspace_size < a.nbytes / 8


def test_a_gram_matrix_is_exactly_hermitian():
    y = torch.from_numpy(random((5, 4, 1251), "complex64"))
    gram = dynops.matmul(y, y.mH)
    assert torch.equal(gram, gram.mH)


@pytest.mark.parametrize("conjugates", [(True, False), (False, True), (True, True)])
def test_a_lazy_conjugate_is_read_in_place_with_the_bits_of_a_stored_one(conjugates, monkeypatch):
    for k in range(3, 12):  # enough lengths for the planner to be replayed
        a, b = (torch.from_numpy(random(s, "complex64").round()) for s in ((7, k), (k, 9)))
        a[0] = 0
        lazy = [x.conj() if flag else x for x, flag in zip((a, b), conjugates, strict=True)]
        expected = dynops.matmul(*(x.resolve_conj() for x in lazy))
        assert torch.equal(expected, lazy[0] @ lazy[1])
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "resolve_conj", lambda x: pytest.fail("it was copied"))
            for _ in range(2):  # the second call has a key
                assert_same_bits(dynops.matmul(*lazy).numpy(), expected.numpy())
                assert torch.equal(dynops.matmul(a, b), a @ b)


def test_any_run_of_a_plan_may_have_a_lazy_conjugate():
    a = torch.from_numpy(random((6, 6), "complex64").round())
    for plan in (dynops.plan("matmul", a, a.mH), dynops.plan("matmul", a, a.mT)):
        workspace = torch.empty(plan.workspace_size, dtype=torch.uint8)
        for left, right in [(a, a.mH), (a, a.mT), (a.conj(), a.mH)] * 2:
            assert torch.equal(plan.run(left, right, workspace=workspace), left @ right)


def test_a_lazy_conjugate_that_needs_a_copy_gets_one_at_every_call():
    a = torch.from_numpy(random((6, 6), "complex64").round())
    for _ in range(3):
        assert torch.equal(dynops.matmul(a, a, bias=a.conj()), a @ a + a.conj())
        assert torch.equal(dynops.det(a.conj()), dynops.det(a.conj_physical()))
        with pytest.raises(TypeError, match="lazy conjugate"):
            dynops.matmul(a, a, out=torch.empty_like(a).conj())


def test_a_lazy_conjugate_has_the_tuning_of_a_stored_operand():
    a = torch.zeros(70, 70, dtype=torch.complex64)
    plans = (dynops.plan("matmul", a, b) for b in (a, a.conj()))
    plain, lazy = (key_for(MATMUL, plan._call, plan.outputs, host_device()) for plan in plans)
    assert plain == lazy
