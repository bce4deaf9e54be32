import gc
import itertools
import random as chance
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.support import THOROUGH, inputs_of, python, random

MIXING_SECONDS = 60 if THOROUGH else 2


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
