"""`dynops stft` on folders: it loses nothing, mixes nothing, and resumes."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

import dynops
from tests.io.test_containers import muxed, tones
from tests.kit_support import command
from tests.support import HANG_SECONDS, ROOT, assert_same_bits, needs_posix, random

FBANK = "--kind", "fbank"
RECORD = ".dynops.jsonl"


def sound(path, seed=0, rate=16_000, channels=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        x = random((3000, channels), seed=seed) / 10
        soundfile.write(file, x, rate, format=Path(path).suffix[1:])


def fbank(path, **options):
    return dynops.fbank(*soundfile.read(path, dtype="int16"), **options)


def run(*arguments, code=0):
    found, printed = command("stft", *FBANK, *arguments)
    assert found == code, printed
    return printed


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def arrays(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.npy"))


@pytest.fixture(autouse=True)
def _two_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sound("c/a.wav", 1)
    sound("c/b.wav", 2)


@pytest.mark.parametrize("skip", [[], ["--skip-existing"]])
@pytest.mark.parametrize(
    ("arguments", "precious"),
    [
        ("c -o c", "c/a.npy"),
        ("c -o c/out", "c/out/a.npy"),
        ("c -o c/.out", "c/.out/a.npy"),
        ("c/a.wav c/b.wav -o c", "c/a.npy"),
        ("c --plot c", "c/a.png"),
    ],
)
def test_a_user_s_file_among_the_inputs_stays(arguments, precious, skip):
    (path := Path(precious)).parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        np.save(file, np.arange(5.0))
    assert f"{path} is not replaced" in run(*arguments.split(), *skip, code=1)
    assert np.load(path).tolist() == [0, 1, 2, 3, 4]
    assert path.with_stem("b").exists()


@needs_posix
def test_a_link_in_the_output_folder_leads_to_no_loss():
    Path("c/labels.txt").write_text("precious")
    os.mkdir("o")
    os.symlink("../c/labels.txt", "o/a.npy")
    run("c", "-o", "o", code=1)
    assert Path("c/labels.txt").read_text() == "precious"


def test_standard_input_is_not_replaced():
    np.save("x.npy", random(3000))
    with open("x.npy", "rb") as file:
        arguments = [sys.executable, "-m", "dynops", "stft", "-", "-o", "x.npy"]
        done = subprocess.run(arguments, stdin=file, capture_output=True, timeout=HANG_SECONDS)
    assert b"it is an input file" in done.stderr
    assert np.load("x.npy").shape == (3000,)


def test_our_own_files_among_the_inputs_are_replaced_until_the_user_changes_them():
    run("c", "-o", "c")
    run("c", "-o", "c", "--n-mels", 30)
    assert_same_bits(np.load("c/a.npy"), fbank("c/a.wav", n_mels=30))
    before = os.stat("c/a.npy")
    np.save("c/a.npy", edited := np.load("c/a.npy") + 1)
    assert "has changed" in run("c", "-o", "c", "--n-mels", 30, "--skip-existing", code=1)
    os.utime("c/a.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in run("c", "-o", "c", "--n-mels", 30, code=1)
    assert_same_bits(np.load("c/a.npy"), edited)


def test_a_user_s_array_of_the_right_shape_is_adopted_but_never_replaced():
    np.save("c/a.npy", theirs := fbank("c/a.wav") + 1)
    assert "1 file, and skipped 1" in run("c", "-o", "c", "--skip-existing")
    assert "a.npy is not replaced" in run("c", "-o", "c", code=1)
    assert_same_bits(np.load("c/a.npy"), theirs)


@pytest.mark.parametrize(
    "other",
    [
        "--n-mels 80",
        "--f-min 100",
        "--mono",
        "--resample 8000",
        "--pad-to 1",
        "--preset kaldi --kind mfcc",
    ],
)
def test_other_options_are_refused_unless_they_replace_everything(other):
    run("c", "-o", "o")
    before, other = files("o"), other.split()
    sound("c/new.wav")
    assert "made with --kind fbank, and" in run("c", "-o", "o", *other, "--skip-existing", code=1)
    assert "mixed features" in run("c/a.wav", "-o", "o", *other, code=1)
    assert files("o") == before
    assert "mixes" not in run("c", "-o", "o", *other)
    assert "skipped 3" in run("c", "-o", "o", *other, "--skip-existing")


def test_a_default_that_is_spelled_out_is_no_other_option():
    run("c", "-o", "o")
    before = files("o")
    assert "skipped 2" in run("c", "-o", "o", "--n-mels", 23, "--jobs", 1, "--skip-existing")
    assert files("o") == before


def test_an_emptied_folder_takes_other_options():
    run("c", "-o", "o")
    for name in arrays("o"):
        os.remove(f"o/{name}")
    run("c/a.wav", "-o", "o", "--n-mels", 30, "--skip-existing")


def test_a_change_of_options_that_stopped_halfway_resumes():
    run("c", "-o", "o")
    Path("c/b.wav").write_text("no sound")
    assert "o mixes options" in run("c", "-o", "o", "--n-mels", 30, code=1)
    sound("c/b.wav", 2)
    assert "1 file, and skipped 1" in run("c", "-o", "o", "--n-mels", 30, "--skip-existing")
    assert_same_bits(np.load("o/b.npy"), fbank("c/b.wav", n_mels=30))


@pytest.mark.parametrize("output", ["o", "c"])
@pytest.mark.parametrize("size", [0, 50, 200])
def test_an_output_that_was_cut_short_is_made_again(output, size):
    arguments = "c", "-o", output, "--skip-existing"
    run(*arguments)
    os.truncate(f"{output}/a.npy", size)
    assert "1 file, and skipped 1" in run(*arguments)
    assert_same_bits(np.load(f"{output}/a.npy"), fbank("c/a.wav"))


@pytest.mark.parametrize("has_record", [True, False])
def test_a_recording_that_has_changed_is_converted_again(has_record):
    run("c", "-o", "o")
    if not has_record:
        os.remove(f"o/{RECORD}")
    sound("c/a.wav", 3)
    os.utime("c/a.wav", (later := os.path.getmtime("o/a.npy") + 9, later))
    assert "1 file, and skipped 1" in run("c", "-o", "o", "--skip-existing")
    assert_same_bits(np.load("o/a.npy"), fbank("c/a.wav"))


def test_another_stated_rate_converts_an_array_again():
    np.save("x.npy", random(3000))
    for rate, words in [(8000, "wrote"), (8000, "skipped 1"), (16_000, "wrote")]:
        assert words in run("x.npy", "-o", "o/", "--sample-rate", rate, "--skip-existing")


def test_copies_of_the_recordings_and_the_outputs_resume():
    run("c", "-o", "o")
    for old, new in [("c", "elsewhere/c2"), ("o", "o2")]:
        shutil.copytree(old, new, copy_function=shutil.copyfile)
        shutil.rmtree(old)
    assert "0 files, and skipped 2" in run("elsewhere/c2", "-o", "o2", "--skip-existing")


@pytest.mark.parametrize("skip", [[], ["--skip-existing"]])
def test_the_output_of_another_recording_is_neither_replaced_nor_taken(skip):
    run("c", "-o", "o")
    sound("d/a.wav", 3)
    assert "the output of" in run("d", "-o", "o", *skip, code=1)
    assert_same_bits(np.load("o/a.npy"), fbank("c/a.wav"))


def test_an_output_keeps_its_name_when_a_namesake_comes_or_goes():
    run("c", "-o", "o")
    sound("c/a.flac", 3)
    assert "1 file, and skipped 2" in run("c", "-o", "o", "--skip-existing")
    os.remove("c/a.wav")
    assert "0 files, and skipped 2" in run("c", "-o", "o", "--skip-existing")
    assert arrays("o") == ["a.flac.npy", "a.npy", "b.npy"]


def test_earlier_outputs_are_not_taken_for_recordings():
    run("c", "-o", "c/first")
    np.save("c/own.npy", random(3000))
    assert "2 .npy in an output folder" in run("c", "-o", "o", "--sample-rate", 16_000)
    assert arrays("o") == ["a.npy", "b.npy", "own.npy"]


def copy_of(release):
    """Its recordings in `sounds`, and the features that it wrote in `features`."""
    for name in ("sounds", "features"):
        source = ROOT / "tests/release" / release / "corpus" / name
        shutil.copytree(source, name, copy_function=shutil.copyfile)
    return files("features")


def test_a_folder_of_0_3_0_is_resumed_by_its_record():
    before, arguments = copy_of("0.3.0"), ("sounds", "-o", "features", "--resample", 16_000)
    assert "skipped 2" in run(*arguments, "--n-mels", 20, "--skip-existing")
    after = files("features")
    assert after.pop(record := Path("features", RECORD)).startswith(before.pop(record))
    assert after == before
    # Only the record can tell of other options, or of an edit, that keep the shape.
    assert "mixed" in run(*arguments, "--n-mels", 20, "--f-min", 99, "--skip-existing", code=1)
    np.save("features/a.npy", np.load("features/a.npy") + 1)
    assert "a.npy" in run(*arguments, "--n-mels", 20, "--skip-existing", code=1)


def test_a_folder_of_0_2_0_is_adopted():
    before = copy_of("0.2.0")
    sound("sounds/new.wav")
    assert "1 file, and skipped 2" in run("sounds", "-o", "features", "--skip-existing")
    assert before.items() <= files("features").items()
    assert "mixed" in run("sounds", "-o", "features", "--f-min", 99, "--skip-existing", code=1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 200),
        lambda path: np.save(path, np.load(path)[:-1]),
        lambda path: np.save(path, np.load(path)[:, :-1]),
        lambda path: np.save(path, np.load(path).astype("f8")),
    ],
    ids=["empty", "cut", "frames", "rows", "dtype"],
)
def test_an_unlisted_output_that_does_not_fit_is_made_again(spoil):
    copy_of("0.2.0")
    spoil("features/a.npy")
    assert "1 file, and skipped 1" in run("sounds", "-o", "features", "--skip-existing")
    assert_same_bits(np.load("features/a.npy"), fbank("sounds/a.wav"))


@pytest.mark.parametrize(
    "options",
    [
        "--preset whisper",
        "--preset nemo",
        "--pad-to 0.5",
        "--no-center",
        "--kind fbank --no-snip-edges",
    ],
)
def test_adoption_knows_the_shapes_of_arrays_and_pictures(options):
    soundfile.write("c/b.wav", random((3000, 2)) / 10, 16_000, "DOUBLE")
    arguments = "stft", "c", *options.split(), "-o", "o", "--plot", "o", "--skip-existing"
    assert command(*arguments)[0] == 0
    os.remove(f"o/{RECORD}")
    assert "0 files, and skipped 2" in command(*arguments)[1]
    assert Path("o", RECORD).read_text().count('"adopted":true') == 4


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_output_of_another_resampler_is_made_again(is_listed):
    sound("c/b.wav", rate=48_000)
    options = "c", "-o", "o", "--resample", 16_000, "--skip-existing"
    run(*options, "--jobs", 1)
    np.save("o/b.npy", np.load("o/b.npy") + np.float32(0.01))  # as another filter would leave it
    record = Path("o", RECORD)
    lines = [*map(json.loads, record.read_text().splitlines())]
    assert [line.pop("resampler", 0) for line in lines] == [0, None, 1]
    made = Path("o/b.npy")
    lines[-1] |= {"size": made.stat().st_size, "crc32": zlib.crc32(made.read_bytes())}
    record.write_text("".join(f"{json.dumps(line)}\n" for line in lines) * is_listed)
    assert "1 file, and skipped 1" in run(*options)
    x, rate = dynops.read_audio("c/b.wav", sample_rate=16_000, mono=True)
    assert_same_bits(np.load("o/b.npy"), dynops.fbank(x * 32768, rate))
    assert "0 files, and skipped 2" in run(*options)
    record.unlink()
    assert "0 files, and skipped 2" in run(*options)  # the same bytes show that it is ours


def test_outputs_among_the_inputs_with_no_record_can_be_made_again():
    run("c", "-o", "c")
    os.remove(f"c/{RECORD}")
    run("c", "-o", "c")  # the same bytes show that they are ours
    run("c", "-o", "c", "--n-mels", 30)


def test_one_named_output_is_skipped_only_if_it_fits():
    for mels, words in [(23, "wrote"), (23, "skipped 1"), (30, "wrote")]:
        assert words in run("c/a.wav", "-o", "x.npy", "--n-mels", mels, "--skip-existing")
    assert sorted(os.listdir()) == ["c", "x.npy"]


@needs_posix
def test_only_a_link_to_an_ancestor_is_cut():
    sound("c/v2/z.wav")
    sound("far/y.wav")
    links = {"c/latest": "v2", "c/v2/up": "..", "c/top": "..", "c/far": "../far", "far/c": "../c"}
    for link, target in links.items():
        os.symlink(target, link)
    assert "4 linked to a folder above" in run("c", "-o", "o")
    assert arrays("o") == ["a.npy", "b.npy", "far/y.npy", "latest/z.npy", "v2/z.npy"]
    run("c", "-o", "c")  # where two of those names are one file


def test_every_container_is_found_and_the_rest_counted():
    formats = {"m4a": ("ipod", "aac"), "ts": ("mpegts", "mp2"), "mpg": ("mpeg", "mp2")}
    formats |= {"ac3": ("ac3", "ac3"), "wv": ("wv", "wavpack"), "flv": ("flv", "aac")}
    for suffix, (container, codec) in (formats | {"3g2": ("3g2", "aac")}).items():
        Path(f"c/{suffix}.{suffix}").write_bytes(
            muxed(container, codec, tones(48_000, 48_000), 48_000)
        )
    for name in ("1.txt", "2.TXT", "README", ".hidden.wav"):
        Path("c", name).touch()
    assert run("c", "-o", "o", "--resample", 16_000).splitlines() == [
        "Transformed 9 files, and skipped 0.",
        "Left out: 2 .txt, 1 hidden, 1 with no suffix.",
    ]


@needs_posix
def test_no_bad_file_stops_the_rest():
    wavfile.write("c/0.wav", 16_000, np.arange(3000, dtype=np.int64))
    os.mkfifo("c/pipe.wav")
    os.symlink("gone", "c/broken.wav")
    os.symlink("loop.wav", "c/loop.wav")
    sound("c/sub/x.wav")
    sound(f"c/{'n' * 252}.au")  # its output's name is too long
    os.makedirs("o/c")
    Path("o/c/sub").touch()
    os.mkdir("empty")
    printed = run("c", "empty", "-o", "o", code=1)
    assert "6 of 8 files failed" in printed
    assert "1 special" in printed
    assert arrays("o") == ["c/a.npy", "c/b.npy"]


def test_the_summary_names_a_mix_also_of_several_runs():
    sound("d/slow.wav", rate=8000)
    sound("d/wide.wav", rate=44_100, channels=2)
    assert "mixes" not in run("c", "-o", "o", "--jobs", 1)  # so that a.npy is listed first
    assert run("d", "-o", "o").splitlines()[1:] == [
        "o mixes sample rates: 8000 Hz (slow.npy), 16000 Hz (a.npy), 44100 Hz (wide.npy). "
        "--resample HZ gives them one rate.",
        "o mixes channel counts: mono (a.npy), stereo (wide.npy). --mono gives them one channel.",
    ]
    assert "mixes" not in run("d", "-o", "p", "--resample", 16_000, "--mono")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_resume():
    for name in ("new\nline", 'q"uote\\', "caf\udce9", "\u2028語", '{"format_version":2}', "-"):
        sound(f"c/{name}.wav")
    assert "8 files, and skipped 0" in run("c", "-o", "c", "--skip-existing")
    before = files("c")
    assert "0 files, and skipped 8" in run("c", "-o", "c", "--skip-existing")
    assert files("c") == before


def test_runs_with_the_same_options_can_share_a_folder():
    for n in range(60):
        sound(f"{n % 3}/{n}.wav", n)
    start = [sys.executable, "-m", "dynops", "stft", *FBANK, "-o", "o"]
    shards = [subprocess.Popen([*start, str(n)], stdout=subprocess.DEVNULL) for n in range(3)]
    assert [shard.wait(HANG_SECONDS) for shard in shards] == [0, 0, 0]
    lines = [*map(json.loads, Path("o", RECORD).read_text().splitlines())]
    assert sorted(line["output"] for line in lines if "output" in line) == arrays("o")
    assert len(arrays("o")) == 60


def test_a_run_stops_when_another_begins_with_other_options(monkeypatch):
    from dynops.cli.io.outputs import FramesFile

    def close(self, close=FramesFile.close):
        monkeypatch.setattr(FramesFile, "close", close)
        other = [sys.executable, "-m", "dynops", "stft", "c/b.wav", "-o", "o/"]
        subprocess.run(other, check=True, capture_output=True, timeout=HANG_SECONDS)
        close(self)

    monkeypatch.setattr(FramesFile, "close", close)
    assert "another run has begun" in run("c/a.wav", "-o", "o/", code=1)
    assert sorted(os.listdir("o")) == [RECORD, "b.npy"]
