"""A vectorized function keeps the promises of every operator."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynops
from dynops.core.spec import spec_of
from dynops.kit.verify.verifier import _always_threaded
from dynops.runtime import calls
from tests.kit.vectorize.steps import ALL, arguments, blend, smoothed, solved
from tests.kit.vectorize.support import as_tuple, assert_close, normal
from tests.support import assert_same_bits, guarded, needs_posix, python, spread_out

for_each_function = pytest.mark.parametrize("function", ALL, ids=lambda function: function.name)


def assert_all_same(found, expected):
    for pair in zip(as_tuple(found), as_tuple(expected), strict=True):
        assert_same_bits(*map(np.asarray, pair))


def batch_last(x):
    return np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0) if x.ndim else x


def unaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


LAYOUTS = np.array, spread_out, batch_last, unaligned, swapped


@for_each_function
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits_between_guard_pages(function, layout):
    def fenced(x, at_end):
        (own := guarded(spec_of(layout(x)), at_end))[...] = x
        return layout(x) if layout is unaligned else own

    inputs = arguments(function, (3, 7))
    expected = as_tuple(function(*inputs))
    for at_end in (False, True):
        given = [fenced(x, at_end) for x in inputs]
        assert_all_same(function(*given), expected)
        outs = tuple(fenced(np.zeros_like(x), at_end) for x in expected)
        found = function(*given, out=outs if len(outs) > 1 else outs[0])
        assert all(a is b for a, b in zip(as_tuple(found), outs, strict=True))
        assert_all_same(tuple(x.astype(x.dtype.newbyteorder("=")) for x in outs), expected)


@for_each_function
def test_an_item_has_the_same_bits_alone_shared_and_broadcast(function):
    first, *others = arguments(function, (40,))
    expected = as_tuple(function(first, *others))[0]
    for index in (0, 17, slice(3, 22)):
        found = function(first[index], *(x[index] for x in others))
        assert_same_bits(as_tuple(found)[0], expected[index])
    assert_same_bits(as_tuple(function(first, *(x[5] for x in others)))[0][5], expected[5])
    repeated = np.broadcast_to(first[5], first.shape)
    assert_same_bits(as_tuple(function(repeated, *others))[0][5], expected[5])
    table = as_tuple(function(first[:, None], *others))[0]
    assert_same_bits(table[range(40), range(40)], expected)


@for_each_function
def test_threads_and_the_old_workspace_change_nothing(function):
    inputs = arguments(function, (700,))
    expected, threaded = function(*inputs), _always_threaded(function._record_for(inputs, {}))
    for threads in (1, 2, 5):
        plan = dynops.plan(threaded, *inputs, threads=threads)
        assert f"on {threads} thread" in plan.explain()
        for at_end in (False, True):
            workspace = guarded(dynops.Spec(plan.workspace_size, "uint8"), at_end)
            workspace[:] = 0xFF
            assert_all_same(plan.run(*inputs, workspace=workspace), expected)


def test_empty_batches_and_axes():
    assert [x.shape for x in solved(*arguments(solved, (4, 0)))] == [(4, 0, 3), (4, 0)]
    for shape in [(0, 19, 2), (4, 0, 2)]:
        out = np.ones(shape, "float32"), np.ones(2, "float32")
        smoothed(np.ones(shape, "float32"), np.ones(2, "float32"), out=out)
        assert (out[1] == 0).all()


def test_a_wrong_out_is_refused_before_anything_is_written():
    a, b, scale = arguments(solved)
    x, y = np.zeros_like(b), np.zeros_like(scale)
    for out, words in [
        ((b, y), "out overlaps b"),
        ((x, x[:, 0]), "out overlaps out"),
        (x, "out has 1 entries, but must have 2"),
        ((x, y[1:]), r"out has shape \(20,\)"),
        ((x, y.astype("float64")), "out has dtype float64"),
        ((x, np.broadcast_to(y[0], y.shape)), "overlap in memory"),
    ]:
        with pytest.raises(dynops.Error, match=words):
            solved(a, b, scale, out=out)
    assert not x.any()
    assert not y.any()


def test_keywords_numbers_and_lists():
    a, b, _ = arguments(solved)
    expected = solved(a, b, np.float32(2))
    for scale in (2, 2.0, 2, 2.0):  # the second time takes the quick path
        assert_all_same(solved(a, scale=scale, b=b), expected)
    assert solved(a, b, np.float64(2))[0].dtype == np.float64
    x, y = solved([[2, 0], [0, 4]], (1, 1), 3)
    assert (x.tolist(), y, type(y)) == ([1.5, 0.75], 2.25, np.float64)
    with pytest.raises(dynops.Error, match=r"solved: scale \(a int\) cannot be read"):
        solved(a, b, 2**63)
    with pytest.raises(dynops.Error, match=r"solved: b \(a list\) cannot be read"):
        solved(a, [[1], [1, 2]], 2)


def test_a_new_batch_or_length_is_replayed_and_compiles_nothing(caplog, monkeypatch):
    planned, plan = [], calls._planned
    monkeypatch.setattr(calls, "_planned", lambda *given: planned.append(1) or plan(*given))
    function = dynops.vectorize(
        smoothed.__wrapped__, signature="(t,n),(n)->(t,n),(n)", dynamic="t", summed=1
    )
    xs, rate = normal((200, 200, 2), "float32"), np.full(2, 0.5, "float32")
    function(xs, rate)
    caplog.set_level(logging.INFO)
    for n in range(130, 200):
        found = function(xs[:n, : n - 20].copy(), rate)
    assert len(planned) < 20
    assert_all_same(
        found, dynops.plan(function, xs[:n, : n - 20], rate).run(xs[:n, : n - 20], rate)
    )
    assert not caplog.records


def test_a_replay_does_not_walk_every_path_of_a_checked_graph():
    def branching(x):
        for _ in range(60):
            x = x * x + x
        return x[x.argmax()]

    function = dynops.vectorize(branching, signature="(n)->()")
    assert not any(function(np.zeros((count, 2))).any() for count in range(2, 9))


def test_many_threads_make_the_first_call_at_once():
    function, gate = (
        dynops.vectorize(blend.__wrapped__, signature="(n),(n)->(n)"),
        threading.Barrier(6),
    )
    z, w = arguments(blend, (60,))

    def work(count):
        gate.wait()
        return [function(z[:n], w[:n]) for n in range(count, 60, 6)]

    expected = blend(z, w)
    with ThreadPoolExecutor(6) as pool:
        for results in pool.map(work, range(6)):
            for found in results:
                assert_same_bits(found, expected[: len(found)])


def test_a_failing_item_is_named_and_the_next_call_works():
    a, b, scale = arguments(solved, (3, 7))
    a[2, 4] = a[1, 5] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"item \[1, 5\] has a singular") as caught:
        solved(a, b, scale)
    assert caught.value.index == (1, 5)
    assert_close(solved(a[0], b[0], 1)[0], np.linalg.solve(a[0], b[0, ..., None])[..., 0])


@needs_posix
def test_fork_and_ctrl_c():
    done = python("""
        import os, signal, threading, time
        import numpy as np, dynops
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dynops.set_num_threads(2)

        @dynops.vectorize
        def count_down(x):
            return dynops.while_loop(lambda x: x > 0, lambda x: x - 1, x, max_steps=1_000_000)

        short = np.full(100_000, 9.5, "float32")
        count_down(short)
        if not os.fork():
            os._exit(int((count_down(short) != -0.5).any()))
        print(os.wait()[1])
        out = np.zeros(10_000_000, "float32")

        def interrupt():
            while not out[:1000].any():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            count_down(np.broadcast_to(np.float32(999_999.5), out.shape), out=out)
        except KeyboardInterrupt:
            print(out.astype(bool).mean() < 0.05, count_down(short)[0])
    """)
    assert done.stdout == "0\nTrue -0.5\n"


RUN_ALL = """
    import hashlib, sys
    from tests.kit.vectorize.steps import ALL, arguments
    from tests.kit.vectorize.support import as_tuple
    from tests.support import spread_out
    for function in ALL:
        first, *others = arguments(function)
        for inputs in [(first, *others), (spread_out(first), *(x[0] for x in others))]:
            results = b"".join(x.tobytes() for x in as_tuple(function(*inputs)))
            print(hashlib.sha256(results).hexdigest())
    print("dynops.compiler.items.lowering" in sys.modules)
"""


def test_a_second_process_loads_the_kernels_without_the_lowering():
    first, second = (python(RUN_ALL).stdout.split() for _ in range(2))
    assert second == [*first[:-1], "False"]


def test_the_kernels_stay_within_bounds():
    checked = python(RUN_ALL, DYNOPS_CHECK_BOUNDS=1).stdout.split()
    assert checked[:-1] == python(RUN_ALL).stdout.split()[:-1]
