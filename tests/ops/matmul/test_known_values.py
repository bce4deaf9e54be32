import numpy as np
import pytest
import torch

import dynops
from dynops.core.dtypes import as_dtype
from tests.support import assert_same_bits, random

BFLOAT16 = as_dtype("bfloat16")


@pytest.mark.parametrize(("dtype", "k"), [(BFLOAT16, 1024), ("float16", 4096)])
def test_halves_accumulate_in_float32(dtype, k):
    product = dynops.matmul(np.ones((1, k), dtype), np.ones((k, 1), dtype))
    assert (product.dtype, product[0, 0]) == (dtype, k)


def test_old_contents_of_out_and_workspace_do_not_matter():
    a, b, out = np.ones((5, 3), "f4"), np.ones((3, 17), "f4"), np.full((5, 17), np.nan, "f4")
    plan = dynops.plan("matmul", a, b)
    plan.run(a, b, out=out, workspace=np.full(plan.workspace_size, 0xFF, "uint8"))
    assert (out == 3).all()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("sides", [(2, 3, 0), (70, 9000, 0), (0, 3, 4), (2, 0, 4), (0, 0, 0)])
def test_empty_sides(sides, packed):
    m, n, k = sides
    b = np.ones((k, n), "float32")
    out = np.full((m, n), np.nan, "float32")
    dynops.matmul(np.ones((m, k), "float32"), dynops.pack(b) if packed else b, out=out)
    assert_same_bits(out, np.zeros((m, n), "float32"))


def test_the_kind_of_array_comes_back():
    tensor = torch.ones(2, 3, dtype=torch.bfloat16)
    assert torch.equal(dynops.matmul(tensor, tensor.T), tensor @ tensor.T)
    assert torch.equal(
        dynops.matmul(tensor, dynops.pack(tensor, transpose=True)), tensor @ tensor.T
    )
    assert dynops.matmul(tensor[0], tensor[1]).shape == ()
    scalar = dynops.matmul([1, 2], [3, 4])
    assert (type(scalar), scalar) == (np.float64, 11)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float32", "float16", "float32"),
        ("float32", "bfloat16", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float16", "float64", "float64"),
        (">f2", "<f2", "float16"),
    ],
)
def test_mixed_dtypes(left, right, result):
    a, b = random((40, 300), left), random((300, 50), right)
    wide = "float64" if result == "float64" else "float32"
    assert_same_bits(
        dynops.matmul(a, b), dynops.matmul(a.astype(wide), b.astype(wide)).astype(result)
    )


@pytest.mark.parametrize("out_dtype", ["float16", np.float32, torch.float64, BFLOAT16])
def test_out_dtype_only_rounds_the_sums(out_dtype):
    a, b = random((40, 300), "float16"), random((300, 50), "float16")
    sums = dynops.matmul(a.astype("float32"), b.astype("float32"))
    assert_same_bits(dynops.matmul(a, b, out_dtype=out_dtype), sums.astype(as_dtype(out_dtype)))


@pytest.mark.parametrize("m", [1, 7, 40])
@pytest.mark.parametrize("k", [3, 600])
def test_nan_and_infinity_stay_in_their_row_and_column(m, k):
    a, b = np.ones((m, k), "float32"), np.ones((k, 37), "float32")
    a[-1, -1], b[0, -1] = np.nan, np.inf
    a[-1, 0] = 0  # times infinity: a second NaN, of the other sign
    expected = np.full((m, 37), k, "float32")
    expected[:, -1], expected[-1] = np.inf, np.nan
    assert_same_bits(dynops.matmul(a, b), expected)


def test_a_broadcast_matrix_by_a_vector():
    v = np.ones(300, "f4")
    assert (dynops.matmul(np.broadcast_to(v, (66, 300)), v) == 300).all()


def test_a_gradient_that_autograd_broadcasts():
    a, b = (torch.tensor(random(shape), requires_grad=True) for shape in ((100, 4), (4, 300)))
    ours, theirs = (
        torch.autograd.grad(multiply(a, b).sum(0).square().sum(), (a, b))
        for multiply in (dynops.matmul, torch.matmul)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
