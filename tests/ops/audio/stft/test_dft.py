"""The DFT-matrix strategy."""

import numpy as np
import pytest

import dynops
from benchmarks.stft_accuracy import DTYPES, errors
from dynops import Spec
from dynops.core import tables
from tests.support import four_ulp, random, relative_error


@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy(dtype):
    for n_fft in (*range(1, 20), 127, 128, 129, 255, 256, 257, 401, 1009):
        ours, theirs = errors(n_fft, dtype, strategy="dft")
        assert ours <= max(2 * theirs, four_ulp(dtype)), n_fft


@pytest.mark.parametrize("n_fft", [74, 111, 148, 185, 188, 400])
@pytest.mark.parametrize("level", [0.1, 0.7, 1 / 3])
def test_accuracy_on_a_steady_signal(n_fft, level):
    x = np.full(n_fft, level, "float32")
    result = dynops.stft(x, n_fft, center=False, strategy="dft")[:, 0]
    assert relative_error(result, np.fft.rfft(x.astype("float64"))) <= four_ulp("float32")


def test_auto_follows_a_fixed_rule_and_either_can_be_forced():
    def strategy(n_fft, asked, shape=5000):
        plan = dynops.plan("stft", Spec(shape, "float32"), n_fft=n_fft, strategy=asked)
        return plan.explain().split("strategy: ")[1][:3]

    assert [strategy(111, "auto", shape) for shape in (111, (64, 10**6))] == ["dft", "dft"]
    assert [strategy(n_fft, "auto") for n_fft in (8, 400, 401, 370)] == ["fft"] * 4
    assert (strategy(111, "fft"), strategy(400, "dft")) == ("fft", "dft")


def test_one_matrix_serves_every_hop_and_window():
    x = random(5000)
    dynops.set_table_budget(0)
    dynops.set_table_budget(None)
    dynops.stft(x, 200, 50, window=random(200), strategy="dft")
    used = tables.TABLES.currsize
    dynops.stft(x[1:], 200, 77, 99, window=random(99), normalized=True, strategy="dft")
    assert tables.TABLES.currsize == used >= 200 * 202 * 4


def test_the_frames_are_never_all_built():
    plans = [dynops.plan("stft", Spec(n, "f4"), n_fft=400, strategy="dft") for n in (10**7, 10**10)]
    assert plans[0].workspace_size == plans[1].workspace_size


def test_a_matrix_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match=r"4\.0 TiB.*strategy='fft'"):
        dynops.plan("stft", Spec(1 << 20, "float32"), n_fft=1 << 20, strategy="dft")
