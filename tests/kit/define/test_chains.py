"""Several kernels in one operator, with a workspace, tables and sums across tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynops
from dynops import Spec, tl
from tests.kit_support import blamed_line, on_both_machines, operands, run_operator

X = np.random.default_rng(0).random((50, 300), "f4")
BUILT = []


@tl.table
def ramp(length):
    BUILT.append(length)
    return np.arange(length, dtype="f4")


@dynops.kernel
def weigh(tile, t, x, weights, weighed, local):
    weighed[tile] = x[tile] * weights


@dynops.kernel
def mirror(tile, t, weighed, y, local):
    y[tile] = weighed[weighed.shape[0] - 1 - tile]


@dynops.kernel
def add_rows(tile, t, x, y, local):
    y += x[tile]


def chain(x, y):
    regions = {"weighed": tl.Buffer(x.shape, "f4")}
    return [
        tl.Tiling(
            x.shape[0], kernel=weigh, workspace=regions, tables={"weights": ramp(x.shape[1])}
        ),
        tl.Tiling(x.shape[0], kernel=mirror),
    ]


def operator(tiling, infer=lambda x: x):
    prototype = {"op_name": "trial", "input_desc": operands("x"), "output_desc": operands("y")}
    return dynops.Operator(prototype, infer=infer, tiling=tiling, reference=lambda: None)


@on_both_machines
def test_steps_run_in_order_over_one_workspace(machine):
    expected = (X * np.arange(300, dtype="f4"))[::-1]
    assert_array_equal(run_operator(machine, operator(chain), [X]), expected)


def test_a_table_is_built_once_for_all_plans():
    for rows in (3, 4, 5):
        operator(chain)(X[:rows, :77])
    assert BUILT.count(77) == 1


def test_a_plan_names_its_steps_and_regions():
    plan = dynops.plan(operator(chain), X)
    assert plan.workspace_size >= X.nbytes
    assert all(word in plan.explain() for word in ("weigh", "mirror", "weighed"))


def summing():
    return operator(
        lambda x: tl.Tiling(x.shape[0], kernel=add_rows, sums={"y": "f4"}),
        lambda x: Spec(x.shape[1:], x.dtype),
    )


@on_both_machines
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_tiles_add_to_one_output(machine, rows):
    assert_allclose(run_operator(machine, summing(), [X[:rows]]), X[:rows].sum(0, float), 3e-7)


def test_such_a_sum_has_the_same_bits_on_any_threads():
    x = np.random.default_rng(1).random((4000, 300), "f4")
    found = [dynops.plan(summing(), x, threads=threads).run(x) for threads in (1, 2, 5)]
    assert len({each.tobytes() for each in found}) == 1


@dynops.kernel
def in_one_step(tile, t, x, weighed, y, local):
    weighed[tile] = x[tile]
    y[tile] = weighed[0]


@dynops.kernel
def spoil(tile, t, weights, y, local):
    weights[0] = 1


REGION = {"workspace": {"weighed": tl.Buffer(X.shape, "f4")}}


@pytest.mark.parametrize(
    ("kernel", "words", "line"),
    [
        (in_one_step, r"race: this reads weighed\[0, 0\], which tile 0", "y[tile] = weighed[0]"),
        (
            mirror,
            "no tile has yet written weighed",
            "y[tile] = weighed[weighed.shape[0] - 1 - tile]",
        ),
    ],
)
def test_the_simulator_watches_the_workspace(kernel, words, line):
    with pytest.raises(dynops.Error, match=words) as caught:
        run_operator("simulated", operator(lambda: tl.Tiling(50, kernel=kernel, **REGION)), [X])
    assert blamed_line(caught.value) == line


@on_both_machines
@pytest.mark.parametrize(
    ("tiling", "words"),
    [
        (lambda: [], "or a list of them"),
        (lambda: tl.Tiling(1), "a kernel="),
        (lambda: tl.Tiling(1, kernel=weigh), r"weigh must take \(tile, t, x, y, local\)"),
        (lambda: [tl.Tiling(1, kernel=mirror, **REGION)] * 2, "that name is taken"),
        (lambda: tl.Tiling(1, kernel=add_rows, sums={"x": "f4"}), "'x', which is no output"),
        (lambda: tl.Tiling(1, kernel=spoil, tables={"weights": ramp(3)}), "weights is a table"),
        (lambda: tl.Tiling(1, tables={"weights": [1]}), "must be a NumPy array"),
    ],
)
def test_mistakes_are_named(machine, tiling, words):
    with pytest.raises(dynops.Error, match=words):
        run_operator(machine, operator(tiling), [X])
