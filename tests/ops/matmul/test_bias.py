"""The bias joins the finished sums, before their one rounding."""

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, random, spread_out

# For each strategy, and for vectors and empty sums.
SHAPES = [
    ((130, 300), (300, 70)),
    ((3, 601), (601, 77)),
    ((500, 70), (70, 3)),
    ((4, 7, 5), (4, 5, 11)),
    ((40, 1, 300), (40, 300, 2)),
    ((2, 3, 5), (5, 4)),
    ((5, 30_000), (30_000, 3)),
    ((9000,), (9000,)),
    ((2, 70, 9), (9,)),
    ((9,), (2, 9, 70)),
    ((2, 0), (0, 3)),
]
FEW_SHAPES = [((2, 3, 4), (4, 5)), ((4,), (2, 4, 5)), ((2, 3, 4), (4,)), ((4,), (4,))]


def bias_shapes(result):
    return {(), result[-1:], result, (*result[:-1], 1)[: len(result)]}


@settings(max_examples=150)
@given(st.data(), st.sampled_from(SHAPES), st.sampled_from("CFP"), st.sampled_from([1, 16]))
def test_any_bias_that_broadcasts(data, shapes, layout, threads):
    a, b = random(shapes[0], "float16"), random(shapes[1], "float16", seed=1)
    sums = np.asarray(dynops.matmul(a, b, out_dtype="float32"))
    lengths = [data.draw(st.sampled_from([n, n, 1])) for n in sums.shape]
    dtype = data.draw(st.sampled_from(["float16", "float32"]))
    bias = np.asarray(random(tuple(lengths[data.draw(st.integers(0, sums.ndim)) :]), dtype, seed=2))
    bias = spread_out(bias) if bias.ndim and data.draw(st.booleans()) else bias
    b = np.asfortranarray(b) if layout == "F" else b
    b = dynops.pack(b) if layout == "P" and b.ndim == 2 else b
    found = dynops.plan("matmul", a, b, bias, threads=threads).run(a, b, bias)
    assert_same_bits(found, np.asarray(sums + bias).astype("float16"))


def test_it_is_rounded_once():
    a, b = np.array([[2048, 1]], "float16"), np.ones((2, 1), "float16")
    assert dynops.matmul(a, b, bias=b[0]) == 2050
    assert dynops.matmul(a, b) + b[0] == 2048


@pytest.mark.parametrize(("left", "right"), FEW_SHAPES)
def test_gradients(left, right):
    a, b = (torch.from_numpy(random(s, "float64")).requires_grad_() for s in (left, right))
    for shape in bias_shapes((a @ b).shape):
        bias = torch.rand(shape, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(
            lambda a, b, bias: dynops.matmul(a, b, bias=bias), (a, b, bias), fast_mode=True
        )


@pytest.mark.parametrize(("left", "right"), FEW_SHAPES)
@pytest.mark.parametrize("axes", [(0, None, None), (None, None, 0), (None, 0, 0), (0, 0, 0)])
def test_vmap(left, right, axes):
    for shape in bias_shapes((np.ones(left) @ np.ones(right)).shape):
        inputs = [
            torch.rand(own if axis is None else (6, *own))
            for own, axis in zip((left, right, shape), axes, strict=True)
        ]
        found = torch.vmap(lambda a, b, bias: dynops.matmul(a, b, bias=bias), axes)(*inputs)
        expected = torch.vmap(lambda a, b, bias: a @ b + bias, axes)(*inputs)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("left", "right"), FEW_SHAPES)
def test_dask(left, right):
    a, b = random(left), random(right, seed=1)
    rights = [b, da.from_array(b, 2), *([dynops.pack(b)] if b.ndim == 2 else [])]
    for shape in bias_shapes((a @ b).shape):
        bias = np.asarray(random(shape, seed=2))
        expected = np.asarray(dynops.matmul(a, b, bias=bias))
        for given_b in rights:
            for given_a, given_bias in ((da.from_array(a, 2), bias), (a, da.from_array(bias, 3))):
                found = dynops.matmul(given_a, given_b, bias=given_bias)
                assert found.shape == expected.shape
                assert_same_bits(np.asarray(found.compute()), expected)
