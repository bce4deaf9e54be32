import logging

import numpy as np
import pytest

import dynops
from dynops.api.planning import PLANS
from dynops.lang import backend
from tests.support import python, random


def test_import_loads_nothing_heavy_and_every_public_name_resolves():
    python("""
        import sys, dynops
        assert not {"numpy", "llvmlite", "numba"} & set(sys.modules)
        assert all(getattr(dynops, name).__doc__ for name in dynops.__all__)
        assert not hasattr(dynops, "nothing")
    """)


def test_an_unknown_operator():
    with pytest.raises(dynops.Error, match=r"no operator 'sftf'.*stft"):
        dynops.plan("sftf")


def test_a_repeated_call_is_planned_once(caplog):
    PLANS.entries.clear()
    with caplog.at_level(logging.DEBUG, "dynops.plan"):
        for _ in range(3):
            dynops.stft(random(100), 16)
    assert [message.split()[0] for message in caplog.messages] == ["planned", "ran", "ran", "ran"]


def test_a_cached_plan_does_not_excuse_a_wrong_type():
    x = random(100)
    dynops.stft(x, 16, center=True)
    for n_fft, center in [(16.0, True), (16, 1), ([16], True)]:
        with pytest.raises(TypeError, match="must be"):
            dynops.stft(x, n_fft, center=center)


@pytest.mark.parametrize("n_fft", [400, 1024, 401])
def test_new_shapes_compile_nothing_and_the_cache_stays_bounded(monkeypatch, n_fft):
    x = random((5, 200_000))
    dynops.stft(x[0, :n_fft], n_fft, window="hann")
    monkeypatch.setattr(backend, "load", lambda code: pytest.fail("a kernel was loaded"))
    for step in range(1, 300):
        view = x[: step % 5 + 1, : n_fft + 97 * step : step % 2 + 1]
        mode = ("reflect", "constant")[step % 2]
        dynops.stft(view, n_fft, step + 50, window="hann", pad_mode=mode, normalized=step > 99)
    assert np.isfinite(dynops.stft(x, n_fft, window="hann")).all()
    assert len(PLANS.entries) <= PLANS.entries.budget < 299
