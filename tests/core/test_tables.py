import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynops
from dynops.core import limits, tables
from dynops.ops.audio.framing.windows import named_window
from tests.support import assert_same_bits, random


@pytest.mark.parametrize(("memory", "budget"), [(16 << 30, 2 << 30), (1 << 40, 8 << 30)])
def test_default_budget(monkeypatch, memory, budget):
    monkeypatch.setattr(limits, "usable_memory", lambda: memory)
    monkeypatch.setattr(tables, "_GPU_MEMORIES", [])
    dynops.set_table_budget(None)
    assert tables.TABLES.maxsize == budget


def test_tables_are_shared_and_read_only():
    assert named_window("hann", 64) is named_window("hann", 64)
    assert not named_window("hann", 64).flags.writeable


@pytest.mark.parametrize("budget", [0, 3000, 20_000])
def test_any_budget_holds_and_gives_the_same_bits(budget):
    x = random(5000)
    expected = {n: dynops.stft(x, n, window="hann") for n in (256, 400, 1024)}
    dynops.set_table_budget(budget)
    for n, spectra in expected.items():
        assert_same_bits(dynops.stft(x, n, window="hann"), spectra)
        assert tables.TABLES.currsize <= budget


def test_cached_plans_let_go_of_dropped_tables_but_a_users_plan_does_not():
    x = random(5000)
    expected = dynops.stft(x, 400, window="parzen")
    plan = dynops.plan("stft", x, "parzen", n_fft=400)
    table = weakref.ref(named_window("parzen", 400))
    dynops.set_table_budget(0)
    assert_same_bits(plan.run(x), expected)
    del plan
    gc.collect()
    assert table() is None


@tables.table
def zeros(nbytes, name=""):
    return np.zeros(nbytes, np.uint8)


def test_the_least_recently_used_goes_first():
    dynops.set_table_budget(10)
    a, b = zeros(4, "a"), zeros(4, "b")
    assert zeros(4, "a") is a
    zeros(4, "c")
    assert (zeros(4, "a") is a, zeros(4, "b") is b) == (True, False)


def test_nothing_above_half_the_budget_is_stored():
    dynops.set_table_budget(10)
    half = zeros(5)
    assert (zeros(6) is zeros(6), zeros(5) is half) == (False, True)
    dynops.set_table_budget(9)
    assert zeros(5) is not half


def test_threads_keep_the_account_right():
    def churn(seed):
        for step in range(3000):
            assert len(zeros(step * seed % 37)) == step * seed % 37

    dynops.set_table_budget(100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, [1, 2, 3, 5]))
    assert tables.TABLES.currsize == sum(map(len, tables.TABLES.values())) <= 100


@pytest.mark.parametrize("nbytes", [-1, 1.5, "1 GiB"])
def test_bad_budgets(nbytes):
    with pytest.raises(dynops.Error, match="set_table_budget: nbytes"):
        dynops.set_table_budget(nbytes)
