"""Every strategy against one definition of the sum, at the edges of its tiles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.compiler import backend
from dynops.compiler.microkernel import CHUNK, ROWS
from dynops.core.device import host_device
from dynops.core.dtypes import as_dtype
from dynops.core.spec import spec_of
from dynops.ops.matmul.cpu import tile_as_measured
from dynops.ops.matmul.op import MATMUL
from tests.support import assert_same_bits, guarded, random, spread_out

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def around(*edges):
    return sorted({max(1, edge + step) for edge in edges for step in (-1, 0, 1)})


def in_defined_order(a, b):
    """For bfloat16 values, whose products are exact: it does not matter whether they are fused."""
    a, b, total = a.astype("float32"), b.astype("float32"), np.float32(-0.0)
    for start in range(0, len(b), CHUNK):
        chunk = np.zeros((len(a), b.shape[1]), "float32")
        for k in range(start, min(start + CHUNK, len(b))):
            chunk += a[:, k, None] * b[k]
        total = total + chunk
    return total


def fenced(array, order):
    copy = guarded(spec_of(np.empty_like(array, order=order)), at_end=True)
    copy[...] = array
    return copy


@settings(max_examples=400)
@given(
    st.sampled_from([*around(1, 4, ROWS, 2 * ROWS, 4 * ROWS), 70]),
    st.sampled_from(around(2, 4, 8, 16, 24, 32, 64, 256)),
    st.sampled_from([*around(2, 8, 16, CHUNK, 2 * CHUNK), 70, 9 * CHUNK + 2, 17 * CHUNK + 3]),
    st.sampled_from(["bfloat16", "float32"]),
    st.tuples(*[st.sampled_from("CF")] * 3),
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_the_defined_order_at_every_edge(m, n, k, dtype, orders, threads, packed):
    a, b = random((m, k), "bfloat16"), random((k, n), "bfloat16", seed=1)
    expected = in_defined_order(a, b)
    a, b = a.astype(dtype), b.astype(dtype)
    a, b, out = map(fenced, (a, b, np.full_like(expected, np.nan)), orders)
    b = dynops.pack(b) if packed else b
    plan = dynops.plan("matmul", a, b, out=out, out_dtype="float32", threads=threads)
    workspace = guarded(dynops.Spec(plan.workspace_size, "uint8"), at_end=True)
    workspace[...] = 0xFF
    assert_same_bits(plan.run(a, b, out=out, workspace=workspace), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("k", "n"), [(256, 64), (30, 20), (700, 300)])
def test_a_row_has_the_same_bits_at_any_m(dtype, k, n):
    a, b = random((1000, k), dtype), random((k, n), dtype, seed=1)
    whole = dynops.matmul(a, b)
    for right in (b, np.asfortranarray(b), spread_out(b), dynops.pack(b)):
        for m in (1, 2, 5, 13, 30, 60, 1000):
            assert_same_bits(dynops.matmul(a[-m:], right), whole[-m:])
    assert_same_bits(dynops.matmul(a, b[:, 3]), whole[:, 3])


@pytest.mark.parametrize(
    ("left", "right"),
    [(-130, 100), (100, -130), (-70, -70), (-100, -25), (-57, -57), (-50, -50), (62, 62)],
)
@pytest.mark.parametrize(("m", "k"), [(70, 301), (9, 320)])
def test_bfloat16_at_the_ends_of_the_range(left, right, m, k):
    """The instruction that some CPUs have for it would flush subnormal factors and sums."""
    a, b = random((m, k)), random((k, 150), seed=1)
    a[3] *= 2.0**left
    b[:, 77] *= 2.0**right
    a, b = (matrix.astype(as_dtype("bfloat16")) for matrix in (a, b))
    expected = dynops.matmul(a.astype("float32"), b.astype("float32"))
    assert expected[3, 77] != 0
    for given_b in (b, dynops.pack(b), np.asfortranarray(b)):
        assert_same_bits(dynops.matmul(a, given_b, out_dtype="float32"), expected)


@given(st.data())
def test_batches_and_vectors_follow_numpy(data):
    sizes = st.integers(0, 3) | st.just(19)
    m, n, k = (data.draw(sizes) for _ in range(3))
    batch = data.draw(st.lists(st.integers(0, 3), max_size=3))

    def operand(rows, columns, seed):
        own = [data.draw(st.sampled_from([1, size])) for size in batch]
        shape = (*own[data.draw(st.integers(0, len(own))) :], rows, columns)
        array = random(k if data.draw(st.integers(0, 3)) == 0 else shape, seed=seed).round()
        transpose = data.draw(st.booleans())
        stored = array.swapaxes(-1, -2).copy() if transpose and array.ndim > 1 else array
        return array, spread_out(stored) if data.draw(st.booleans()) else stored, transpose

    (a, left, transpose_a), (b, right, transpose_b) = operand(m, k, 0), operand(k, n, 1)
    result = dynops.matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b)
    np.testing.assert_array_equal(result, a @ b, strict=True)  # small integers: exact


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 16), (1, 1, 600), (3, 2, 257), (23, 3, 64)])
@pytest.mark.parametrize(
    "arrange", [np.asarray, np.asfortranarray, lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2)]
)
def test_a_batch_of_tiny_results(m, n, k, arrange):
    a, b = random((2, 70, m, k), "bfloat16")[:, 1:], random((2, 69, k, n), "bfloat16", seed=1)
    expected = np.array([[*map(in_defined_order, *pair)] for pair in zip(a, b, strict=True)])
    a, b = (arrange(x.astype("float32")) for x in (a, b))
    assert_same_bits(dynops.matmul(a, b), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("batch", "k"), [(16, 16), (83, 301), (1, 90 * CHUNK + 5)])
def test_dot_products_in_place(dtype, batch, k):
    a, b = (fenced(random((batch, 1, k), dtype, seed), "C") for seed in (0, 1))
    expected = dynops.matmul(spread_out(a), spread_out(b), transpose_b=True, out_dtype="f8")
    assert_same_bits(dynops.matmul(a, b, transpose_b=True, out_dtype="f8"), expected)


@pytest.mark.parametrize("packed", [False, True])
def test_a_batch_with_k_split(packed):
    a, b = random((2, 3, 5, 40 * CHUNK + 1))[:, :2], random((40 * CHUNK + 1, 20))
    b = dynops.pack(b) if packed else b
    split, alone = (dynops.plan("matmul", a, b, threads=threads) for threads in (16, 1))
    assert "split-K" in split.explain()
    assert "split-K" not in alone.explain()
    assert_same_bits(split.run(a, b), alone.run(a, b))


@pytest.mark.parametrize(("k", "n"), [(300, 200), (40, 30)])
def test_no_m_compiles_once_each_strategy_has_run(monkeypatch, k, n):
    a, b = random((300, k), "float16"), random((k, n), "float16")
    dynops.set_num_threads(2)
    firsts = {}
    for m in range(1, 301):
        call = MATMUL.prototype.check(MATMUL.prototype.bind([spec_of(a[:m]), spec_of(b)], {}))
        tiling = tile_as_measured(call, MATMUL.infer(call), host_device(2))
        buffers = [name for name, size in tiling.tiles.buffers.items() if size]
        firsts.setdefault((tiling.strategy, tiling.tiles.family, tiling.tiles.heights, *buffers), m)
    assert len(firsts) < 12
    for m in firsts.values():
        dynops.matmul(a[:m], b)
    monkeypatch.setattr(backend, "load", lambda code: pytest.fail("a kernel was loaded"))
    for m in range(1, 301):
        assert dynops.matmul(a[:m], b).shape == (m, n)
