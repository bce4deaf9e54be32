"""`scan`, `while_loop`, dynamic axes and summed outputs."""

from collections import namedtuple

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.support import assert_close, check, definite, normal
from tests.support import assert_same_bits

State = namedtuple("State", "mean count")


def smoothed(xs, a):
    def step(state, x):
        mean = a @ state.mean / len(a) + x
        return State(mean, state.count + 1), {"y": mean * 2, "top": x.max()}

    last, ys = dynops.scan(step, State(np.zeros_like(a[0]), 0), xs)
    (first, _), _ = dynops.scan(
        lambda pair, y: ((pair[1] / 2, pair[0] + y), None), (a[0], a[1]), ys["y"]
    )
    return last.mean, last.count, ys["y"] - ys["y"].mean(0), ys["top"], first


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(("n", "dtype"), [(2, "complex64"), (90, "float64")])
def test_scan(is_dynamic, n, dtype):
    function = smoothed if n > 2 else lambda xs, a: smoothed(xs.real, a)
    check(
        function, normal((11, 70, n), dtype), normal((11, n, n), dtype, 1), dynamic=70 * is_dynamic
    )


def test_a_step_may_change_the_containers_that_it_gets():
    def step(state, x):
        x["a"] = x["a"] * 2
        state["total"] = state["total"] + x["a"]
        return state, None

    check(lambda a: dynops.scan(step, {"total": 0}, {"a": a})[0]["total"], normal((3, 4, 2)))


def statistics(points, w):
    centred = points - points.mean(0)
    scores = np.exp(centred @ w / 4)
    weights = scores / scores.sum()
    return (
        *(centred.T @ centred / (points.shape[0] - 1), weights, weights @ points, points.max(0)),
        *(np.einsum("t,ti,tj->ij", weights, centred, centred), scores.argmax(), points.var()),
        *(np.stack([scores, weights], -1), points.T[::-1], scores.cumsum(), (scores > 1).sum()),
        *(np.linalg.norm(points), np.zeros_like(scores), points.reshape(-1, 1, 3)[:, 0, 1]),
    )


def test_dynamic_axes_at_every_chunk_edge_compile_nothing(caplog):
    check(statistics, normal((9, 5, 3)), normal((9, 3), seed=1), dynamic=5)
    with caplog.at_level("INFO", "dynops.compile"):
        for steps in (4, 16, 17, 63, 64, 65, 130):
            check(statistics, normal((9, steps, 3)), normal((9, 3), seed=1), dynamic=steps)
    assert not caplog.records


def test_an_empty_dynamic_axis():
    total = dynops.vectorize(lambda x: (x.sum(0), x * 2), signature="(t,n)->(n),(t,n)", dynamic="t")
    sums, doubled = total(np.ones((3, 0, 2)))
    assert (sums.tolist(), doubled.shape) == ([[0, 0]] * 3, (3, 0, 2))
    with pytest.raises(ValueError, match="the axis t is empty"):
        dynops.vectorize(np.max, signature="(t)->()", dynamic="t")(np.ones((3, 0)))


def test_two_dynamic_axes_and_a_shared_sequence():
    def function(x, y, taper):
        return (x * np.sqrt(taper)).sum() * y, np.sqrt(taper).sum() + y.sum()

    arrays = normal((20, 37)), normal((20, 5), seed=1), abs(normal(37, seed=2))
    signature = "(t),(s),(t)->(s),()"
    found = dynops.vectorize(function, signature=signature, dynamic=("t", "s"))(*arrays)
    for pair in zip(found, np.vectorize(function, signature=signature)(*arrays), strict=True):
        assert_close(*pair)


def root(x):
    def improved(state):
        guess, steps = state
        return (guess + x / guess) / 2, steps + 1

    return dynops.while_loop(
        lambda state: abs(state[0] ** 2 - x) > 1e-9 * x, improved, (1.0, 0), max_steps=30
    )


def test_each_item_of_a_while_loop_stops_on_its_own():
    x = np.array([1, 2, 1e6, 0.25, 1e-8] * 5)
    _, steps = check(root, x, ulps=0)
    assert steps[:3].tolist() == [0, 4, 14]


def test_an_item_past_max_steps_fails():
    x = np.array([[4, 9], [1e300, 1e301]])
    with pytest.raises(
        ValueError, match=r"item \[1, 0\] does not finish .* max_steps=30"
    ) as caught:
        dynops.vectorize(root)(x)
    assert caught.value.index == (1, 0)
    assert "dynops.while_loop(" in str(caught.value)
    np.testing.assert_allclose(dynops.vectorize(root, check=False)(x)[0], [[2, 3], [np.nan] * 2])
    with pytest.raises(ValueError, match="max_steps=30"):
        root(1e100)


def test_a_finished_item_raises_nothing():
    def inverses(k):
        def body(state):
            k, total = state
            return k - 1, total + np.linalg.inv(k * np.eye(2))[0, 0]

        return dynops.while_loop(lambda state: state[0] > 0, body, (k, 0.0))[1]

    check(inverses, np.array([0.0, 1, 5, 2]))
    with pytest.raises(np.linalg.LinAlgError, match=r"item \[1\] has a singular matrix"):
        dynops.vectorize(
            lambda k: dynops.while_loop(
                lambda x: x > -1, lambda x: x - 1 + 0 * np.linalg.inv(x * np.eye(1))[0, 0], k
            )
        )(np.array([0.5, 2]))


def test_loops_in_loops_over_dynamic_data():
    def fit(points, a):
        def reweighted(state):
            weights = 1 / (1 + ((points - state[0]) ** 2).sum(1))
            centre, _ = dynops.scan(
                lambda c, row: (c + row / 99, None), weights @ points / weights.sum(), a
            )
            return centre, abs(centre - state[0]).max()

        return dynops.while_loop(lambda state: state[1] > 1e-3, reweighted, (points.mean(0), 1.0))[
            0
        ]

    check(fit, normal((9, 70, 2)), definite((9, 2, 2)), dynamic=70)


def test_plain_loops_run_in_python():
    carry, ys = dynops.scan(lambda total, x: (total + x, total), 0, np.arange(4))
    assert (carry, ys.tolist()) == (6, [0, 0, 1, 3])
    assert dynops.scan(lambda total, x: (total, x * 2), 0, np.ones((0, 3)))[1].shape == (0, 3)
    assert dynops.while_loop(lambda n: n < 5, lambda n: n + 2, 0) == 6


@pytest.mark.parametrize("count", [0, 1, 13, 70_000])
def test_summed_outputs_are_accurate_and_the_same_at_any_thread_count(count):
    def moments(x, series):
        return np.outer(x, x) + 0j, x * 2, x[0] > 0, series * x[0] ** 2

    x, series = normal((count, 1, 3), "float32"), abs(normal((count, 1, 5), "float32", 1))
    summed = dynops.vectorize(
        moments, signature="(n),(t)->(n,n),(n),(),(t)", summed=(0, 2, -1), dynamic="t"
    )
    found, wide = summed(x, series), x[:, 0].astype(float)
    exact = (
        (wide.T @ wide).astype("complex64"),
        x * 2,
        (wide[:, 0] > 0).sum(),
        (wide[:, 0] ** 2 @ series[:, 0]).astype("f"),
    )
    for pair in zip(found, exact, strict=True):
        assert_close(*pair, ulps=1)
    for threads in (1, 5):
        dynops.set_num_threads(threads)
        for pair in zip(summed(x, series), found, strict=True):
            assert_same_bits(*pair)
