"""Mishaps while workers convert a corpus: each output is whole or absent, and the run resumes."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile

import dynops
from tests.kit_support import command
from tests.support import assert_same_bits, needs_posix, python, random

FILES, UNLUCKY = 12, 5
SIGNALS = [random(30_000 if n == UNLUCKY else 2000 + n, seed=n) / 10 for n in range(FILES)]
ARGUMENTS = ["stft", "corpus", "-o", "out/", "--jobs", "2", "--skip-existing"]

# What a worker does when it has nearly written the unlucky file; the exit code; and the message.
MISHAPS = {
    "ctrl-c": ("os.killpg(0, signal.SIGINT)", 130, ""),
    "terminate": ("os.kill(os.getppid(), signal.SIGTERM)", 143, ""),
    "terminate all": ("os.killpg(0, signal.SIGTERM)", 143, ""),
    "kill a worker": ("os.kill(os.getpid(), signal.SIGKILL)", 1, "a worker was killed"),
    "full disk": ("resource.setrlimit(resource.RLIMIT_FSIZE, (99_999,) * 2)", 1, "cannot write"),
}


@needs_posix
@pytest.mark.parametrize(("mishap", "code", "message"), MISHAPS.values(), ids=MISHAPS)
def test_a_mishap(tmp_path, monkeypatch, mishap, code, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("corpus")
    for n, x in enumerate(SIGNALS):
        soundfile.write(f"corpus/{n:02}.wav", x, 16_000, "FLOAT")
    expected = [dynops.stft(x, 512, window="hann") for x in SIGNALS]
    program = f"""
        import multiprocessing, os, resource, signal, sys
        from dynops.cli.io.outputs import FramesFile
        from dynops.cli.main import main
        def append(self, frames, append=FramesFile.append):
            if frames.shape[-1] > 100:
                {mishap}
            append(self, frames)
        FramesFile.append = append
        multiprocessing.set_start_method("fork")  # so that the workers have that too
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        os.setpgid(0, 0)
        sys.argv[1:] = {ARGUMENTS}
        main()
    """
    done = python(program, cwd=tmp_path, check=False)
    assert done.returncode == code, done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    for path in Path("out").glob("*.npy"):
        assert_same_bits(np.load(path), expected[int(path.stem)])
    assert len([*Path("out").glob(".*")]) == (signal.SIGKILL.name in mishap)  # a partial file

    assert command(*ARGUMENTS)[0] == 0
    for n, spectra in enumerate(expected):
        assert_same_bits(np.load(f"out/{n:02}.npy"), spectra)


@needs_posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_in_a_finaliser_is_not_lost(tmp_path, name):
    soundfile.write(tmp_path / "in.wav", SIGNALS[0], 16_000)
    program = f"""
        import signal, sys, time
        from dynops.cli.io.outputs import FramesFile
        from dynops.cli.main import main
        class Garbage:
            def __del__(self):
                signal.raise_signal(signal.{name})
        def append(self, frames):
            Garbage()
            time.sleep(20)
        FramesFile.append = append
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.argv[1:] = ["stft", "in.wav", "-o", "out.npy"]
        main()
    """
    done = python(program, cwd=tmp_path, check=False)
    assert done.returncode == 128 + signal.Signals[name], done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    assert os.listdir(tmp_path) == ["in.wav"]
