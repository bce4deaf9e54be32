import logging

import numpy as np
import pytest
import torch

import dynops
from dynops.compiler import backend
from dynops.core.tables import forget_dependents
from dynops.ops.audio.stft.op import STFT
from dynops.runtime.calls import MOST_KEYS, dispatcher_of
from tests.kit_support import operands
from tests.support import python, random


def test_a_repeated_call_is_planned_once(caplog):
    forget_dependents()
    with caplog.at_level(logging.DEBUG, "dynops.plan"):
        for _ in range(3):
            dynops.stft(random(100), 16)
    assert [message.split()[0] for message in caplog.messages] == ["planned", "ran", "ran", "ran"]


def test_a_list_attribute_is_part_of_the_key(caplog):
    @dynops.kernel
    def add_first(tile, t, x, y, local):
        y[:] = x + t.first

    shift = dynops.Operator(
        {
            "op_name": "shift",
            "input_desc": operands("x"),
            "output_desc": operands("y"),
            "attr_desc": [{"name": "by", "data_type": "list_int"}],
        },
        infer=lambda x: dynops.Spec(x.shape, x.dtype),
        tiling=lambda by: dynops.tl.Tiling(1, data={"first": by[0]}),
        kernel=add_first,
        reference=lambda x, by: x + by[0],
    )
    x, by = np.zeros(1, "f4"), [1]
    with caplog.at_level(logging.DEBUG, "dynops.plan"):
        assert shift(x, by=by) == shift(x, by=by) == 1
        by[0] = 2
        assert shift(x, by=by) == 2
    assert sum(message.startswith("planned") for message in caplog.messages) == 2
    with pytest.raises(TypeError, match="must be"):
        shift(x, by=[2.0])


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
    assert len(dispatcher_of(STFT).programs) <= MOST_KEYS < 299


def test_an_attribute_that_can_change_is_no_key():
    x, hop = random(4000), torch.tensor(100)
    assert dynops.stft(x, 400, hop).shape == (201, 41)
    hop += 100
    assert dynops.stft(x, 400, hop).shape == (201, 21)


def test_one_frame_compiles_all_that_more_frames_need():
    python("""
        import dynops
        from dynops.compiler import backend
        for length in (2048, 9000):
            for n_fft in (400, 2048):
                dynops.plan("stft", dynops.Spec(length, "float32"), n_fft=n_fft, center=False,
                            hop_length=2048)
            backend.load = None
    """)


@pytest.mark.parametrize("delay", [0.01, 0.1])
def test_fork_during_the_first_call(delay):
    python(f"""
        import os, threading, time, dynops
        threading.Thread(target=lambda: dynops.stft([1.0] * 999, 400)).start()
        time.sleep({delay})
        if (child := os.fork()) == 0:
            os._exit(int(dynops.stft([1.0] * 999, 400)[0, 0] != 400))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_first_call_imports_and_enters_llvm_only_where_fork_waits(tmp_path):
    code = """
        import sys, dynops
        from llvmlite.binding import ffi
        from dynops.core.forking import LOADING

        class Spy:
            def find_spec(self, name="llvm", *_):
                if not LOADING._is_owned():
                    print(name)

        sys.meta_path.insert(0, Spy())
        ffi.register_lock_callback(Spy().find_spec, lambda: None)
        x = [1.0] * 99
        dynops.istft(dynops.stft(x, 8, window="hann"), 8), dynops.log_mel(x, 9, n_fft=8, n_mels=1)
        dynops.logdet([[1.0]]), dynops.matmul(x, x)
        print("done")
    """
    assert python(code, DYNOPS_CACHE_DIR=tmp_path).stdout.startswith("done")


def test_a_cold_call_survives_ctrl_c(tmp_path):
    code = """
        import signal, sys, dynops
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupter:
            def find_spec(self, name, *_):
                if name == "dynops.compiler.joins":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupter())
        try:
            dynops.stft([1.0] * 8, 4)
        except KeyboardInterrupt:
            print(dynops.stft([1.0] * 8, 4)[0, 0])
    """
    assert python(code, DYNOPS_CACHE_DIR=tmp_path).stdout == "(4+0j)\n"
