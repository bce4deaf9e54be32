"""Mishaps in a first call, which imports, traces and compiles: every later call must be right."""

import contextlib
import gc
import hashlib
import os
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

import dynops
from tests.faults.children import in_new_process, outcome
from tests.support import THOROUGH, needs_posix, random, thorough

pytestmark = [needs_posix, pytest.mark.slow]

X, A = random((2, 3000)), random((40, 2, 2))
POINTS = 12 if THOROUGH else 1  # in a first call, at which a mishap is tried
SPARE = 4 << 30  # of address space, of which each thread takes much


def decay(xs):
    def step(level, x):
        level = dynops.while_loop(lambda level: level > 1, lambda level: level / 2, level + x)
        return level, level

    return dynops.scan(step, 0.0, xs)[1]


def stretch_of(container, **options):
    """Written to a file, since Ctrl-C in one of soundfile's callbacks would be lost."""
    with tempfile.NamedTemporaryFile() as file:
        soundfile.write(file.name, X.T / 10, 8000, format=container)
        return dynops.read_audio(file.name, offset=0.1, **options)[0]


JOBS = {
    "vectorize": lambda: dynops.vectorize(decay, signature="(t)->(t)", dynamic="t")(X),
    "eigh": lambda: dynops.eigh(A)[1],
    "svd": lambda: dynops.svd(A)[0],
    "lstsq": lambda: dynops.lstsq(A, A)[0],
    "fft": lambda: dynops.fft(X, 20_011),  # whose table takes another first call
    "convolve": lambda: dynops.convolve(X, X[0, :99]),
    "resample": lambda: dynops.resample(X, 16_000, 15_731),
    "flac": partial(stretch_of, "FLAC"),
    "mp3": partial(stretch_of, "MP3", sample_rate=4000),
}


def digest(job):
    return hashlib.sha256(np.ascontiguousarray(job())).hexdigest()


@contextlib.contextmanager
def at_call(number, action):
    """Act as this thread enters a function for the `number`th time. Yields a count of the entries.

    That is one of the places where Python handles a signal, and gives other threads a turn.
    """
    count = [0]

    def hook(frame, *_):
        is_ours = str(frame.f_globals.get("__name__")).startswith(("dynops", "llvmlite"))
        if is_ours and frame.f_code.co_name != "<genexpr>":  # closing one would swallow an error
            count[0] += 1
            if count[0] == number:
                action()

    sys.settrace(hook)
    try:
        yield count
    finally:
        sys.settrace(None)


def counted(job):
    with at_call(0, None) as count:
        bits = digest(job)
    return f"{bits} {count[0]}"


def threads(job):
    gate = threading.Barrier(8)

    def work(_):
        gate.wait()
        return digest(job)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        (bits,) = set(pool.map(work, range(8)))
    return bits


def ctrl_c(job, number):
    def interrupt():
        raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt), at_call(number, interrupt):
        job()
    assert (gc.isenabled(), sys.getprofile()) == (True, None)
    with ThreadPoolExecutor(1) as pool:  # which a lock that is still held would stop
        return pool.submit(digest, job).result()


def fork(job, number):
    has_come = threading.Event()

    def work():
        try:
            with at_call(number, has_come.set):
                return digest(job)
        finally:
            has_come.set()

    def in_child():
        bits = digest(job)
        assert gc.isenabled()
        return bits

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(work)
        has_come.wait()
        childs = outcome(in_child, spare=SPARE)
        assert childs == f"returned {parents.result()}", childs
    return parents.result()


def damaged_cache(job, damage):
    assert outcome(job, spare=SPARE).startswith("returned")
    for number, path in enumerate(sorted(Path(os.environ["DYNOPS_CACHE_DIR"]).glob("*/*"))):
        DAMAGES[(number + damage) % len(DAMAGES)](path, path.read_bytes())
    with warnings.catch_warnings(action="ignore"):  # that a kernel cannot be kept
        return digest(job)


def unwritable_cache(job):
    os.environ["DYNOPS_CACHE_DIR"] = f"{__file__}/cache"
    with pytest.warns(RuntimeWarning, match="cannot keep compiled kernels"):
        return digest(job)


DAMAGES = [
    lambda path, old: path.write_bytes(old[: len(old) // 2]),
    lambda path, old: path.write_bytes(old[:33] + bytes([old[33] ^ 1]) + old[34:]),  # its notes
    lambda path, old: path.write_bytes(bytes(len(old))),
    lambda path, old: (path.unlink(), path.mkdir()),
]


def mishaps(name):
    """What each mishap gives, if that is not the job's own result."""

    def cold(mishap, *arguments):
        with tempfile.TemporaryDirectory() as os.environ["DYNOPS_CACHE_DIR"]:
            return outcome(partial(mishap, JOBS[name], *arguments), spare=2 * SPARE)

    expected, _, calls = cold(counted).rpartition(" ")
    assert expected.startswith("returned"), expected
    numbers = np.geomspace(int(calls) / 300, int(calls), POINTS + 2, dtype=int)[1:-1].tolist()
    trials = [(mishap, number) for mishap in (ctrl_c, fork) for number in numbers]
    trials += [(threads,), (unwritable_cache,), (damaged_cache, 0)]
    trials += [(damaged_cache, damage) for damage in range(1, len(DAMAGES)) if THOROUGH]
    found = {f"{mishap.__name__}{rest}": cold(mishap, *rest) for mishap, *rest in trials}
    return {trial: text for trial, text in found.items() if text != expected}


@pytest.mark.parametrize("name", [name if name == "vectorize" else thorough(name) for name in JOBS])
def test_later_calls_are_right(name):
    assert in_new_process(mishaps, name, DYNOPS_NUM_THREADS=2) == {}
