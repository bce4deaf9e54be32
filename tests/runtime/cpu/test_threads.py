import os

import pytest

import dynops
from dynops.core import limits
from tests.support import python


@pytest.mark.parametrize(
    ("ours", "openmp", "count"),
    [("", "", 7), ("3", "5", 3), ("", "5", 5), ("", "4,2", 4), ("", "0", 7), ("", "many", 7)],
)
def test_defaults(monkeypatch, ours, openmp, count):
    monkeypatch.setattr(limits, "usable_cores", lambda: 7)
    monkeypatch.setenv("DYNOPS_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    dynops.set_num_threads(None)
    assert dynops.get_num_threads() == count
    dynops.set_num_threads(2)
    assert dynops.get_num_threads() == 2


@pytest.mark.parametrize("text", ["0", "-1", "two"])
def test_a_bad_variable_is_an_error(monkeypatch, text):
    monkeypatch.setenv("DYNOPS_NUM_THREADS", text)
    dynops.set_num_threads(None)
    with pytest.raises(dynops.Error, match="DYNOPS_NUM_THREADS"):
        dynops.get_num_threads()


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5, True, "2"])
def test_bad_counts(count):
    with pytest.raises(dynops.Error, match="set_num_threads: n="):
        dynops.set_num_threads(count)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity():
    code = """
        import os, dynops
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(dynops.get_num_threads())
    """
    assert python(code, DYNOPS_NUM_THREADS="", OMP_NUM_THREADS="").stdout == "1\n"


def test_plans_take_the_count_in_force():
    dynops.set_num_threads(5)
    long_signal = dynops.Spec(10**7, "float32")
    assert "on 5 threads" in dynops.plan("stft", long_signal, n_fft=400).explain()
    assert "on 3 threads" in dynops.plan("stft", long_signal, n_fft=400, threads=3).explain()
    short_signal = dynops.Spec(1600, "float32")
    assert "threads" not in dynops.plan("stft", short_signal, n_fft=400).explain()
