import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dynops
from dynops.compiler import Bytes, Mutable, Pointer, Record, kernel, pack_record
from dynops.compiler.pointers import address_of, record_at
from dynops.compiler.system import atomic_add, atomic_load, pause
from dynops.core.workspace import Region
from dynops.runtime.cpu.steps import Launch, Runner
from dynops.runtime.cpu.tiling import CpuTiling, Step
from tests.support import assert_same_bits, python, random

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")


class Counter(Mutable):
    value: int


class Visits(Record):
    counters: int
    scratches: Pointer[int]
    quorum: int  # tiles wait until this many have started, which takes as many threads
    started: Counter


@kernel
def visit(job: Visits, operands: Bytes, first: int, stop: int, scratch: Bytes) -> None:
    atomic_add(job.started, "value", 1)
    while atomic_load(job.started, "value") < job.quorum:
        pause()
    for tile in range(first, stop):
        atomic_add(record_at(Counter, job.counters + 8 * tile), "value", 1)
        job.scratches[tile] = address_of(scratch)


def run_tiles(tiles, threads, nanoseconds, quorum=0):
    counters, scratches = np.zeros((2, tiles), np.int64)
    step = Step("visit", "one counter", tiles, nanoseconds, threads)
    tiling = CpuTiling("", "", (step,), (Region("shared", 1), Region("own", 1, per_thread=True)))
    started = np.zeros(1, np.int64)
    job = pack_record(
        Visits, counters=counters, scratches=scratches, quorum=quorum, started=started
    )
    Runner.of(step, Launch(visit.compile(), job), tiling).run(bytes(8))
    assert (counters == 1).all()
    assert set(scratches) <= {64 * (1 + thread) for thread in range(threads)}
    return set(scratches)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(("tiles", "nanoseconds"), [(1, 1e6), (5, 1e6), (1000, 1e6), (10**5, 100)])
def test_every_tile_runs_once(tiles, threads, nanoseconds):
    run_tiles(tiles, threads, nanoseconds)


def test_workers_join_in_each_with_its_own_scratch():
    python("""
        from tests.runtime.cpu.test_pool import run_tiles
        assert len(run_tiles(100, 4, 1e5, quorum=4)) == 4
    """)


def test_many_callers_at_once():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda tiles: run_tiles(tiles, 3, 1e5), range(1, 1000)))


def test_flush_to_zero_neither_reaches_the_kernels_nor_is_lost():
    x = random(100_000) * np.float32(1e-41)
    expected = dynops.stft(x, 400)
    assert np.count_nonzero(expected) > expected.size / 2
    torch.set_flush_denormal(True)
    try:
        result, still_flushing = dynops.stft(x, 400), x[0] * np.float32(1) == 0
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(result, expected)
    assert still_flushing


def after_a_threaded_call(code):
    setup = """
        import os, signal, threading, time
        import numpy as np
        import dynops
        x = np.random.default_rng(0).random((4, 100_000), "float32")
        before = set(os.listdir("/proc/self/task"))
        dynops.set_num_threads(3)
        expected = dynops.stft(x, 400).tobytes()
        workers = set(os.listdir("/proc/self/task")) - before
    """
    return python(textwrap.dedent(setup) + textwrap.dedent(code), OPENBLAS_NUM_THREADS=1)


@linux_only
def test_idle_workers_go_to_sleep():
    after_a_threaded_call("""
        assert len(workers) == 2
        def state(worker):
            with open(f"/proc/self/task/{worker}/status") as file:
                return [line for line in file if "State" in line or "ctxt" in line]
        while not all("sleeping" in state(worker)[0] for worker in workers):
            time.sleep(0.01)
        time.sleep(0.1)
        asleep = [state(worker) for worker in workers]
        time.sleep(0.3)
        assert asleep == [state(worker) for worker in workers]  # not scheduled even once
    """)


@linux_only
def test_fork_while_other_threads_plan_and_run():
    after_a_threaded_call("""
        def churn():
            for length in range(1000, 10**9):
                dynops.stft(x[:, : length % 90_000 + 1000], 400)
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                same = dynops.stft(x, 400).tobytes() == expected
                dynops.stft(x[:3], 400)
                os._exit(0 if same and len(os.listdir("/proc/self/task")) == 3 else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)


@linux_only
def test_ctrl_c_stops_a_long_call_and_the_library_works_on():
    after_a_threaded_call("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dynops.runtime.cpu.steps.SLICE_NANOSECONDS = 1e6
        # Many slices of work. The pages of the output that are never written cost nothing.
        out = np.zeros((60_000_000, 9), "complex64").T
        endless = np.broadcast_to(np.float32(1), 60_000_000 + 15)
        def interrupt():
            while out[0, 0] == 0:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            dynops.stft(endless, 16, 1, center=False, out=out)
        except KeyboardInterrupt:
            assert out[0, -1] == 0
        else:
            raise AssertionError("the call ran to its end")
        assert dynops.stft(x, 400).tobytes() == expected
    """)
