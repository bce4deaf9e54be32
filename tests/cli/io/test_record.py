"""An output folder's record, as crashes, editors and other releases leave it."""

import contextlib
import json
import zlib
from pathlib import Path

import pytest
import soundfile

import dynops
from dynops.cli.io.record import Record
from tests.kit_support import command
from tests.support import random

# The format's first version, which every later release must read.
OPTIONS = b'{"format_version":1,"dynops":"0.2.0","options_id":"x","options":{"kind":"fbank"}}\n'
ENTRY = (
    b'{"output":"a.npy","options_id":"x","rate":16000,"channels":1,"dtype":"float32","size":5,'
    b'"mtime":1700000000000000000,"crc32":7,"adopted":false,"source":"../c/a.wav",'
    b'"source_size":9,"source_mtime":1600000000000000000,"source_crc32":8,"source_rate":16000}\n'
)


@pytest.fixture
def load(tmp_path):
    def load(contents):
        (tmp_path / ".dynops.jsonl").write_bytes(contents)
        return Record(tmp_path, stack)

    with contextlib.ExitStack() as stack:
        yield load


@pytest.mark.parametrize(
    "contents",
    [
        OPTIONS + ENTRY,
        b"\xef\xbb\xbf" + (OPTIONS + ENTRY).replace(b"\n", b"\r\n"),
        (OPTIONS + ENTRY).replace(b'":', b'": ').rstrip(),
        OPTIONS + ENTRY.replace(b'"size":5', b'"size":4') + ENTRY + ENTRY[:99],
        OPTIONS[:9] + b"\n" + OPTIONS + b"\0" * 99 + ENTRY,
        OPTIONS + ENTRY.replace(b"{", b'{"new":0,') + b"\n[]\n\xff\n" + b"[" * 99_999,
    ],
    ids=["plain", "windows", "spaced", "torn", "crashes", "strange lines"],
)
def test_what_is_read(load, contents):
    record = load(contents)
    assert record.options == {"x": {"kind": "fbank"}}
    assert record.get("a.npy")._asdict() == json.loads(ENTRY) | {"resampler": None}


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (OPTIONS.replace(b":1", b":2"), "format_version 2.*Upgrade dynops"),
        (OPTIONS + ENTRY + b'{"format_version":2}', "format_version 2"),
        (OPTIONS + ENTRY.replace(b"16000,", b"16000.0,"), "line of 'a.npy' has rate 16000.0"),
        (OPTIONS + b'{"output":"a.npy"}', "has no options_id"),
        ((OPTIONS + ENTRY).replace(b"\n", b"\r"), "must be one JSON object"),
        (b"my notes\n", "is not a record"),
        ((OPTIONS + ENTRY).decode().encode("utf-16"), "in UTF-8"),
    ],
)
def test_what_is_refused(load, contents, words):
    with pytest.raises(dynops.Error, match=words):
        load(contents)


@pytest.mark.parametrize("kept", [0, 5, 60, -400, -30, -1])
def test_a_run_appends_after_a_torn_line(tmp_path, monkeypatch, kept):
    monkeypatch.chdir(tmp_path)
    Path("c").mkdir()
    for name in "ab":
        soundfile.write(f"c/{name}.wav", random(3000) / 10, 16_000)
    arguments, path = ("stft", "c", "-o", "o", "--skip-existing"), Path("o/.dynops.jsonl")
    command(*arguments)
    path.write_bytes(torn := path.read_bytes()[:kept])
    soundfile.write("c/c.wav", random(3000) / 10, 16_000)
    assert command(*arguments) == (0, "Transformed 1 file, and skipped 2.\n")
    assert path.read_bytes().startswith(torn)
    with contextlib.ExitStack() as stack:
        record = Record(Path("o"), stack)
        for name in "abc":
            entry = record.get(f"{name}.npy")
            assert entry.crc32 == zlib.crc32(Path(f"o/{name}.npy").read_bytes())
            assert (entry.source, record.options[entry.options_id]) == (f"../c/{name}.wav", {})
