"""These tests run the kernels on a card if there is one, and else in Triton's interpreter."""

import dataclasses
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
    # It also checks each 32-bit sum for overflow, and outside its debug mode drops the verdict.
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)
    with np.errstate(all="ignore"):  # masked lanes compute too
        yield
