"""Every way to compute a product gives the same bits, whichever of them the cost model prefers."""

from random import Random

import ml_dtypes
import numpy as np
import pytest
import torch

import dynops
from benchmarks.matmul_ways import candidates
from dynops.compiler.microkernel import CHUNK
from tests.support import assert_same_bits, guarded, random, spread_out

TINY = [1, 2, 3, 4, 5, 7]
SIDES = [*TINY, 6, 8, 9, 12, 13, 15, 16, 17, 23, 24, 25, 31, 33, 47, 64, 65, 70, 130]
DEPTHS = [*SIDES, 0, 127, 128, 129, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK + 1, 700, 1100]
BATCHES = [(), (), (3,), (19,), (2, 9)]
STRATEGIES = {"direct", "lanes", "stream rows", "stream columns", "blocked"}


def laid_out(draw, x):
    """A copy by rows or by columns, against a guard page, or else at strides that are neither."""
    order = draw.choice([1, 1, -1, -1, 0])
    if not order:
        return spread_out(x)
    shape = *x.shape[:-2], *x.shape[-2:][::order]
    copy = guarded(dynops.Spec(shape, x.dtype), at_end=draw.random() < 0.7)
    copy = copy if order == 1 else copy.swapaxes(-1, -2)
    copy[...] = x
    return copy


def viewed(draw, x):
    """An operand as it is, or with one of its last axes reversed or repeating its first entry."""
    kind, axis = draw.choice(["plain"] * 4 + ["reversed", "repeated"]), draw.choice([-1, -2])
    if kind == "repeated" and x.size:
        return np.broadcast_to(x[..., :1] if axis == -1 else x[..., :1, :], x.shape)
    return np.flip(x, axis) if kind == "reversed" else x


def assert_within_the_bound(c, a, b, bias):
    """The textbook bound for each entry, from a chunk's roundings and then the result's own."""
    a, b, bias = (x.astype("complex128") for x in (a, b, bias))
    exact, sizes, stored = a @ b + bias, abs(a) @ abs(b) + abs(bias), ml_dtypes.finfo(c.dtype)
    summing = min(a.shape[-1] + 2, CHUNK) * min(float(stored.eps), 2.0**-23)
    allowed = 2 * summing * sizes + float(stored.eps) * (abs(exact) + float(stored.tiny))
    assert (abs(c.astype("complex128") - exact) <= allowed).all()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *((dtype, dtype) for dtype in ("float32", "complex64")),
        *(
            pytest.param(*pair.split(), marks=pytest.mark.slow)
            for pair in ("f2 f2", "bfloat16 bfloat16", "f8 f8", "c16 c16", "f2 c8", "c8 f8")
        ),
    ],
)
def test_every_way_is_right_and_has_the_same_bits(left, right):
    draw, seen = Random(0), set()
    for number in range(90):
        (m, n), k = draw.choices(SIDES if number % 4 else TINY, k=2), draw.choice(DEPTHS)
        batch = draw.choice(BATCHES) if m * n * k < 1e5 else ()
        a, b = random((*batch, m, k), left), random((*batch, k, n), right, 1)
        a /= 16  # so that no sum overflows a half
        bias = draw.choice([None, None, random(n, left, 2), random((*batch, m, 1), right, 2)])
        a, b = (viewed(draw, laid_out(draw, x)) for x in (a, b))
        expected = dynops.matmul(a.copy(), b.copy(), bias=bias)
        assert_within_the_bound(expected, a, b, np.float32(0) if bias is None else bias)
        out = laid_out(draw, expected)
        for each in candidates(a, b, bias, out=out, threads=draw.choice([1, 3])):
            workspace = guarded(dynops.Spec(each.plan.workspace_size, "uint8"), at_end=True)
            out[...], workspace[...] = np.nan, 0xFF
            each.plan.run(a, b, bias, out=out, workspace=workspace)
            assert out.tobytes() == expected.tobytes(), each.plan.explain()
            seen |= {*each.name.split(", ")}
    narrow = set() if expected.dtype.kind == "c" else {"narrow"}
    assert seen == STRATEGIES | narrow | {"split-K", "packing", "transposed"}


@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 300), (2, 40, 30)])
def test_every_way_conjugates_either_operand(m, n, k):
    a, b = (torch.from_numpy(random((9, *s), "complex64")) for s in ((m, k), (k, n)))
    for left, right in (a.conj(), b), (a, b.conj()), (a.conj(), b.conj()):
        expected = dynops.matmul(left.resolve_conj(), right.resolve_conj()).numpy()
        for each in candidates(left, right):
            assert_same_bits(each.plan.run(left, right).numpy(), expected)


def test_an_operand_that_repeats_is_copied_again_where_more_of_it_is_needed():
    a = np.broadcast_to(random((), "float16"), (3, 300, CHUNK + 9))
    b = np.broadcast_to(random((), "float16", 1), (3, CHUNK + 9, 700))
    expected = dynops.matmul(a.copy(), b.copy())
    for each in candidates(a, b, threads=1):
        assert_same_bits(each.plan.run(a, b), expected)
