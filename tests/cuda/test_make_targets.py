"""Rehearsals of `make test-gpu` and `make bench-gpu`, and what they do when things go wrong."""

import functools
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import gpu_speed
from benchmarks.gpu_timing import Result
from benchmarks.gpu_work import GROUPS
from benchmarks.workers import OUT_OF_TIME, Failure, Worker
from dynops.runtime.cuda.gpu import Burst
from tests.cuda.support import needs_emulator
from tests.cuda.timed_run import informative_first
from tests.support import HANG_SECONDS, ROOT

pytestmark = needs_emulator

# The other tests need these, but a machine with a GPU may lack them.
ABSENT = "dask", "expecttest", "hypothesis", "kaldi_native_fbank", "scipy", "transformers", "zarr"
MISHAPS = """
import os, signal, time

from tests.cuda.support import GPU

def test_fault():
    def finish():
        raise RuntimeError("an illegal memory access was encountered")

    GPU.finish = finish
    assert not "the reason"

def test_given_to_the_same_process():
    GPU.finish()

def test_after_the_fault():
    GPU.finish()

def test_hang():
    time.sleep(1)  # for the news of its start to arrive
    os.kill(os.getppid(), signal.SIGALRM)  # the budget's timer, without the wait
    time.sleep(600)

def test_too_late():
    pass
"""


@pytest.fixture
def make(tmp_path):
    if not shutil.which("make"):
        pytest.skip("it needs make")
    blocker = f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    inherited = {name: text for name, text in os.environ.items() if "PYTEST" not in name}
    own = {"PYTHONPATH": path, "PYTEST_XDIST_AUTO_NUM_WORKERS": "1", "MAKEFLAGS": ""}

    def run(*arguments):
        done = subprocess.run(
            ["make", "--silent", f"PYTHON={sys.executable}", "REHEARSAL=", *arguments],
            cwd=ROOT,
            env=inherited | own,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=HANG_SECONDS,
        )
        return done.returncode, done.stdout

    return run


@pytest.mark.slow
@pytest.mark.parametrize("target", ["test-gpu", "bench-gpu"])
def test_only_a_rehearsal_does_without_a_gpu(make, target):
    code, text = make(target)
    assert code
    assert "PyTorch sees no" in text


@pytest.mark.slow
def test_a_rehearsal_of_the_tests(make):
    """All the files are imported, so none of them needs an absent package."""
    chosen = "test_a_new_threads_first_call or test_a_target_is_met"
    code, text = make("test-gpu", "REHEARSAL=1", f"PYTEST_ADDOPTS=-k '{chosen}'")
    assert code == 0, text
    assert re.search(
        r"\d s  passed tests/cuda/test_threads.py::test_a_new_threads_first_call", text
    )
    assert "1 passed" in text  # the other test is not for a GPU


@pytest.mark.slow
def test_tests_that_fault_or_hang(make, tmp_path):
    (tmp_path / "test_mishaps.py").write_text(MISHAPS)
    code, text = make("test-gpu", "REHEARSAL=1", f"GPU_TESTS={tmp_path / 'test_mishaps.py'}")
    expected = (
        r"FAILED \S*test_fault\n.*the reason.*passed \S*test_after_the_fault",
        r"Still running at the end: \S*test_hang\n",
        r"Left out: \d of 5 tests\n.* 1 of \S*test_too_late\n",
    )
    assert code
    assert re.search(".*".join(expected), text, re.DOTALL), text


@pytest.mark.slow
def test_a_budget_of_no_time_runs_no_test(make):
    tests = "GPU_TESTS=tests/cuda/test_threads.py"
    code, text = make("test-gpu", "REHEARSAL=1", "GPU_SECONDS=0", tests)
    assert code
    assert "the 0 seconds are spent" in text
    assert "passed" not in text


def test_every_function_has_a_turn_before_any_has_two():
    class Item(NamedTuple):
        path: str
        originalname: str
        case: int = 0

    table = [Item("a", "table", n) for n in range(6)]
    last, other, graph = Item("a", "last"), Item("b", "other"), Item("b", "graph")
    found = informative_first([*table, last, other, graph], {table[5], graph}.__contains__)
    assert found == [graph, table[0], other, last, *(table[n] for n in (5, 4, 2, 1, 3))]


@pytest.mark.slow
def test_a_rehearsal_of_the_benchmark(make, tmp_path):
    manual = (ROOT / "docs" / "gpu.md").read_bytes()
    work = "GPU_WORK=convert_layout '4 x 4 float32'"
    code, text = make("bench-gpu", "REHEARSAL=1", f"BENCH_TRIAL={tmp_path}", work)
    assert code == 0, text
    assert re.search(r"\| slogdet .* \| [\d.]+ \| 5 \|.*\n\| convert_layout ", text)
    table = (tmp_path / "gpu.md").read_text().partition("<!-- gpu -->\n")[2]
    assert re.match(r"Measured on an emulator \(sm_90\), with .* and Triton 3", table)
    assert re.search(r"\| Determinants, n up to 32 \| [\d.]+ \| 5, m", table)
    assert (ROOT / "docs" / "gpu.md").read_bytes() == manual


def result(lead):
    return Result(Burst(1, 1), Burst(lead, 1), Burst(1, 1), 0, 0)


def test_a_target_is_met_only_by_all_its_work():
    titles = [work.title for work in GROUPS[0].works]

    def row(*outcomes):
        return gpu_speed.summary(GROUPS[0], dict(zip(titles, outcomes, strict=False)))

    assert row(*map(result, (8, 4, 16))).endswith(f"| 8.0 | 3, met | 4.0 ({titles[1]}) | 3 |\n")
    assert "| 3, missed | 2.0" in row(*map(result, (8, 2, 16)))
    assert row(result(4), Failure("")).endswith("| 4.0 | 3 |  | 1 of 3; 1 failed |\n")


def test_the_benchmark_keeps_what_it_has_when_work_fails_or_time_runs_out(
    monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr("benchmarks.manual.WRITTEN_DOCS", tmp_path)
    answers, pages = iter([Failure("the reason"), result(7)]), []

    class Scripted:
        is_running = True

        def run(self, job, deadline):
            if not isinstance(job, functools.partial):
                return "a GPU"
            if job.func.__name__ == "warm":
                return None
            pages.extend(map(Path.read_text, tmp_path.iterdir()))
            return next(answers, OUT_OF_TIME)

    assert not gpu_speed.run([], [Scripted()], time.monotonic() + 30)
    assert "| 0 of 3; 1 failed |" in pages[0]
    assert "| Whisper's `log_mel` | 7.0 | 5, met |" in pages[1]
    expected = "the reason.*Failed: stft 400/160\n\nLeft out for want of time: slogdet"
    assert re.search(expected, capsys.readouterr().out, re.DOTALL)


def test_a_worker_is_replaced_only_when_it_is_beyond_use():
    def run(worker, *job, seconds=HANG_SECONDS):
        return worker.run(functools.partial(*job), time.monotonic() + seconds)

    healthy, faulty = Worker(check=list), Worker(check=len)
    try:
        first = run(healthy, os.getpid)
        assert "invalid literal" in run(healthy, int, "x").reason
        assert run(healthy, os.getpid) == first
        assert run(healthy, time.sleep, 600, seconds=0.1) == OUT_OF_TIME
        assert "crashed" in run(healthy, os._exit, 1).reason
        assert run(healthy, abs, -3) == 3
        assert "invalid literal" in run(faulty, int, "x").reason
        assert not faulty.is_running
    finally:
        healthy.stop()
        faulty.stop()
