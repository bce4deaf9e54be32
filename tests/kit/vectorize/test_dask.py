"""A vectorized function on Dask arrays."""

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.steps import ALL, arguments, smoothed, solved
from tests.kit.vectorize.support import as_tuple, assert_close
from tests.support import assert_same_bits

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")


@pytest.mark.parametrize("function", ALL, ids=lambda function: function.name)
@pytest.mark.parametrize("batch", [(5, 7), (), (0, 3)])
def test_chunks_give_the_results_of_the_whole(function, batch):
    first, *others = arguments(function, batch)
    lazy = as_tuple(function(da.from_array(first, 2), da.from_array(others[0], 3), *others[1:]))
    expected = as_tuple(function(first, *others))
    assert [(x.shape, x.dtype) for x in lazy] == [(x.shape, x.dtype) for x in expected]
    found = dask.compute(*lazy)
    assert_same_bits(found[0], expected[0])
    assert_close(found[-1], expected[-1], ulps=1 if function is smoothed else 0)


def test_batches_broadcast_and_stay_chunked():
    a, b, _ = arguments(solved, (6,))
    x, _ = solved(da.from_array(a[:, None], 2), b, 2.0)
    assert x.chunks == ((2, 2, 2), (6,), (3,))
    assert_same_bits(x.compute(), solved(a[:, None], b, 2.0)[0])


def test_new_fixed_and_counted_results():
    function = dynops.vectorize(
        lambda x: (np.outer(x, x)[1:], x > 0), signature="(3)->(m,3),(3)", summed=1
    )
    x = np.arange(-5.0, 10).reshape(5, 3)
    for found, expected in zip(
        dask.compute(*function(da.from_array(x, 2))), function(x), strict=True
    ):
        assert_same_bits(found, expected)


def test_a_failing_item_has_its_index_in_the_whole_batch():
    a, b, scale = arguments(solved, (5, 7))
    a[3, 5] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"item \[3, 5\]") as caught:
        solved(da.from_array(a, 2), b, scale)[0].compute()
    assert caught.value.index == (3, 5)


def test_a_graph_refuses_a_changed_value_and_a_new_graph_sees_it():
    weights, x = np.ones(2), da.ones((4, 2), chunks=2)
    function = dynops.vectorize(lambda x: x @ weights, signature="(n)->()")
    old = function(x)
    weights[0] = 3
    assert (new := function(x)).name != old.name
    assert new.compute().tolist() == [4] * 4
    with pytest.raises(dynops.Error, match="has changed since"):
        old.compute()


def test_the_process_scheduler(tmp_path):
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    source = "import dynops\nSCALE = [2.0]\nscaled = dynops.vectorize(lambda x: x * SCALE[0])"
    (tmp_path / "mine.py").write_text(source)
    scaled, x = dynops.load(tmp_path / "mine.py"), da.arange(4.0, chunks=2)
    a, b, _ = arguments(solved)
    a[13] = 0
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with pool, dask.config.set(scheduler="processes", pool=pool):
        assert dynops.vectorize(lambda x: x + 1, summed=0)(scaled(x)).compute() == 16
        with pytest.raises(np.linalg.LinAlgError, match=r"item \[13\]"):
            solved(da.from_array(a, 8), b, 1)[0].compute()
        scaled.__wrapped__.__globals__["SCALE"][0] = 3.0  # the worker has loaded the file itself
        with pytest.raises(dynops.Error, match="another function than in the caller"):
            scaled(x).compute()
