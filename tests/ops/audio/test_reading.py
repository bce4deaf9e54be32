"""`read_audio`: every kind of source and every stretch gives the samples of one whole decode."""

import contextlib
import gzip
import io
import multiprocessing
import re
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import dynops
from dynops import read_audio
from dynops.io import decoding, files, flac, wav
from tests.io.test_containers import muxed
from tests.io.test_decoding import encoded, sweep, whole
from tests.support import assert_same_bits, needs_posix, random

RATE = 16_000


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "CHUNK_BYTES", 5000)
    for module in (decoding, flac, wav):
        monkeypatch.setattr(module, "BLOCK_SAMPLES", 17_000)


def read(contents, **options):
    return read_audio(io.BytesIO(contents), **options)[0]


def assert_stretches_are_slices(contents, **options):
    samples, rate = read_audio(io.BytesIO(contents), **options)
    length, rng = samples.shape[-1], np.random.default_rng(0)
    edges = [(0, 1), (4096, 4096), (4095, 2), (length - 1, 5), (length - 700, 700), (9, 0)]
    for start, count in [*edges, (length // 2, None), *rng.integers(0, length, (6, 2))]:
        part = read(contents, offset=start / rate, duration=count and count / rate, **options)
        assert_same_bits(part, samples[..., start:][..., :count])


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize(
    ("container", "codec"),
    [
        *(("WAV", codec) for codec in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")),
        ("WAVEX", "PCM_24"),
        *(("FLAC", codec) for codec in ("PCM_S8", "PCM_16", "PCM_24")),
    ],
)
def test_regular_files_are_read_directly_with_libsndfiles_bits(
    monkeypatch, container, codec, channels
):
    monkeypatch.delattr(decoding, "decode")
    contents = encoded(container, codec, channels=channels)
    samples, rate = read_audio(io.BytesIO(contents))
    assert (rate, samples.flags.c_contiguous, samples.flags.writeable) == (RATE, True, True)
    assert_same_bits(samples, np.atleast_2d(whole(contents)))
    assert_same_bits(read(contents, mono=True), samples.mean(0))
    assert_stretches_are_slices(contents)


def test_flac_with_silence_and_a_tag_is_regular(monkeypatch):
    monkeypatch.delattr(decoding, "decode")
    x = np.concatenate([np.zeros(300_000), sweep(1, RATE)[:, 0], np.zeros(4096 * 50 + 4)])
    soundfile.write(file := io.BytesIO(), x, RATE, format="FLAC")
    contents = file.getvalue() + b"TAG".ljust(128)
    assert_same_bits(read(contents)[0], whole(file.getvalue()))
    assert_stretches_are_slices(contents)


@pytest.mark.parametrize(
    "kind",
    [
        *("WAV DOUBLE", "WAV ULAW", "WAV MS_ADPCM", "RF64 PCM_24", "AIFF PCM_16", "PAF PCM_24"),
        *("MP3 MPEG_LAYER_III", "OGG VORBIS", "OGG OPUS"),
    ],
)
def test_a_stretch_of_other_formats(kind):
    assert_stretches_are_slices(encoded(*kind.split(), channels=2))


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_a_stretch_ends_before_a_codecs_padding(container, codec):
    assert_stretches_are_slices(muxed(container, codec, sweep(1, RATE).T.astype("f4"), RATE))


@pytest.mark.parametrize(("container", "seconds"), [("FLAC", 3), ("FLAC", 1), ("OGG", 1)])
def test_a_stretch_of_joined_files(container, seconds):
    soundfile.write(file := io.BytesIO(), random(seconds * RATE) / 20, RATE, format=container)
    contents = encoded(container) + file.getvalue()
    assert read(contents).shape == (1, (3 + seconds) * RATE)
    assert_stretches_are_slices(contents)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3"])
@pytest.mark.parametrize(("rate", "mono"), [(8000, True), (22_051, False)])
def test_a_stretch_at_another_rate(container, rate, mono):
    contents = encoded(container, channels=2)
    expected = dynops.resample(read(contents, mono=mono), RATE, rate)
    assert_same_bits(read(contents, sample_rate=rate, mono=mono), expected)
    assert_stretches_are_slices(contents, sample_rate=rate, mono=mono)


@pytest.mark.parametrize("container", ["WAV", "FLAC"])
def test_a_stretch_reads_a_small_part_of_the_file(container):
    class Counting(io.BytesIO):
        total = 0

        def read(self, count):
            self.total += len(data := super().read(count))
            return data

    file = Counting(contents := encoded(container, seconds=200))
    assert_same_bits(
        read_audio(file, offset=150, duration=1)[0][0], whole(contents)[150 * RATE : 151 * RATE]
    )
    assert file.total < len(contents) / 8
    file.total = 0
    assert read_audio(file, offset=150, duration=1, sample_rate=8000)[0].shape == (1, 8000)
    assert file.total < len(contents) / 8


def test_damage_before_the_end_of_a_stretch_is_reported():
    def holed(contents):
        return contents[: len(contents) // 4] + bytes(600) + contents[len(contents) // 4 + 600 :]

    for container in ("MP3", "OGG"):
        with pytest.warns(UserWarning, match="<BytesIO> is damaged"):
            read(holed(encoded(container, seconds=20)), offset=10, duration=1)
    with pytest.raises(dynops.Error, match="damaged"):
        read(holed(encoded("FLAC", seconds=20)), offset=3, duration=5)


def sources(contents):
    """Yield the same recording in each way that a program may hold it."""
    Path("-").write_bytes(contents)
    yield from ("-", Path("-"))
    with open("-", "rb") as file:
        yield file
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("-")
    with zipfile.ZipFile("a.zip") as archive, archive.open("-") as member:
        yield member
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add("-")
    for mode in ("r:gz", "r|gz"):
        with tarfile.open("a.tgz", mode) as archive:
            yield archive.extractfile(archive.next())
    yield gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(contents)))
    trickle = io.BytesIO(contents)
    yield SimpleNamespace(read=lambda count: trickle.read(min(count, 777)))


@pytest.mark.parametrize("seconds", [0.1, 2])
@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
def test_paths_and_file_objects(container, seconds):
    expected = read(contents := encoded(container, seconds=seconds))
    for source in sources(contents):
        assert_same_bits(read_audio(source, offset=0.05)[0], expected[:, 800:])


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG"])
def test_an_open_file_at_any_position(container):
    expected = read(contents := encoded(container))
    for prefix, position in [(b"", 4), (b"", 9000), (b"", len(contents)), (b"key ", 4)]:
        Path("take").write_bytes(prefix + contents)
        with open("take", "rb") as file:
            file.seek(position)
            assert_same_bits(read_audio(file)[0], expected)
            assert file.tell() == position


def test_a_position_in_a_bare_stream_is_ambiguous():
    file = io.BytesIO(encoded("MP3"))
    file.seek(4)
    with pytest.raises(dynops.Error, match=r"at byte 4.*seek\(0\)"):
        read_audio(file)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG"])
def test_a_stream_that_fails_gives_no_shorter_result(container):
    class Failing(io.BytesIO):
        def read(self, count):
            if self.tell():
                raise ConnectionResetError("the line dropped")
            return super().read(count)

    with pytest.raises(dynops.Error, match="cannot read <Failing>: the line dropped"):
        read_audio(Failing(encoded(container)))


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("missing.wav", {}, "cannot read missing.wav: No such file"),
        ("x.npy", {}, "Use numpy.load"),
        (b"RIFF", {}, "wrap bytes in io.BytesIO"),
        (io.StringIO(), {}, "mode 'rb'"),
        (io.BytesIO(), {}, "cannot read <BytesIO> as sound"),
        ("x.wav", {"offset": 16_000}, "offset=16000 is past the end of x.wav, which lasts 3.00 s"),
        ("x.wav", {"offset": -1}, "offset=-1 must be a number of seconds"),
        ("x.wav", {"duration": np.nan}, "duration=nan must be"),
        ("x.wav", {"sample_rate": 0.5}, "sample_rate=0.5 must be a whole number"),
        ("x.wav", {"offset": 4, "sample_rate": 8000}, "offset=4 is past the end of x.wav"),
        ("x.wav", {"mono": "no"}, "mono='no' must be True or False"),
    ],
)
def test_mistakes(source, options, words):
    np.save("x.npy", np.ones(9))
    Path("x.wav").write_bytes(encoded("WAV"))
    with pytest.raises(dynops.Error, match=re.escape(words)):
        read_audio(source, **options)


def test_load_points_here():
    with pytest.raises(dynops.Error, match=r"call dynops\.read_audio"):
        dynops.load("a.MP3")


@needs_posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_threads_and_a_fork_while_soundfile_opens_a_file():
    takes = [encoded(container) for container in ("WAV", "FLAC", "MP3", "OGG")]
    expected = [*map(read, takes)]

    def check(index):
        assert_same_bits(read(takes[index % 4]), expected[index % 4])

    child = multiprocessing.get_context("fork").Process(target=lambda: [*map(check, range(4))])
    with ThreadPoolExecutor(4) as pool:
        checked = pool.map(check, range(40))
        with getattr(soundfile.SoundFile, "_sf_error_lock", contextlib.nullcontext()):
            child.start()
        assert len([*checked]) == 40
    child.join(60)
    child.kill()
    assert child.exitcode == 0
