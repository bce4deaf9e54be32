import numpy as np
import pytest
import torch
import triton

import dynops
from dynops.core.dtypes import as_dtype
from dynops.kit.verify.calls import spread_out
from dynops.ops.matmul.cuda import tiling
from dynops.runtime.cuda.launch import GpuProperties
from tests.cuda.support import BACKEND, GPU, check, needs_gpu, on_gpu, run, tensor
from tests.support import assert_same_bits, four_ulp, random, relative_error, thorough, wider

pytestmark = pytest.mark.usefixtures("each_architecture")
slow = pytest.mark.slow


@pytest.fixture
def with_each_tile(monkeypatch):
    """Call a function once with each of the tiles for aligned operands, or for the others."""

    def results(compute, itemsize, is_aligned):
        for index in range(len((tiling.TILES if is_aligned else tiling.UNALIGNED_TILES)[itemsize])):

            def forced(s, v, is_asked, rank, index=index):
                return tiling._tiles(v, is_asked)[index if is_asked == is_aligned else 0]

            monkeypatch.setattr(tiling, "choose_tile", forced)
            yield compute()

    return results


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 300), (300, 70)),
        ((2, 1, 5, 7), (3, 7, 11)),
        ((33,), (33,)),
        ((3, 10, 72), (3, 72, 24)),  # aligned
        ((7, 136), (2, 136, 24)),
        ((2, 1, 3, 1, 5, 8), (1, 4, 1, 2, 8, 8)),  # more batch axes than the kernel walks
        ((5, 1), (1, 8)),
        ((3, 1100), (1100, 8)),
        ((2, 0), (0, 3)),
        on_gpu((1100, 1024), (1024, 2304)),
        on_gpu((513, 4099), (4099, 257)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", pytest.param("float32", marks=slow)])
def test_shapes(a, b, dtype):
    check("matmul", random(a, dtype), random(b, dtype, 1))


@slow
@pytest.mark.parametrize("dtype", ["float16", thorough("bfloat16"), "float32", "float64"])
def test_every_tile_gives_the_same_bits(dtype, with_each_tile):
    """On sm_90 the tiles of halves differ in their instruction too: `mma` or `wgmma`."""
    a, b = random((130, 296), dtype), random((296, 264), dtype, 1)
    size, wide = a.itemsize, {"out_dtype": "float64" if dtype == "float64" else "float32"}
    first, *others = with_each_tile(lambda: run("matmul", a, b, **wide), size, True)
    exact = a.astype(wider(dtype)) @ b.astype(wider(dtype))
    assert relative_error(first, exact) <= four_ulp(dtype)
    for result in others:
        assert_same_bits(result, first)
    ragged = b[:, :67].copy()
    for result in with_each_tile(lambda: run("matmul", a, ragged, **wide), size, False):
        assert_same_bits(result, first[:, :67])


@slow
def test_tiles_in_more_than_one_band():
    check("matmul", random((1100, 8)), random((8, 132), seed=1))


@slow
@pytest.mark.parametrize(
    ("a", "b", "bias"),
    [
        ("float32", "float16", None),
        ("bfloat16", "float16", None),
        ("float64", "float32", None),
        ("complex64", "complex64", None),
        ("float32", "complex128", "complex64"),
    ],
)
def test_mixed_and_complex_dtypes(a, b, bias):
    inputs = random((40, 16), a), random((24, 40), b, 1), bias and random(24, bias, 2)
    check("matmul", *inputs, transpose_a=True, transpose_b=True)


@slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_row_has_the_same_bits_in_any_layout(dtype):
    a, b = random((16, 296), dtype), random((296, 24), dtype, 1)
    wide = {"out_dtype": "float64" if dtype == "float64" else "float32"}
    whole = run("matmul", a, b, **wide)
    assert_same_bits(run("matmul", a[:1], b, **wide), whole[:1])
    for left, right in ((0, 1), (1, 0), (1, 1)):
        turned = np.asarray(a, order="CF"[left]), np.asarray(b, order="CF"[right])
        assert "strategy wide loads" in repr(dynops.plan("matmul", *turned, device="cuda"))
        assert_same_bits(run("matmul", *turned, **wide), whole)
    spread = (spread_out(x, BACKEND) for x in (a[:5], b))
    assert_same_bits(run("matmul", *spread, strided=True, **wide), whole[:5])


@slow
@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, True), (True, False)])
def test_broadcast_batches_with_large_tiles(transpose_a, transpose_b):
    a, b = random((2, 1, 72, 72), "float16"), random((3, 72, 72), "float16", 1)
    check("matmul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@needs_gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_row_of_a_large_product_has_the_same_bits_at_any_m(dtype):
    a, b = random((2100, 1040), dtype), random((1040, 4096), dtype, 1)
    wide = {"out_dtype": "float64" if dtype == "float64" else "float32"}
    whole = run("matmul", a, b, **wide)
    for rows in (1, 17, 40, 100, 300):
        assert_same_bits(run("matmul", a[:rows], b, **wide), whole[:rows])


def test_float32_keeps_every_bit_of_a_permuted_matrix():
    """The matrix unit's tf32x3 changes a quarter of them, and has no room for these extremes."""
    a, limits = random((9, 32)), np.finfo("float32")
    a[0, :4] = limits.min, limits.max, limits.smallest_subnormal, 2**24 - 1
    assert_same_bits(run("matmul", a, np.eye(32, dtype="float32")[::-1].copy()), a[:, ::-1].copy())


@pytest.mark.parametrize("k", [8, 2000])
def test_float32_is_accurate_where_errors_cannot_cancel(k):
    check("matmul", abs(random((9, k))), abs(random((k, 32), seed=1)))


def test_halves_are_summed_in_float32():
    assert run("matmul", np.ones((1, 4096), "float16"), np.ones((4096, 8), "float16"))[0, 0] == 4096


@slow
def test_the_matrix_units_truncation_does_not_add_up_over_a_long_k():
    k = 9 * tiling.CHUNKS[2] + 40
    a, b = abs(random((1, k), "float16")) / 32, abs(random((k, 8), "float16", 1)) / 32
    sums = run("matmul", a, b, out_dtype="float32")
    assert relative_error(sums, a.astype(float) @ b.astype(float)) < np.finfo("float16").eps / 2


def test_a_long_k_gets_a_tile_that_carries_its_sums():
    for k, columns in ((tiling.CHUNKS[2], 256), (tiling.CHUNKS[2] + 8, 128)):
        specs = dynops.Spec((8192, k), "float16"), dynops.Spec((k, 8192), "float16")
        assert f"columns={columns}" in dynops.plan("matmul", *specs, device="cuda").explain()


@pytest.mark.parametrize(
    "dtype", ["float16", *(pytest.param(each, marks=slow) for each in ("float32", "complex64"))]
)
def test_a_batch_axis_that_the_host_loops_over_may_be_unaligned(dtype):
    """Only the offset of the second launch is unaligned. Complex operands are in the workspace."""
    b = random((3, 1, 4, 3, 8 if dtype == "float16" else 4), dtype, 1)
    a = random((1, 2, 1, 1, 3), "float32" if dtype == "complex64" else dtype)
    check("matmul", a, b)


def test_an_unaligned_address_gives_the_same_bits():
    memory, b = tensor(1 + 8 * 64, "float16"), tensor((64, 16), "float16", 1)
    a = memory[1:].view(8, 64)
    plan = dynops.plan("matmul", a, b, device="cuda")
    expected = plan.run(a.clone(), b)
    assert torch.equal(plan.run(a, b), expected)
    out = torch.empty(1 + 8 * 16, dtype=torch.float16, device=GPU.device)[1:].view(8, 16)
    assert torch.equal(plan.run(a.clone(), b, out=out), expected)


@pytest.mark.parametrize(
    ("architecture", "version", "is_described"),
    [
        (80, "3.9.0", False),
        (90, "3.6.0", True),
        (100, "3.6.0", False),
        (120, "3.6.0+git1234", False),
        (100, "3.9.0", True),
        (120, "3.10.0", True),
    ],
)
def test_blackwell_gets_descriptors_only_from_a_triton_that_mends_them(
    monkeypatch, architecture, version, is_described
):
    monkeypatch.setattr(triton, "__version__", version)
    gpu, half = GpuProperties("cuda", architecture, 32, 148, 227 << 10), as_dtype("float16")
    variant = tiling.Variant((half,) * 3, None, False, (True, False), as_dtype("float32"), gpu)
    assert variant.is_described == is_described


@slow
@pytest.mark.parametrize("bias", [(), (24,), (10, 1), (3, 10, 24), (3, 1, 24)])
@pytest.mark.parametrize("k", [72, 5, 0])
def test_the_bias_is_added_before_the_one_rounding(bias, k):
    a, b, bias = random((3, 10, k), "float16"), random((k, 24), "float16", 1), random(bias, seed=2)
    expected = run("matmul", a, b, out_dtype="float32") + bias
    assert_same_bits(run("matmul", a, b, np.asarray(bias)), expected.astype("float16"))
