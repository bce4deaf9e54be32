import numpy as np
import pytest
import torch

import dynops
from dynops.kit.verify.calls import spread_out
from dynops.runtime.cuda.launch import GpuProperties
from tests.cuda.support import BACKEND, HAS_GPU, check, on_gpu, run, tensor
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
        ((2, 1, 3, 1, 5, 8), (1, 4, 1, 2, 8, 8)),  # more batch axes than the kernel walks
        ((5, 1), (1, 8)),
        ((3, 1100), (1100, 8)),
        ((2, 0), (0, 3)),
        on_gpu((1100, 1024), (1024, 2304)),
        on_gpu((513, 4099), (4099, 257)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16"])
def test_shapes(a, b, dtype):
    check("matmul", random(a, dtype), random(b, dtype, 1))


@pytest.mark.parametrize("dtypes", [("float32", "float16"), ("float64", "float32")])
def test_mixed_dtypes_and_transposes(dtypes):
    a, b = random((40, 24), dtypes[0]), random((50, 40), dtypes[1], 1)
    check("matmul", a, b, transpose_a=True, transpose_b=True)


def test_halves_are_summed_in_float32():
    assert run("matmul", np.ones((1, 4096), "float16"), np.ones((4096, 1), "float16")) == 4096


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_row_has_the_same_bits_at_any_m_n_and_layout(dtype):
    m, k, n = (2100, 1040, 4096) if HAS_GPU else (130, 528, 40)
    a, b = random((m, k), dtype), random((k, n), dtype, 1)
    wide = {"out_dtype": "float64" if dtype == "float64" else "float32"}
    whole = run("matmul", a, b, **wide)
    for rows in (1, 17, 40, 100, 300)[: 5 if HAS_GPU else 2]:
        assert_same_bits(run("matmul", a[:rows], b, **wide), whole[:rows])
    assert_same_bits(run("matmul", a[:9], np.asfortranarray(b), **wide), whole[:9])
    assert_same_bits(run("matmul", np.asfortranarray(a[:16]), b, **wide), whole[:16])
    assert_same_bits(run("matmul", a[:33], b[:, :37].copy(), **wide), whole[:33, :37])
    spread = (spread_out(x, BACKEND) for x in (a[:5], b))
    assert_same_bits(run("matmul", *spread, strided=True, **wide), whole[:5])


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("has_descriptors", [False, True])
def test_wide_loads_in_each_layout(monkeypatch, transpose_a, transpose_b, has_descriptors):
    if not has_descriptors:
        monkeypatch.setattr(GpuProperties, "has_copy_engine", False)
    a, b = random((2, 1, 72, 72), "float16"), random((3, 72, 72), "float16", 1)
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    assert "strategy wide loads" in repr(dynops.plan("matmul", a, b, device="cuda", **flags))
    check("matmul", a, b, **flags)


def test_an_unaligned_address_gives_the_same_bits():
    memory, b = tensor(1 + 24 * 64, "float16"), tensor((64, 16), "float16", 1)
    a = memory[1:].view(24, 64)
    plan = dynops.plan("matmul", a, b, device="cuda")
    assert torch.equal(plan.run(a, b), plan.run(a.clone(), b))


@pytest.mark.parametrize("bias", [(), (40,), (70, 1), (3, 70, 40), (3, 1, 40)])
@pytest.mark.parametrize("k", [72, 5, 0])
def test_the_bias_is_added_before_the_one_rounding(bias, k):
    a, b, bias = random((3, 70, k), "float16"), random((k, 40), "float16", 1), random(bias, seed=2)
    expected = run("matmul", a, b, out_dtype="float32") + bias
    assert_same_bits(run("matmul", a, b, np.asarray(bias)), expected.astype("float16"))
