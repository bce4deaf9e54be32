"""Damaged files, under caps on memory and CPU time: nothing but `dynops.Error` may come out."""

import contextlib
import io
import json
import resource
import warnings
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.cli.io import record
from dynops.cli.io.case_tables import read_cases
from dynops.cli.io.matrices import read_array
from dynops.compiler.items.tracing import Item, trace_built_in
from dynops.io import flac
from dynops.io.sound import open_recording
from dynops.kit.define import devices
from dynops.kit.define.notation import parse_case
from dynops.kit.define.prototypes import load_prototype
from dynops.runtime import tuning_file
from dynops.runtime.registry import find_operator
from tests.cli.io.test_record import ENTRY as OUTPUT
from tests.cli.io.test_record import OPTIONS
from tests.io.test_containers import muxed, tones
from tests.io.test_flac import by_ffmpeg, varied
from tests.kit.vectorize.support import assert_close, normal, signature_for
from tests.kit_support import command
from tests.support import ROOT, THOROUGH, assert_same_bits, guarded, python, thorough

MEMORY_CAP, CPU_SECONDS_CAP = 2 << 30, 3000 if THOROUGH else 120
FLOOD = 1_000_000 if THOROUGH else 100_000  # repeats of one token

STFT = find_operator("stft").prototype
ENTRY = {"cpu": "a", "kernel": "b", "threads": 2, "bucket": "c", "choices": {"d": 1}, "speedup": 2}
TABLE = """one,aclStft,"((2,99,),(,),)",('float32','f4',),,{'n_fft':8},(1,),,,((-9,9,)),,\n"""
HEADED = "Cases\ntestcase_name;tensor_view_shapes;tensor_dtypes\none;((2,99),);('float32',)\n"


def read_sound(path):
    with open_recording(path) as recording:
        for _ in recording.blocks:
            pass


def read_record(path):
    path.replace(path.with_name(record.NAME))
    with contextlib.ExitStack() as stack:
        [*record.Record(path.parent, stack).arrays(bool)]


def read_stretch(path):
    dynops.read_audio(io.BytesIO(path.read_bytes()), mono=True, offset=0.02, duration=0.01)


class Fenced:
    """NumPy, but with a guard page after each array that the FLAC reader gives its kernel."""

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        return guarded(dynops.Spec(shape, dtype), at_end=True)

    def frombuffer(self, data, dtype):
        (copy := self.empty(len(data), dtype))[...] = np.frombuffer(data, dtype)
        return copy


def read_frames(path):
    with mock.patch.object(flac, "np", Fenced()):
        dynops.read_audio(path)


def read_signature(path):
    function = dynops.vectorize(lambda *arrays: arrays, signature=path.read_text(errors="replace"))
    again = dynops.vectorize(lambda *arrays: arrays, signature=str(function._signature))
    assert again._signature == function._signature


def read_member(path):
    """What follows the colon, in the name of an array or of an operator."""
    member = path.read_text(errors="replace")
    np.savez(archive := path.with_name("data.npz"), solved=np.eye(2))
    read_array(Path(f"{archive}:{member}"))
    dynops.load(f"{ROOT}/tests/kit/vectorize/steps.py:{member}")


def resume(path):
    """Resume a run, with a damaged record."""
    corpus, output = path.with_name("c"), path.with_name("out")
    corpus.mkdir(exist_ok=True), output.mkdir(exist_ok=True)
    (corpus / "a.wav").write_bytes(sound("WAV"))
    (output / "a.npy").write_bytes(b"12345")
    path.replace(output / record.NAME)
    command("stft", corpus / "a.wav", "-o", f"{output}/", "--kind", "fbank", "--skip-existing")


def sound(container, codec=None, channels=1):
    samples = np.sin(np.arange(300 * channels)).reshape(-1, channels) / 2
    soundfile.write(file := io.BytesIO(), samples, 8000, codec, format=container)
    return file.getvalue()


def unpadded(contents):
    """A FLAC file with only its first block of metadata, so that edits land in its frames."""
    return b"fLaC\x80" + contents[5:42] + contents[contents.index(b"\xff\xf8", 42) :]


def saved(save):
    save(file := io.BytesIO(), np.eye(3))
    return file.getvalue()


OWN_FORMATS = [  # which dynops decodes itself
    sound("WAV"),
    sound("WAVEX", "PCM_24", 3),
    sound("WAV", "FLOAT", 2),
    sound("FLAC"),
    unpadded(by_ffmpeg(varied(2)[:300], 16, 8000, frame_size=32)),
    unpadded(by_ffmpeg(varied(1)[:300], 24, 8000, frame_size=64)),
]
CONTAINERS = [
    *(sound(container) for container in ("NIST", "CAF", "W64", "AU", "MP3")),
    sound("AIFF", channels=6),
    2 * sound("OGG", "OPUS"),
    *(muxed(*kind, tones(2000, 8000), 8000) for kind in [("ipod", "aac"), ("matroska", "flac")]),
]
READERS = {
    "prototype": (load_prototype, [(ROOT / "examples/dynamic_matmul/prototype.json").read_text()]),
    "profile": (
        lambda path: devices.find_profile(str(path), STFT),
        [(devices.SHIPPED / "ascend910b.json").read_text()],
    ),
    "tuning": (tuning_file.read, [json.dumps({"format_version": 1, "entries": [ENTRY]})]),
    "table": (lambda path: read_cases(path, STFT), [2 * TABLE, HEADED]),
    "case": (
        lambda path: parse_case(STFT, path.read_text(errors="replace")),
        ["x=float32[3,70]@0..1@ties window='hann' n_fft=8"],
    ),
    "window": (
        lambda path: dynops.stft(np.ones(20, "f4"), 20, window=path.read_text(errors="replace")),
        ["general_cosine_symmetric 0.5 0.25", "kaiser 8", "hann_window"],
    ),
    "sound": (read_sound, [*map(sound, ["WAV", "FLAC", "AIFF", "RF64"]), saved(np.save)]),
    "stretch": (read_stretch, OWN_FORMATS),
    "frames": (read_frames, [each for each in OWN_FORMATS if each.startswith(flac.MAGIC)]),
    "container": (dynops.read_audio, CONTAINERS),
    "record": (read_record, [OPTIONS + 2 * OUTPUT]),
    "resume": (resume, [OPTIONS + OUTPUT]),
    "signature": (read_signature, ["(n),(n,m),()->(m),(3)", " ( θ , 2 ) -> ( ) "]),
    "member": (read_member, ["solved"]),
    "array": (read_array, [saved(np.save), saved(np.savez), saved(np.savez_compressed)]),
    "matrix": (
        read_array,
        ["1 2\n3 4\n", 'Title\n;a;b\nx;"1,5";-2e3\ny;1.234,5;nan\n', "sep=,\n(1+2j),3\n4,5\n"],
    ),
}
TOKENS = [
    *"\"'()[]{},;:|.-+#%@=\\ \t\r\n\0019eja",
    *[
        "null",
        "true",
        "None",
        "NaN",
        "1e999",
        "-1",
        "9" * 30,
        "sep=",
        "\\ud800",
        "²",
        "\u2028",
        "\u0661",
    ],
    *["(,", "[[", '{"a":', "1,", "1 ", "1\n", "000", "('", "'f4'", "'O'", "'(9,9)f4'", "'f4,f4'"],
]
JUNK = st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=4)
PLACES = st.integers(0, 999) | st.integers(-999, 0)
DROPPED = st.integers(0, 12) | st.none()  # None overwrites, which keeps a header's sizes right
EDITS = st.tuples(PLACES, DROPPED, JUNK, st.sampled_from([1, 1, 1, 3, 999]))


def fuzz(name, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))
    warnings.simplefilter("ignore")
    (read, samples), path = READERS[name], Path(folder, "file.json")
    samples = [each.encode() if isinstance(each, str) else each for each in samples]

    def attempt(content, allowed=dynops.Error):
        path.write_bytes(content)
        with contextlib.suppress(allowed):
            read(path)

    @settings(
        max_examples=30_000 if THOROUGH else 300, derandomize=True, database=None, deadline=None
    )
    @given(st.sampled_from(samples), st.lists(EDITS, min_size=1, max_size=3))
    def edit(content, edits):
        for place, dropped, junk, repeats in edits:
            place %= len(content) + 1
            dropped = repeats * len(junk) if dropped is None else dropped
            content = content[:place] + repeats * junk + content[place + dropped :]
        attempt(content)

    for sample in samples:
        attempt(sample, allowed=())
    edit()
    halves = samples[0][: len(samples[0]) // 2], samples[0][len(samples[0]) // 2 :]
    for token in TOKENS if THOROUGH else '([,"1':
        for before, after in (halves, (b"", halves[1]), (samples[0], b"1")):
            attempt(before + FLOOD * token.encode() + after)


def test_a_case_has_a_limit():
    assert parse_case(STFT, "x=float32[70] n_fft=8".ljust(100_000)).attributes == {"n_fft": 8}
    with pytest.raises(dynops.Error, match="more than 100,000 characters"):
        parse_case(STFT, "x=float32[70] n_fft=8".ljust(100_001))


FOR_A_RELEASE = "container", "resume", "signature", "member"


@pytest.mark.parametrize("name", [thorough(x) if x in FOR_A_RELEASE else x for x in READERS])
@pytest.mark.slow
def test_only_our_errors(name, tmp_path):
    code = f"from tests.faults.test_parsers import fuzz; fuzz({name!r}, {str(tmp_path)!r})"
    python(code, OPENBLAS_NUM_THREADS=1)  # each of its threads would take address space


def extreme_headers(contents):
    for place in range(min(len(contents), 200 if THOROUGH else 48)):
        for byte in (0, 1, 3, 0x7F, 0x80, 0xFF) if THOROUGH else (0, 0xFF):
            yield contents[:place] + bytes([byte]) + contents[place + 1 :]


@pytest.mark.parametrize("contents", OWN_FORMATS, ids=range(len(OWN_FORMATS)))
def test_a_changed_header_is_reported_or_read_as_libsndfile_reads_it(contents):
    compared = 0
    for changed in extreme_headers(contents):
        try:
            with warnings.catch_warnings(action="error"):
                samples, rate = dynops.read_audio(io.BytesIO(changed))
            expected = soundfile.read(io.BytesIO(changed), 999, dtype="float32", always_2d=True)
        except (dynops.Error, UserWarning, soundfile.LibsndfileError):
            continue
        assert rate == expected[1]
        assert_same_bits(samples[:, : len(expected[0])], expected[0].T)
        compared += 1
    assert compared > 10


def test_a_damaged_size_prints_no_traceback(capsys):
    """FFmpeg seeks to a place that no file has."""
    contents = sound("CAF")
    with pytest.raises(dynops.Error, match="cannot read"):
        dynops.read_audio(io.BytesIO(contents[:4052] + 999 * b"a" + contents[4052 + 999 :]))
    assert "Traceback" not in capsys.readouterr().err


NUMBERS = "0", "-1", "nan", "inf", "-inf", "1e308", "1e-320", "9" * 30, "9" * 400, "", "²"
FLAGS = {
    "log-mel": "n-fft hop-length win-length n-mels f-min f-max power floor offset preemphasis",
    "fbank": "frame-length frame-shift n-mels f-min f-max",
    "mfcc": "n-mfcc resample pad-to sample-rate jobs",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "flag"), [(kind, flag) for kind, flags in FLAGS.items() for flag in flags.split()]
)
def test_any_number_for_a_flag(tmp_path, kind, flag):
    (path := tmp_path / "a.wav").write_bytes(sound("WAV", channels=2))
    for number in NUMBERS:
        code, printed = command("stft", path, "--kind", kind, f"--{flag}={number}")
        assert code == 0 or "error" in printed.lower(), printed
        assert "cannot convert it" not in printed, printed  # which tells of an exception not ours


TERMS = st.lists(st.sampled_from([*"iijjkI", "..."]), max_size=3)
SLIPS = st.sampled_from([*" .,->i1é", "->", "..."])


@settings(max_examples=20_000 if THOROUGH else 400)
@given(st.lists(TERMS, min_size=1, max_size=3), st.none() | TERMS, st.data())
def test_einsum_takes_the_subscripts_that_numpy_takes(terms, result, data):
    """Each call would compile, so only some are run. For the rest, the trace shows the shape."""

    def shape_of(term):
        own = {"...": [(), (2,), (3, 1)]}
        usual = {"i": 2, "j": 3, "k": 4, "I": 2}
        choices = (own.get(x) or [(usual[x],)] * 6 + [(1,), (0,), (5,)] for x in term)
        return sum((data.draw(st.sampled_from(each)) for each in choices), ())

    text = ",".join(map("".join, terms)) + ("" if result is None else f"->{''.join(result)}")
    for place, slip in data.draw(st.lists(st.tuples(st.integers(0, len(text)), SLIPS), max_size=1)):
        text = text[:place] + slip + text[place:]
    arrays = [normal(shape_of(term), seed=seed) for seed, term in enumerate(terms)]

    def function(*arrays):
        return np.einsum(text, *arrays)

    try:
        expected = np.einsum(text.replace(" ", ""), *arrays)  # NumPy allows spaces only in places
    except ValueError:
        with pytest.raises(dynops.Error):
            trace_built_in("einsum", function, [Item(x.shape, x.dtype) for x in arrays])
        return
    (found,) = trace_built_in("einsum", function, [Item(x.shape, x.dtype) for x in arrays]).outputs
    assert found.shape == expected.shape
    if " " not in text and zlib.crc32(text.encode()) % 40 == 0:
        signature = signature_for(function, [x[None] for x in arrays])
        assert_close(dynops.vectorize(function, signature=signature)(*arrays), expected)
