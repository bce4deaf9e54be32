"""These tests run the kernels on a card if there is one, and else in Triton's interpreter."""

import types

import numpy as np
import pytest

triton = pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def _quiet_and_quick_interpreter(monkeypatch):
    if not triton.knobs.runtime.interpret:
        yield
        return
    from triton.runtime import interpreter

    # It patches the whole language again at each call of a helper, which takes most of its time.
    patch, active = interpreter._patch_lang, []

    def patch_once(function):
        if active and function.__module__.startswith("dynops"):
            return None
        scope = patch(function)
        active.append(scope)

        def restore():
            while active:
                active.pop().restore()

        return types.SimpleNamespace(restore=restore)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    with np.errstate(all="ignore"):  # masked lanes compute too
        yield
