"""Jobs that take more than one plain call, from many threads, after a fork and under Ctrl-C."""

import hashlib
import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dynops
from tests.faults.children import in_new_process
from tests.io.test_decoding import encoded
from tests.kit.vectorize.steps import arguments, smoothed, solved
from tests.support import ROOT, THOROUGH, needs_posix, python, random

TURNS = 200 if THOROUGH else 8
X, A = random((4, 40_000)), random((3000, 8, 8))
DFT_STFT = dynops.load(ROOT / "examples/dft_stft")
FILES = [encoded(container, seconds=0.5) for container in ("WAV", "FLAC", "MP3", "OGG")]
SYSTEMS, SEQUENCES = arguments(solved, (3000,)), arguments(smoothed, (3000,))


def clips():
    return dynops.fbank(dynops.Clips([X[0], X[1:3, :9000], X[3, ::2]]), 16_000)


def there_and_back():
    forward, back = (
        dynops.StreamingStft(400, window="hann"),
        dynops.StreamingIstft(400, window="hann"),
    )
    return [back.push(forward.push(chunk)) for chunk in np.split(X, 8, -1)]


def several_steps():
    return [DFT_STFT(X, X[0, :64], hop_length=32)]


def gradient():
    a = torch.from_numpy(A).requires_grad_()
    return [torch.autograd.grad(dynops.slogdet(a)[1].sum(), a)[0].numpy()]


def failure():
    singular = A * (np.arange(len(A)) != 2345)[:, None, None]
    with pytest.raises(np.linalg.LinAlgError, match="2345"):
        dynops.inv(singular)
    return [dynops.inv(singular, check=False)]


def halved(x):
    return dynops.while_loop(lambda x: abs(x) > 1, lambda x: x / 2, x, max_steps=9)


def loops():
    """One of the functions is new, so it is traced each time."""
    return [*smoothed(*SEQUENCES), dynops.vectorize(halved)(X)]


def failing_item():
    a, *others = SYSTEMS
    with pytest.raises(np.linalg.LinAlgError, match="2345"):
        solved(a * (np.arange(len(a)) != 2345)[:, None, None], *others)
    return solved(*SYSTEMS)


def decompositions():
    a = A[:, :3, :3]
    return [*dynops.eigh(a), *dynops.svd(a), *dynops.qr(a), *dynops.lstsq(a, a[0]), dynops.expm(a)]


def signals():
    slower = dynops.resample(dynops.Clips([X[0], X[1, :9000]]), 16_000, 15_731)
    return [*slower, dynops.irfft(dynops.rfft(X)), dynops.fft(X, 37), dynops.convolve(X, X[0, :99])]


def recordings():
    stretch = {"sample_rate": 8000, "offset": 0.3, "duration": 0.1}
    return [dynops.read_audio(io.BytesIO(contents), **stretch)[0] for contents in FILES]


def fused_gradients():
    x, xs, rate = (torch.from_numpy(each).requires_grad_() for each in (X, *SEQUENCES))
    features = dynops.log_mel(dynops.resample(x, 2, 1), 16_000), dynops.fbank(x, 16_000)
    loss = sum(each.sum() for each in (*features, *smoothed(xs, rate)))
    return [each.numpy() for each in torch.autograd.grad(loss, (x, xs, rate))]


GRADIENTS = gradient, fused_gradients
JOBS = clips, there_and_back, several_steps, failure, *GRADIENTS
JOBS += loops, failing_item, decompositions, signals, recordings


def bits(job):
    return [result.tobytes() for result in job()]


def test_eight_threads():
    expected = [*map(bits, JOBS)]

    def take_turns(first):
        for turn in range(first, first + TURNS):
            assert bits(JOBS[turn % len(JOBS)]) == expected[turn % len(JOBS)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(take_turns, range(8)))


def fork_during_jobs():
    """PyTorch's own autograd refuses to run in a child, so the gradients stay in the parent."""
    jobs = [job for job in JOBS if job not in GRADIENTS]
    expected, is_over = [*map(bits, jobs)], threading.Event()
    inverses = dynops.inv(torch.from_numpy(A)).numpy()

    def churn():
        while not is_over.is_set():
            for job in jobs:
                job()

    (thread := threading.Thread(target=churn)).start()
    try:
        for _ in range(TURNS):
            gradient()
            if (child := os.fork()) == 0:
                signal.alarm(300)
                is_same = (dynops.inv(torch.from_numpy(A)).numpy() == inverses).all()
                os._exit(not (is_same and [*map(bits, jobs)] == expected))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        is_over.set()
        thread.join()


def interrupt_jobs():
    """At any point of a job: whatever it leaves behind, the next must be right."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    swallowed = []
    sys.unraisablehook = lambda error: swallowed.append(str(error.object))
    delays = np.random.default_rng(0).uniform(1e-4, 5e-3, (len(JOBS), 5 * TURNS))
    for job, own in zip(JOBS, delays, strict=True):
        expected = bits(job)
        for delay in own:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay, 0.5)  # a finaliser may swallow one
                while True:
                    job()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            assert bits(job) == expected
    assert not [place for place in swallowed if place.startswith("av.")]  # FFmpeg's callbacks


@needs_posix
def test_fork_and_ctrl_c():
    python("import tests.faults.test_whole_jobs as t; t.fork_during_jobs(); t.interrupt_jobs()")


def digests():
    return [hashlib.sha256(b"".join(bits(job))).hexdigest() for job in JOBS]


@pytest.mark.slow
@pytest.mark.skipif(not THOROUGH, reason="THOROUGH is not set")
def test_the_jobs_stay_within_bounds():
    assert in_new_process(digests, DYNOPS_CHECK_BOUNDS=1) == digests()


def test_the_gradient_of_a_loop_in_a_loop():
    """The inner loop is emitted twice: once for the value, and again on the way back."""

    def grown(x):
        def outer_step(x):
            return 2 * dynops.while_loop(lambda x: x < 5, lambda x: 1.5 * x, x)

        return dynops.while_loop(lambda x: x < 50, outer_step, x)

    x = torch.tensor([1.0, 2.0, 4.0, 64.0], requires_grad=True)
    (found,) = torch.autograd.grad(dynops.vectorize(grown)(x).sum(), x)
    assert found.tolist() == [grown(each) / each for each in x.tolist()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_keep_their_bits_when_there_are_too_many_to_inline(dtype):
    def step(x):
        return np.arctan2(np.sin(x), np.exp(x)) + x

    def steps(x):
        for _ in range(20):
            x = step(x)
        return x

    expected = x = random(37, dtype)
    for _ in range(20):
        expected = dynops.vectorize(step)(expected)
    assert dynops.vectorize(steps)(x).tobytes() == expected.tobytes()
