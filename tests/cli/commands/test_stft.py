"""`dynops stft` on long recordings, many files, pipes, and when things go wrong."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import dynops
from dynops.cli.commands import analysis
from dynops.cli.io import outputs
from dynops.io import sound
from tests.kit_support import command
from tests.support import HANG_SECONDS, ROOT, assert_same_bits, needs_posix, python, random

SPEECH = ROOT / "examples" / "speech.wav"
X = random((2, 9000)) * np.float32([[0.1], [1e-6]]) * np.linspace(0, 1, 9000, dtype="f4") ** 9
LIKE_GEMMA = {"n_fft": 1024, "win_length": 512, "center": False, "align_to_window": True}
LIKE_GEMMA |= {"preemphasis": 0.97, "mel_norm": False, "offset": 1e-3}


@pytest.fixture(autouse=True)
def _many_small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sound, "BLOCK_SAMPLES", 1234)
    monkeypatch.setattr(analysis, "MAX_BLOCK_BINS", 2000)
    monkeypatch.setattr(outputs, "BLOCK_ELEMENTS", 1000)
    soundfile.write("in.wav", X.T, 16_000, "FLOAT")


@pytest.mark.parametrize(
    ("options", "compute"),
    [
        ("--no-center", lambda: dynops.stft(X, 512, window="hann", center=False)),
        ("--kind power --hop-length 700", lambda: dynops.spectrogram(X, 512, 700, window="hann")),
        (
            "--kind magnitude --mono",
            lambda: dynops.spectrogram(X.mean(0), 512, window="hann", power=1),
        ),
        (
            "--kind log-mel --n-mels 9 --log db",
            lambda: dynops.log_mel(X, 16_000, n_fft=512, n_mels=9, log="db"),
        ),
        (
            "--preset whisper --n-mels 128",
            lambda: dynops.log_mel(X, 16_000, preset="whisper", n_mels=128),
        ),
    ],
)
def test_block_by_block_gives_the_bits_of_one_call(options, compute):
    code, printed = command("stft", "in.wav", *options.split(), "-o", "o.npy", "--plot", "o.png")
    assert code == 0, printed
    assert_same_bits(np.load("o.npy"), compute())


@pytest.mark.parametrize(("rate", "n_fft"), [(16_000, 512), (48_000, 1024), (96_000, 2048)])
@pytest.mark.parametrize("kind", ["log-mel", "mfcc"])
def test_the_default_frame_grows_until_no_filter_is_empty(rate, n_fft, kind):
    soundfile.write("in.wav", X.T, rate, "FLOAT")
    assert command("stft", "in.wav", "--kind", kind, "--n-mels", 128, "-o", "o.npy")[0] == 0
    function = getattr(dynops, kind.replace("-", "_"))
    assert_same_bits(np.load("o.npy"), function(X, rate, n_fft=n_fft, n_mels=128))


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {}),
        ("--n-mels 128 --plot o.png", {"n_mels": 128}),
        ("--window hann --pad-mode reflect", {"window": "hann", "pad_mode": "reflect"}),
        ("--no-center --preemphasis 0", {"center": False, "preemphasis": 0}),
        ("--hop-length 900", {"hop_length": 900}),
        ("--pad-mode circular", {"pad_mode": "circular"}),
        ("--pad-mode circular --hop-length 900", {"pad_mode": "circular", "hop_length": 900}),
    ],
)
@pytest.mark.parametrize("is_one_block", [False, True])
def test_nemos_preset_gives_the_bits_of_the_function(options, arguments, is_one_block, monkeypatch):
    monkeypatch.setattr(analysis, "MAX_BLOCK_BINS", 1 << 20 if is_one_block else 2000)
    code, printed = command("stft", "in.wav", "--preset", "nemo", *options.split(), "-o", "o.npy")
    assert code == 0, printed
    assert_same_bits(np.load("o.npy"), dynops.log_mel(X, 16_000, preset="nemo", **arguments))


@pytest.mark.parametrize("preset", ["whisper", "nemo"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [201, 320, 1599, 1600, 9000])
def test_a_preset_drops_the_last_frame(preset, dtype, length):
    np.save("in.npy", x := X[0, -length:].astype(dtype))
    options = "--preset", preset, "--sample-rate", 16_000
    assert command("stft", "in.npy", *options, "-o", "o.npy")[0] == 0
    assert_same_bits(np.load("o.npy"), dynops.log_mel(x, 16_000, preset=preset))


def test_nemos_preset_resamples_unless_a_rate_is_chosen():
    soundfile.write("in.wav", X[0], 8000, "FLOAT")
    with pytest.warns(UserWarning, match="resampled from 8000 to 16000 Hz"):
        command("stft", "in.wav", "--preset", "nemo", "-o", "o.npy")
    expected = dynops.log_mel(dynops.resample(X[0], 8000, 16_000), 16_000, preset="nemo")
    assert_same_bits(np.load("o.npy"), expected)
    command("stft", "in.wav", "--preset", "nemo", "--resample", 8000, "-o", "o.npy")
    assert_same_bits(np.load("o.npy"), dynops.log_mel(X[0], 8000, preset="nemo"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "at least 257. Use a shorter --n-fft, or --pad-mode constant"),
        ("--no-center", "at least 512. --pad-to"),
        ("--kind fbank", "at least 400. --pad-to"),
        ("--preset whisper", "at least 201. --pad-to"),
        ("--preset nemo", "at least 160. --pad-to"),
    ],
)
def test_a_recording_that_is_too_short_gets_advice_that_works(options, words):
    soundfile.write("in.wav", X[0, :99], 16_000)
    code, printed = command("stft", "in.wav", *options.split())
    assert (code, words in printed) == (1, True), printed


def test_a_preset_resamples_and_says_so():
    np.save("in.npy", X[0])
    assert "Pass --sample-rate" in command("stft", "in.npy", "--preset", "whisper")[1]
    with pytest.warns(UserWarning, match="resampled from 44100 to 16000 Hz"):
        command("stft", "in.npy", "--preset", "whisper", "--sample-rate", 44_100, "-o", "o.npy")
    expected = dynops.log_mel(dynops.resample(X[0], 44_100, 16_000), 16_000, preset="whisper")
    assert_same_bits(np.load("o.npy"), expected)
    assert "fixes n_fft" in command("stft", "in.wav", "--preset", "whisper", "--n-fft", 99)[1]


@pytest.mark.parametrize("seconds", [0.01, 30])
def test_padding_follows_resampling_and_never_cuts(seconds):
    soundfile.write("in.wav", X.T, 44_100, "FLOAT")
    options = "--preset", "whisper", "--resample", 16_000, "--pad-to", seconds
    assert command("stft", "in.wav", *options, "-o", "o.npy")[0] == 0
    x = dynops.resample(X, 44_100, 16_000)
    x = np.pad(x, [(0, 0), (0, max(0, round(seconds * 16_000) - x.shape[1]))])
    assert_same_bits(np.load("o.npy"), dynops.log_mel(x, 16_000, preset="whisper"))


def test_mistakes_in_padding():
    np.save("in.npy", X[0])
    assert "Pass --sample-rate" in command("stft", "in.npy", "--pad-to", 1)[1]
    for wrong in ("nan", "0", "-1", "480000"):
        assert "must be in seconds" in command("stft", "in.npy", "--pad-to", wrong)[1]


def test_many_files_with_bad_ones_among_them():
    soundfile.write("in.flac", X[0], 8000)
    soundfile.write("short.wav", X[0, :9], 8000)
    files = ["missing.wav", "in.wav", "short.wav", "in.flac", SPEECH, SPEECH]
    done = python("-m", "dynops", "stft", *files, "-o", "out", "--json", cwd=".", check=False)
    lines = [*map(json.loads, done.stdout.splitlines())]
    assert done.returncode == 1
    assert ["error" in line for line in lines] == [True, False, True, False, False, True]
    assert "speech.wav is named twice" in lines[5]["error"]
    assert "short.wav: it has 9 samples" in done.stderr
    assert "3 of 6 files failed" in done.stderr
    assert sorted(os.listdir("out")) == [
        ".dynops.jsonl",
        "in.flac.npy",
        "in.wav.npy",
        "speech.wav.npy",
    ]
    assert lines[1]["shape"] == [*np.load("out/in.wav.npy").shape]


@pytest.mark.parametrize("container", ["WAV", "FLAC"])
def test_a_pipe(container):
    soundfile.write("piped", X[0], 8000, "PCM_16", format=container)
    expected = dynops.stft(soundfile.read("piped", dtype="float32")[0], 512, window="hann")
    with open("piped", "rb") as file:
        data = file.read()
    if container == "WAV":  # whose writer could not go back to fill in the sizes
        data = data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:]
    arguments = [sys.executable, "-m", "dynops", "stft", "-", "-o", "o.npy"]
    done = subprocess.run(
        arguments, input=data, capture_output=True, timeout=HANG_SECONDS, check=True
    )
    assert b"warning" not in done.stderr
    assert_same_bits(np.load("o.npy"), expected)


FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
SIGNALLED = "FramesFile.close = lambda _: (os.kill(os.getpid(), {}), time.sleep(600))"


@needs_posix
@pytest.mark.parametrize(
    "mishap",
    [FULL_DISK, SIGNALLED.format(signal.SIGINT), SIGNALLED.format(signal.SIGTERM)],
    ids=["disk", "ctrl-c", "kill"],
)
def test_a_mishap_leaves_the_old_file_and_no_other(tmp_path, mishap):
    (tmp_path / "o.npy").write_text("precious")
    program = f"""
        import os, resource, signal, sys, time, dynops
        from dynops.cli.io.outputs import FramesFile
        from dynops.cli.main import main
        dynops.stft(dynops.Spec(999, "float32").empty(), 512, window="hann")
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        {mishap}
        sys.argv[1:] = ["stft", "in.wav", "-o", "o.npy"]
        main()
    """
    done = python(program, cwd=tmp_path, check=False)
    assert done.returncode in (1, 130, 143)
    assert "Traceback" not in done.stderr
    assert ("cannot write o.npy" in done.stderr) == (mishap is FULL_DISK)
    assert sorted(os.listdir()) == ["in.wav", "o.npy"]
    assert (tmp_path / "o.npy").read_text() == "precious"


def test_json_from_the_matrix_commands():
    np.save("m.npy", np.float32([[[0, 1], [1, 0]], [[1, 2], [2, 4]]]))
    found = json.loads(command("logdet", "m.npy", "--json")[1].splitlines()[-1])
    assert (found["sign"], found["logabsdet"]) == ([-1, 0], [0, "-inf"])
    found = json.loads(command("matmul", "m.npy", "m.npy", "--json")[1].splitlines()[-1])
    assert found["product"][1] == [[5, 10], [10, 20]]


@pytest.mark.parametrize(
    ("options", "compute"),
    [
        ("--power 0.5", lambda: dynops.spectrogram(X, 512, window="hann", power=0.5)),
        (
            "--kind mfcc --floor 1e-3 --power 1",
            lambda: dynops.mfcc(X, 16_000, n_fft=512, floor=1e-3, power=1),
        ),
        ("--kind fbank --mono --plot o.png", lambda: dynops.fbank(32768 * X.mean(0), 16_000)),
        (
            "--preset kaldi --n-mfcc 7",
            lambda: dynops.mfcc(32768 * X, 16_000, preset="kaldi", n_mfcc=7),
        ),
        (
            "--kind log-mel --n-fft 1024 --win-length 512 --no-center --align-to-window "
            "--preemphasis 0.97 --no-mel-norm --offset 1e-3",
            lambda: dynops.log_mel(X, 16_000, **LIKE_GEMMA),
        ),
        (
            "--kind log-mel --pad-mode circular --preemphasis 0.97",
            lambda: dynops.log_mel(X, 16_000, n_fft=512, pad_mode="circular", preemphasis=0.97),
        ),
        (
            "--kind fbank --no-snip-edges --frame-shift 8 --f-max -400",
            lambda: dynops.fbank(
                32768 * X, 16_000, snip_edges=False, frame_shift=8, high_freq=-400
            ),
        ),
    ],
)
@pytest.mark.parametrize("is_one_block", [False, True])
def test_more_features(options, compute, is_one_block, monkeypatch):
    monkeypatch.setattr(analysis, "MAX_BLOCK_BINS", 1 << 20 if is_one_block else 2000)
    code, printed = command("stft", "in.wav", *options.split(), "-o", "new/")
    assert code == 0, printed
    assert_same_bits(np.load("new/in.npy"), compute())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--kind fbank --n-fft 512", "--n-fft needs --kind complex or"),
        ("--no-snip-edges", "--no-snip-edges needs --kind fbank"),
        ("--kind log-mel --floor -1", "floor=-1.0 must be"),
        ("--kind mfcc --plot o.png", "cannot draw cepstra"),
        ("--skip-existing", "needs -o"),
        ("--preset nemo --kind mfcc", "--preset nemo needs --kind log-mel, and not mfcc"),
    ],
)
def test_options_that_do_not_go_together(options, words):
    code, printed = command("stft", "in.wav", *options.split())
    assert (code, words in printed) == (1, True), printed


CORPUS = {
    "a/1.flac": "a/1",
    "b/1.flac": "b/1",
    "b/c/2.wav": "b/c/2.wav",
    "b/c/2.FLAC": "b/c/2.FLAC",
    "v1.2.wav": "v1.2",
}


@pytest.mark.parametrize("output", ["out", "corpus", "corpus/out"])
def test_a_corpus_is_mirrored_and_resumed(tmp_path, output):
    for number, name in enumerate([*CORPUS, ".git/x.wav", "a/._1.flac"]):
        (path := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, X[0, 4000 : 6000 + 500 * number], 16_000)
    (tmp_path / "corpus/a/1.txt").write_text("a transcript")
    (tmp_path / "corpus/a/bad.wav").write_text("no sound")
    arguments = "stft", "corpus", "--kind", "fbank", "-o", output, "--jobs", "3", "--skip-existing"
    code, printed = command(*arguments)
    assert (code, "bad.wav" in printed, "5 files, and skipped 0" in printed) == (1, True, True)
    assert len([*(tmp_path / output).rglob("*.npy")]) == len(CORPUS)
    for source, target in CORPUS.items():
        expected = dynops.fbank(*soundfile.read(f"corpus/{source}", dtype="int16"))
        assert_same_bits(np.load(f"{output}/{target}.npy"), expected)
    os.remove("corpus/a/bad.wav")
    os.remove(f"{output}/b/1.npy")
    ours = "" if output == "out" else "4 .npy in an output folder, "
    summary = f"Transformed 1 file, and skipped 4.\nLeft out: {ours}2 hidden, 1 .txt.\n"
    assert command(*arguments) == (0, summary)


def test_files_with_one_name_keep_their_folders():
    for folder in "xy":
        os.mkdir(folder)
        soundfile.write(f"{folder}/s.wav", X[0], 16_000)
    assert "no recordings" in command("stft", "x", "y", os.mkdir("z") or "z")[1]
    assert command("stft", "x/s.wav", "y/s.wav", "in.wav", "-o", "out")[0] == 0
    assert all(os.path.exists(f"out/{name}.npy") for name in ("x/s", "y/s", "in"))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # pytest's own is
def test_warnings_come_back_from_the_workers():
    soundfile.write("slow.wav", X[0], 8000)
    with pytest.warns(UserWarning, match="slow.wav is resampled"):
        assert command("stft", "in.wav", "slow.wav", "--preset", "whisper", "--jobs", "2")[0] == 0
