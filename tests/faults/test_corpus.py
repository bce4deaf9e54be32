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
    "ctrl-c again and again": (
        "[(os.killpg(0, signal.SIGINT), time.sleep(0.002)) for _ in range(99)]",
        130,
        "",
    ),
    "terminate": ("os.kill(os.getppid(), signal.SIGTERM)", 143, ""),
    "terminate all": ("os.killpg(0, signal.SIGTERM)", 143, ""),
    "kill a worker": ("os.kill(os.getpid(), signal.SIGKILL)", 1, "05.wav: its worker was killed"),
    "full disk": ("resource.setrlimit(resource.RLIMIT_FSIZE, (99_999,) * 2)", 1, "cannot write"),
    "any exception": ("raise KeyError('s64')", 1, "05.wav: cannot convert it: KeyError"),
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
        import multiprocessing, os, resource, signal, sys, time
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
    assert done.returncode == code or (code, done.returncode) == (130, -signal.SIGINT), done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    for path in Path("out").glob("*.npy"):
        assert_same_bits(np.load(path), expected[int(path.stem)])
    assert len([*Path("out").glob(".*.partial")]) == (signal.SIGKILL.name in mishap)
    if code == 1:
        assert len([*Path("out").glob("*.npy")]) == FILES - 1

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


def _small_corpus():
    os.mkdir("corpus")
    for n in range(3):
        soundfile.write(f"corpus/{n}.wav", SIGNALS[n], 16_000, "FLOAT")


@needs_posix
def test_ctrl_c_twice_ends_workers_that_do_not_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _small_corpus()
    program = f"""
        import multiprocessing, os, signal, sys, time
        from dynops.cli.io.outputs import FramesFile
        from dynops.cli.main import main
        def append(self, frames):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # as if it were stuck in a decoder
            for pause in (0.3, 3600):
                os.killpg(0, signal.SIGINT)
                time.sleep(pause)
        FramesFile.append = append
        multiprocessing.set_start_method("fork")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.setpgid(0, 0)
        sys.argv[1:] = {ARGUMENTS}
        main()
    """
    done = python(program, cwd=tmp_path, check=False)  # which waits for the workers' stderr too
    assert done.returncode in (130, -signal.SIGINT), done.stderr
    assert "Traceback" not in done.stderr, done.stderr


@needs_posix
@pytest.mark.parametrize("output", ["out", "corpus"])
@pytest.mark.parametrize("again", [["--skip-existing"], [], ["--skip-existing", "--normalized"]])
def test_a_kill_between_an_output_and_its_line(tmp_path, monkeypatch, output, again):
    monkeypatch.chdir(tmp_path)
    _small_corpus()
    program = f"""
        import multiprocessing, os, signal, sys
        from dynops.cli.io.record import Appender
        from dynops.cli.main import main
        Appender.append = lambda *_: os.killpg(0, signal.SIGKILL)
        multiprocessing.set_start_method("fork")
        os.setpgid(0, 0)
        sys.argv[1:] = ["stft", "corpus", "-o", "{output}", "--jobs", "1"]
        main()
    """
    assert python(program, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    assert [path.name for path in Path(output).glob("*.npy")] == ["0.npy"]
    code, printed = command("stft", "corpus", "-o", output, *again)
    is_normalized = "--normalized" in again
    if is_normalized and output == "corpus":  # nothing shows that the file is not the user's
        assert (code, "0.npy is not replaced" in printed) == (1, True)
        return
    assert code == 0, printed
    for n in range(3):
        expected = dynops.stft(SIGNALS[n], 512, window="hann", normalized=is_normalized)
        assert_same_bits(np.load(f"{output}/{n}.npy"), expected)
