"""Gates, not clocks, decide what runs when."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import dynops
from dynops.runtime import streams
from dynops.runtime.streams import submit
from tests.support import HANG_SECONDS, assert_same_bits, python, random

A = random((40, 40)) / 30


@pytest.fixture
def square():
    return dynops.plan("matmul", A, A)


@contextlib.contextmanager
def held(stream):
    """Nothing that is launched inside can start."""
    gate = threading.Event()
    submit(stream, lambda _: gate.wait(HANG_SECONDS))
    try:
        yield
    finally:
        gate.set()


def fail(stream):
    return submit(stream, lambda _: 1 / 0)


def test_launches_return_at_once_and_run_in_order(square):
    powers, workspace = np.zeros((4, *A.shape), "f4"), np.empty(square.workspace_size, "u1")
    expected = powers[0] = A
    with dynops.Stream() as stream, held(stream):
        start = stream.record()
        for n in (1, 2, 3):
            event = square.launch(
                powers[n - 1], A, out=powers[n], workspace=workspace, stream=stream
            )
            expected = dynops.matmul(expected, A)
        assert not any([event.query(), stream.query(), powers[1:].any()])
    assert event.query()
    assert stream.query()
    assert_same_bits(powers[3], expected)
    assert start.elapsed_time(event) == -event.elapsed_time(start) > 0


def test_streams_overlap_and_one_can_wait_for_another(square):
    with dynops.Stream() as first, dynops.Stream() as second:
        with held(first):
            early = square.launch(A, A, out=(middle := np.zeros_like(A)), stream=first)
            free = square.launch(torch.from_numpy(A), A, stream=second)
            assert_same_bits(free.result().numpy(), dynops.matmul(A, A))
            second.wait(early)
            late = square.launch(middle, A, stream=second)
            assert not late.query()
        assert_same_bits(late.result(), dynops.matmul(dynops.matmul(A, A), A))


def test_work_runs_with_nobody_waiting_also_after_the_thread_has_gone(monkeypatch):
    monkeypatch.setattr(streams, "IDLE_SECONDS", 0.01)
    stream, runners = dynops.Stream(), streams.queue.SimpleQueue()
    for _ in range(2):
        submit(stream, lambda _: runners.put(threading.current_thread()))
        (runner := runners.get(timeout=HANG_SECONDS)).join(HANG_SECONDS)
        assert not runner.is_alive()


def test_work_runs_although_the_caller_has_so_far_done_it_all():
    stream, done = dynops.Stream(), threading.Event()
    for _ in range(200):
        stream.record().synchronize()
    submit(stream, lambda _: done.set())
    assert done.wait(HANG_SECONDS)


def test_buffers_live_until_they_are_used_and_no_longer(square):
    stream, a, workspace = dynops.Stream(), A.copy(), np.empty(square.workspace_size, "u1")
    watched = [weakref.ref(a), weakref.ref(workspace)]
    with held(stream):
        event = square.launch(a, A, workspace=workspace, stream=stream)
        del a, workspace
        gc.collect()
        assert all(each() is not None for each in watched)
    assert_same_bits(event.result(), dynops.matmul(A, A))
    assert all(each() is None for each in watched)


def test_wrong_arguments_raise_at_the_launch(square):
    with dynops.Stream() as stream:
        with pytest.raises(ValueError, match="overlaps"):
            square.launch(A, A, out=A, stream=stream)
        with pytest.raises(dynops.Error, match=r"must be a dynops\.Stream"):
            square.launch(A, A, stream=None)
        with pytest.raises(TypeError, match=r"must be a dynops\.Event"):
            stream.wait(stream)


def test_a_failure_skips_later_work_until_it_has_surfaced(square):
    stream, other, out = dynops.Stream(), dynops.Stream(), np.zeros_like(A)
    before = square.launch(A, A, stream=stream)
    fail(stream)
    skipped = square.launch(A, A, out=out, stream=stream)
    other.wait(skipped)
    before.synchronize()
    for waiter in (skipped, other, stream):
        with pytest.raises(ZeroDivisionError):
            waiter.synchronize()
    assert not out.any()
    with stream:
        square.launch(A, A, out=out, stream=stream)
    assert out.any()


def test_an_exception_in_the_block_cancels_even_a_wait(square):
    other, out = dynops.Stream(), np.zeros_like(A)
    with held(other), contextlib.suppress(KeyError), dynops.Stream() as stream:
        stream.wait(other.record())
        event = square.launch(A, A, out=out, stream=stream)
        raise KeyError
    with pytest.raises(dynops.Error, match="cancelled"):
        event.synchronize()
    assert not out.any()


ENDLESS = """
    import os, signal, threading, numpy as np, dynops
    a = np.broadcast_to(np.eye(40, dtype="float32"), (10**7, 40, 40))
    plan, stream = dynops.plan("logdet", a), dynops.Stream()
    out = plan.outputs[0].empty()
    events = [plan.launch(a, out=out, stream=stream) for _ in range(1000)]  # hours
"""
SMALL = 'dynops.plan("logdet", [[1.0]]).launch([[1.0]], stream=stream).result()'


def test_exit_with_work_pending():
    assert "dropped work that was pending at exit" in python(ENDLESS).stderr


def test_a_failure_that_nobody_saw_is_reported():
    program = """
        import time, dynops
        from dynops.runtime.streams import submit
        event = submit(dynops.Stream(), lambda _: 1 / 0)
        while not event.query():
            time.sleep(0.01)
    """
    assert "never synchronised: division by zero" in python(program).stderr


@pytest.mark.parametrize("waiter", ["stream", "events[5]"])
def test_ctrl_c_cancels_and_the_stream_still_works(waiter):
    done = python(f"""{ENDLESS}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        {waiter}.synchronize()
    except KeyboardInterrupt:
        print(stream.query(), {SMALL})
    """)
    assert (done.stdout, done.stderr) == ("True 0.0\n", "")


def test_fork_with_work_pending():
    done = python(f"""{ENDLESS}
    if not os.fork():
        try:
            stream.synchronize()
        except dynops.Error as error:
            print("forked" in str(error), events[-1].query(), {SMALL})
    else:
        print(os.wait()[1], stream.query())
    """)
    assert done.stdout == "True True 0.0\n0 False\n"
