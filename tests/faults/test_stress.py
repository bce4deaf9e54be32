import gc
import io
import itertools
import random as chance
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import soundfile

import dynops
from dynops import Spec
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.faults.children import in_new_process, outcome
from tests.support import THOROUGH, inputs_of, needs_posix, python, random

MIXING_SECONDS = 60 if THOROUGH else 2
MATRIX = random((64, 64))


def bits(results):
    return [r.tobytes() for r in (results if isinstance(results, tuple) else [results])]


def test_eight_threads_mix_all_operators_and_streams():
    calls = []
    for name in BUILT_IN:
        for case in find_operator(name).samples.cases:
            inputs = inputs_of(find_operator(name), case)
            plan = dynops.plan(name, *inputs, **case.attributes)
            calls.append((name, inputs, case.attributes, plan, bits(plan.run(*inputs))))
    shared, deadline = dynops.Stream(), time.monotonic() + MIXING_SECONDS

    def mix(seed):
        rng, own = chance.Random(seed), dynops.Stream()
        for turn, call in enumerate(itertools.cycle(rng.sample(calls, len(calls)))):
            name, inputs, attributes, plan, expected = call
            if turn >= len(calls) and time.monotonic() > deadline:
                return
            if turn % 3:
                plan = dynops.plan(name, *inputs, **attributes, threads=rng.randint(1, 4))
            if turn % 50 == 0:
                dynops.set_table_budget(rng.choice([0, None]))
            if stream := rng.choice([None, own, shared]):
                stream.wait(shared.record())
                assert bits(plan.launch(*inputs, stream=stream).result()) == expected
            else:
                assert bits(plan.run(*inputs)) == expected

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(mix, range(8)))


def test_new_shapes_leave_no_objects_behind():
    x, eye = random(20_000), np.broadcast_to(np.eye(3, dtype="float32"), (20_000, 3, 3))

    def objects_after(sizes):
        for size in sizes:
            dynops.istft(dynops.stft(x[:size], 400, 1 + size % 397), 400, 1 + size % 397)
            dynops.log_mel(x[:size], 16_000, preset="whisper")
            dynops.matmul(x[:size], x[:size])
            dynops.slogdet(eye[:size])
            dynops.resample(dynops.convolve(x[:size], x[: 1 + size % 97]), 3, 1)
            dynops.eigvalsh(eye[:size]), dynops.rfft(x[:size], 32), long_scan(x[:size])
            dynops.convert_layout(x[:size].reshape(1, -1, 1, 1), "NCHW", "NC1HWC0")
        gc.collect()
        return len(gc.get_objects())

    full = objects_after(n for n in range(1000, 2500) if n % 5)  # every cache is, by now
    assert objects_after(range(1000, 2500, 5)) < full + 150


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda one: dynops.stft(one(10**12), 400, 100), r"stft: .* 14\.6 TiB"),
        (lambda one: dynops.log_mel(one(10**13), 16_000), r"log_mel: .* 29\.1 TiB"),
        (lambda one: dynops.istft(one((3, 9), "complex64"), 4, length=2**42), "16.0 TiB"),
        (lambda one: dynops.matmul(one((2**21, 9)), one((9, 2**21))), r"matmul: .* 16\.0 TiB"),
        (lambda one: dynops.pack(one((2**21, 2**21))), "16.0 TiB"),
        (lambda one: dynops.logdet(one((2**21, 2**21))), r"logdet: .* 32\.0 TiB"),
        (lambda one: dynops.logdet(one((2**42, 2, 2))), r"logdet: .* 16\.0 TiB"),
        (lambda one: dynops.convert_layout(one((1,) * 4), "NCHW", "NC1HWC0", c0=2**42), "16.0 TiB"),
        (lambda one: dynops.fbank(one(10**14), 16_000), r"fbank: .* 52\.3 TiB"),
        (lambda one: dynops.mfcc(one(10**14), 16_000), r"mfcc: .* 72\.8 TiB"),
        (lambda one: dynops.mel_filters(16_000, 2**24, 65536), r"mel_filters: .* 12\.0 TiB"),
        (lambda one: dynops.stft(dynops.Clips([one(2**42)]), 400), r"stft: copies .* 16\.0 TiB"),
        (lambda one: dynops.frame_count(one(2**41, "int8"), 400), r"frame_count: .* 16\.0 TiB"),
        (
            lambda one: dynops.istft(one((2**41, 3, 9), "c8"), 4, lengths=one(2**41, "i8")),
            "16.0 TiB",
        ),
        (lambda one: dynops.StreamingStft(400).push(one(2**42)), r"this chunk needs 16\.0 TiB"),
        (
            lambda one: dynops.StreamingIstft(6).push(one((4, 2**39), "c8")),
            r"chunk needs 16\.0 TiB",
        ),
        (lambda one: dynops.inv(one((2**42, 2, 2))), r"inv: .* 64\.0 TiB"),
        (lambda one: dynops.solve(one((2, 2)), one((2, 2**42))), r"solve: .* 32\.0 TiB"),
        (lambda one: dynops.cholesky(one((2**42, 2, 2))), r"cholesky: .* 64\.0 TiB"),
        (lambda one: Spec(2**42, "float32").empty(), "16.0 TiB"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(call, words):
    with pytest.raises(MemoryError, match=words) as caught:
        call(lambda shape, dtype="float32": np.broadcast_to(np.ones((), dtype), shape))
    assert isinstance(caught.value, dynops.Error)


def test_a_containers_limit_counts_although_the_system_would_grant_more():
    done = python("""
        from dynops.core import limits
        limits.usable_memory = lambda: 1 << 24
        import numpy as np, dynops
        x = np.ones(2_000_000, "float32")
        dynops.stft(x, 400, 100, out=np.empty((201, 20_001), "complex64"))
        for call in (
            lambda: dynops.stft(x, 400, 100),
            lambda: dynops.mfcc(x[:999], 16_000, n_fft=400, n_mels=1000, n_mfcc=1000),
        ):
            try:
                call()
            except dynops.Error as error:
                print(error)
    """)
    assert done.stdout.count("only 16.0 MiB") == 2


def test_ctrl_c_stops_the_rook_pivoting_of_logdet():
    """It never returns from that path by itself, so it is the interrupt that ends the call."""
    done = python("""
        import os, signal, threading, time
        import numpy as np, dynops
        a = np.random.default_rng(0).standard_normal((2500, 2500), "float32")
        a[-1] = a[0]
        a[0, 0], a[-1, 0] = 1e-35, 0  # a pivot near the end of the range, however it is scaled
        out, plan = np.full((), 7, "float32"), dynops.plan("logdet", a)
        def interrupt():
            while out == 7:  # the fast path's result is written first
                time.sleep(0.001)
            global rough
            rough = out.tobytes()
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            plan.run(a, out=out)
        except KeyboardInterrupt:
            print(out.tobytes() == rough, dynops.logdet(np.eye(2500, dtype="float32")))
    """)
    assert done.stdout == "True 0.0\n"


@dynops.vectorize(signature="(t)->()", dynamic="t")
def long_scan(xs):
    return dynops.scan(lambda level, x: (level / 2 + x, None), 0.0, xs)[0]


@dynops.vectorize(signature="(t)->()", dynamic="t")
def long_sum(xs):
    return xs.sum()


@dynops.vectorize(signature="(n,n),()->(n,n)")
def long_loop(a, steps):
    def step(carry):
        return carry[0] + 1, carry[1] @ a / len(a)

    return dynops.while_loop(lambda carry: carry[0] < steps, step, (0, a), max_steps=2**24)[1]


@dynops.vectorize(signature="(),(t)->()", dynamic="t")
def shifted(x, shared):
    return x + shared.sum()


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def many_channels(count):
    soundfile.write(file := io.BytesIO(), np.ones((9, count), "i2"), 2000, format="WAV")
    return dynops.read_audio(file, sample_rate=1)[0]


# Each call with a small size, and one at which it takes far longer than a child may run.
LONG_CALLS = {
    "one item's scan": (lambda size: long_scan(ones(size)), 10**13),
    "one item's sum": (lambda size: long_sum(ones(size)), 10**13),
    "one item's while_loop": (lambda size: long_loop(ones(32, 32), size), 2**24),
    "many items' scans": (lambda size: long_scan(ones(size, 10**5)), 10**7),
    "what items share": (lambda size: shifted(ones(2), ones(size)), 10**13),
    "eigvalsh": (lambda size: dynops.eigvalsh(np.broadcast_to(MATRIX, (size, 64, 64))), 10**6),
    "lstsq's columns": (lambda size: dynops.lstsq(ones(4096, 2), ones(4096, 4 + size))[0], 10**7),
    "convolve": (lambda size: dynops.convolve(ones(size, 1, 9), ones(10**5), "same"), 10**6),
    "resample": (lambda size: dynops.resample(ones(size * 10**6), 1000, 1), 10**5),
    "read_audio": (many_channels, 1024),
}


def interrupted_calls():
    def interrupted(call, size):
        expected = bits(call(2))
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_PROF, 0.2)  # of CPU time, so the machine's load is no matter
        with pytest.raises(KeyboardInterrupt):
            call(size)
        return bits(call(2)) == expected

    for call, _ in LONG_CALLS.values():
        outcome(partial(call, 2))  # to compile it
    return {name: outcome(partial(interrupted, *each), 5) for name, each in LONG_CALLS.items()}


@pytest.fixture(scope="module")
def interrupted():
    return in_new_process(interrupted_calls, DYNOPS_NUM_THREADS=2)


@needs_posix
@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(interrupted, name):
    assert interrupted[name] == "returned True"
