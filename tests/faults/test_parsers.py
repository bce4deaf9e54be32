"""Damaged files, under caps on memory and CPU time: nothing but `dynops.Error` may come out."""

import contextlib
import io
import json
import resource
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.cli.io import record
from dynops.cli.io.case_tables import read_cases
from dynops.cli.io.matrices import read_array
from dynops.io.sound import open_recording
from dynops.kit.define import devices
from dynops.kit.define.notation import parse_case
from dynops.kit.define.prototypes import load_prototype
from dynops.runtime import tuning_file
from dynops.runtime.registry import find_operator
from tests.cli.io.test_record import ENTRY as OUTPUT
from tests.cli.io.test_record import OPTIONS
from tests.support import ROOT, THOROUGH, python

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


def sound(container):
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(300)) / 2, 8000, format=container)
    return file.getvalue()


def saved(save):
    save(file := io.BytesIO(), np.eye(3))
    return file.getvalue()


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
    "record": (read_record, [OPTIONS + 2 * OUTPUT]),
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
EDITS = st.tuples(st.integers(0, 999), st.integers(0, 12), JUNK, st.sampled_from([1, 1, 1, 3, 999]))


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


@pytest.mark.parametrize("name", READERS)
@pytest.mark.slow
def test_only_our_errors(name, tmp_path):
    code = f"from tests.faults.test_parsers import fuzz; fuzz({name!r}, {str(tmp_path)!r})"
    python(code, OPENBLAS_NUM_THREADS=1)  # each of its threads would take address space
