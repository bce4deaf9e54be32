"""Ranges, extremes' indices, prefix sums, gathers, swaps, and expressions used as tiles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dynops
from dynops import Spec, tl
from tests.kit_support import blamed_line, on_both_machines, run

RNG = np.random.default_rng(0)
LENGTHS = st.integers(1, 70)


@dynops.kernel
def count_up(tile, t, x, y, local):
    y[...] = x[0] + tl.arange(t.start, t.stop, t.step)[:, None] * 100 + tl.arange(y.shape[1])


@on_both_machines
@settings(max_examples=15)
@given(st.integers(-40, 40), st.integers(-40, 40), st.integers(-3, 3).filter(bool), LENGTHS)
def test_arange_is_pythons_range(machine, start, stop, step, columns):
    expected = np.arange(start, stop, step)[:, None] * 100 + np.arange(columns)
    data = {"start": start, "stop": stop, "step": step}
    found = run(machine, count_up, [np.zeros(1, int)], Spec(expected.shape, int), data=data)
    assert_array_equal(found, expected)


@dynops.kernel
def find_extremes(tile, t, x, overall, by_row, by_column, local):
    overall[0], overall[1] = tl.argmax(x), tl.argmin(abs(x))
    tl.argmax(x, axis=1, out=by_row)
    tl.argmin(x, axis=0, out=by_column)


@on_both_machines
@settings(max_examples=15)
@given(st.integers(1, 5), LENGTHS, st.booleans())
def test_the_first_extreme_or_nan_wins(machine, rows, columns, has_nan):
    x = RNG.integers(-2, 3, (rows, columns)).astype("f4")
    x[RNG.random(x.shape) < 0.05 * has_nan] = np.nan
    found = run(machine, find_extremes, [x], [Spec(n, "i4") for n in (2, rows, columns)])
    assert found[0].tolist() == [x.argmax(), abs(x).argmin()]
    assert_array_equal(found[1], x.argmax(1))
    assert_array_equal(found[2], x.argmin(0))


@dynops.kernel
def run_up(tile, t, x, down, across, local):
    tl.cumsum(x * 2, 0, out=down)
    tl.copy_in(local.x, x)
    tl.cumsum(local.x, out=local.x)
    tl.copy_out(across, local.x)


@on_both_machines
@pytest.mark.parametrize("dtype", ["f4", "i4", "c8"])
def test_prefix_sums_have_numpys_bits(machine, dtype):
    x = (RNG.normal(0, 99, (7, 37, 2)) @ [1, 1j if dtype == "c8" else 0]).astype(dtype)
    local = {"x": tl.Buffer((8, 40), dtype)}
    down, across = run(machine, run_up, [x], [Spec(x.shape, dtype)] * 2, local=local)
    assert_array_equal(down, (x * 2).cumsum(0))
    assert_array_equal(across, x.cumsum(1))


@dynops.kernel
def gather(tile, t, x, picks, rows, columns, diagonal, local):
    rows[...] = x[picks]
    columns[...] = x[:, picks] * 2
    diagonal[...] = x[picks, x.shape[1] - 1 - picks]


def gathered(machine, x, picks):
    n, k = len(x), len(picks)
    return run(machine, gather, [x, picks], [Spec(s, x.dtype) for s in ((k, n), (n, k), k)])


@on_both_machines
@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "c16"])
def test_tiles_of_indices_gather(machine, dtype):
    x = RNG.integers(-50, 50, (21, 21)).astype(dtype).T[::-1]
    picks = RNG.integers(0, 21, 35, "u1")
    rows, columns, diagonal = gathered(machine, x, picks)
    assert_array_equal(rows, x[picks])
    assert_array_equal(columns, x[:, picks] * 2)
    assert_array_equal(diagonal, x[picks, 20 - picks])


@on_both_machines
@pytest.mark.parametrize("index", [-1, 3])
def test_a_gathers_indices_are_checked(machine, index):
    with pytest.raises(dynops.Error, match=f"index {index} is outside x") as caught:
        gathered(machine, np.eye(3), np.array([0, index]))
    assert blamed_line(caught.value) == "rows[...] = x[picks]"


@dynops.kernel
def permute(tile, t, x, pivots, y, local):
    own = tl.copy_in(local.x, x)
    for row in reversed(range(pivots.shape[0])):
        tl.swap(own[row], own[pivots[row]])
    tl.swap(own[:, 0], own[:, 1])
    y[...] = own


@on_both_machines
def test_rows_are_swapped_in_reverse(machine):
    x, pivots = RNG.random((4, 19)), np.array([2, 1, 3, 3])
    found = run(
        machine, permute, [x, pivots], Spec(x.shape, "f8"), local={"x": tl.Buffer((4, 24), "f8")}
    )
    assert_array_equal(found, x[[3, 1, 0, 2]][:, [1, 0, *range(2, 19)]])


@dynops.kernel
def use_expressions(tile, t, x, scale, product, corner, facts, local):
    scaled = x * scale[:, None] + 1
    tl.gemm(scaled.T, scaled, product, accumulate=False)
    corner[...] = scaled[1:, ::2].T
    facts[0], facts[1] = scaled.shape[1], scaled.dtype.itemsize
    facts[2] = scaled[2, 3]


@on_both_machines
def test_expressions_are_tiles(machine):
    x, scale = RNG.random((300, 19)).astype("f2"), RNG.random(300).astype("f4")
    specs = [Spec(shape, "f4") for shape in ((19, 19), (10, 299), 3)]
    product, corner, facts = run(machine, use_expressions, [x, scale], specs)
    scaled = x * scale[:, None] + 1
    assert_allclose(product, scaled.T.astype(float) @ scaled, 1e-6)
    assert_array_equal(corner, scaled[1:, ::2].T)
    assert facts.tolist() == [19, 4, scaled[2, 3]]


@dynops.kernel
def multiply(tile, t, a, b, c, local):
    tl.gemm(a, b, local.c, accumulate=False)
    tl.gemm(a, b, local.c)
    c[...] = local.c


@on_both_machines
@pytest.mark.parametrize("depth", [0, 5, 2000])
def test_products_of_bytes_are_exact(machine, depth):
    a, b = RNG.integers(200, 256, (7, depth), "u1"), RNG.integers(-128, -100, (depth, 35), "i1")
    local = {"c": tl.Buffer((7, 35), "i4")}
    found = run(machine, multiply, [a, b], Spec((7, 35), "i4"), local=local)
    assert_array_equal(found, 2 * a.astype(int) @ b)


@dynops.kernel
def keep_count(tile, t, x, y, local):
    largest, changes = x[0], 0

    def offer(value):
        nonlocal largest, changes
        if value <= largest:
            return
        largest = value
        changes += 1

    def offer_all():
        for index in range(x.shape[0]):
            offer(x[index])

    offer_all()
    y[0], y[1] = largest, changes


@on_both_machines
def test_nonlocal_variables_change_through_calls_loops_and_returns(machine):
    found = run(machine, keep_count, [np.array([1.0, 0, 3, 2, 7, 7, 5])], Spec(2, "f8"))
    assert found.tolist() == [7, 2]
