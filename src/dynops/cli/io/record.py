"""The record that an output folder keeps of what dynops made there, and with which options.

The manual gives the format. Lines are only ever appended, each by one write, so several processes
can share the file. A line that a crash has torn is passed over, which leaves its output unlisted.
"""

import array
import contextlib
import json
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_type_hints

import dynops
from dynops.core.errors import FileError
from dynops.core.files import file_errors

NAME, VERSION = ".dynops.jsonl", 1
RESAMPLER = 1  # counts the designs of `resample`'s filter, each of which gives other features
VERSION_KEY = "format_version"  # only a line of options has it, and has it first
OPENING = f'{{"{VERSION_KEY}":'.encode()
# An entry as we write it, as far as its kind: the name is a JSON string in ASCII.
ENTRY_START = re.compile(
    rb'\{"output":(?P<name>"[ !#-\[\]-~]*(?:\\(?:["\\bfnrt]|u[0-9a-f]{4})[ !#-\[\]-~]*)*"),'
    rb'(?P<kind>"options_id":[^,]*,"rate":[^,]*,"channels":[^,]*,"dtype":[^,]*),'
)

Options = Mapping[str, object]


class Kind(NamedTuple):
    """What must be alike in all of a folder's outputs, for their features to be comparable."""

    options_id: str
    rate: int | None
    channels: int
    dtype: str | None  # None for a picture


class Entry(NamedTuple):
    """The record's line for one output. Times are in nanoseconds."""

    output: str
    options_id: str
    rate: int | None
    channels: int
    dtype: str | None
    size: int
    mtime: int
    crc32: int
    adopted: bool  # whether it was found there, and only has the right shape
    source: str
    source_size: int | None  # None for a pipe, as are the next two
    source_mtime: int | None
    source_crc32: int | None
    source_rate: int | None
    resampler: int | None = None  # a line may leave it out


class Superseded(FileError):
    """Another run has begun to fill the folder with other features."""


_fields, _kind = operator.itemgetter(*Entry._fields), operator.itemgetter(*Kind._fields)
_TYPES = tuple(get_type_hints(Entry).values())
_parse = json.JSONDecoder().decode


def _object(line: bytes) -> dict[str, object]:
    """A line's JSON object, or an empty one if the line is damaged."""
    try:
        found = _parse(line.decode().lstrip("\ufeff\0"))  # a power cut can leave zeros
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


class Record:
    """A folder's record, indexed by output. The entries stay on disk, since there may be millions.

    `stack` keeps the file open.
    """

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder, self.path = folder, folder / NAME
        self.options: dict[str, Options] = {}  # by their ids
        self.last_options_id: str | None = None
        self.last_array: Kind | None = None
        self.end = 0  # the offset up to which lines have been read
        self._stack = stack
        self._file: BinaryIO | None = None
        self._slots: dict[str, int] = {}  # each output's index in `_offsets` and `_kinds`
        self._offsets, self._kinds = array.array("q"), list[Kind]()
        self._kinds_by_text = dict[bytes, Kind]()  # those seen so far, by their text in a line
        self.catch_up()

    def catch_up(self) -> None:
        """Read the lines that have been appended since the last time."""
        with file_errors("read", self.path):
            if not self._file and os.path.lexists(self.path):
                if not self.path.is_file():
                    raise self._refusal("it is not a file")
                self._file = self._stack.enter_context(self.path.open("rb"))
                self._check_opening(self._file.readline(1 << 16))
            if self._file:
                self._file.seek(offset := self.end)
                for line in self._file:
                    self._index(line, offset)
                    offset += len(line)
                    if line.endswith(b"\n"):  # or else another run may be writing it
                        self.end = offset

    def _refusal(self, fault: str) -> FileError:
        return FileError(
            f"{self.path} is not a record as dynops writes it: {fault}. Move it away; "
            "--skip-existing then adopts the outputs that are there."
        )

    def _check_opening(self, line: bytes) -> None:
        """Refuse a file whose first line is not a record's, whole or torn."""
        is_ours_or_torn = OPENING.startswith(line.strip(b"\0\r\n ")[: len(OPENING)])
        is_whole = bool(_object(line).keys() & {VERSION_KEY, "options_id"})
        if not (is_ours_or_torn or is_whole) or b"\r" in line.strip():
            raise self._refusal("its first line must be one JSON object, in UTF-8")

    def _entry(self, line: dict[str, object]) -> Entry | None:
        """Check a parsed line and make its entry, or return None for a torn line.

        A line that is whole but wrong is refused, since no crash could have caused it.
        """
        if not line:
            return None
        line = Entry._field_defaults | line
        with contextlib.suppress(KeyError):
            if all(map(isinstance, values := _fields(line), _TYPES)):
                return Entry._make(values)
        pairs = zip(Entry._fields, _TYPES, strict=True)
        key = next(key for key, kind in pairs if not isinstance(line.get(key, ...), kind))
        fault = f"{key} {line[key]!r:.40}" if key in line else f"no {key}"
        raise self._refusal(f"the line of {line.get('output')!r:.200} has {fault}")

    def _index(self, line: bytes, offset: int) -> None:
        """Note the offset and kind of a line's output, or the options that the line gives.

        Only the start of a usual entry is parsed here, which takes under half the time.
        """
        start = ENTRY_START.match(line) if line.endswith(b"}\n") else None
        if start and (kind := self._kinds_by_text.get(start["kind"])):
            name = _parse(text) if "\\" in (text := start["name"].decode()) else text[1:-1]
        elif VERSION_KEY in (found := _object(line)):
            self._note_options(found)
            return
        elif entry := self._entry(found):
            name, kind = entry.output, Kind(*_kind(found))
            if start:
                self._kinds_by_text[start["kind"]] = kind
        else:
            return
        if (slot := self._slots.setdefault(name, len(self._kinds))) == len(self._kinds):
            self._offsets.append(offset)
            self._kinds.append(kind)
        else:
            self._offsets[slot], self._kinds[slot] = offset, kind
        if kind.dtype:
            self.last_array = kind

    def _note_options(self, line: dict[str, object]) -> None:
        if line[VERSION_KEY] != VERSION:
            raise FileError(
                f"{self.path} has {VERSION_KEY} {line[VERSION_KEY]!r}, but this dynops reads "
                f"only {VERSION}. Upgrade dynops, or name another folder."
            )
        match line:
            case {"options_id": str(options_id), "options": dict(options)}:
                self.options[options_id], self.last_options_id = options, options_id

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def get(self, name: str) -> Entry | None:
        """The last entry of an output."""
        if self._file is None or (slot := self._slots.get(name)) is None:
            return None
        self._file.seek(self._offsets[slot])
        return self._entry(_object(self._file.readline()))

    def array_kinds(self) -> set[Kind]:
        """The kinds of the arrays that are listed, whether or not they are still there."""
        return {kind for kind in set(self._kinds) if kind.dtype}

    def arrays(self, is_wanted: Callable[[Kind], bool]) -> Iterator[Entry]:
        """The entries of the wanted arrays that are still there, at their listed size."""
        if wanted := {*filter(is_wanted, self.array_kinds())}:
            for name, kind in zip(self._slots, self._kinds, strict=True):
                if kind in wanted and (entry := self.get(name)):
                    with contextlib.suppress(OSError, ValueError):
                        if os.path.getsize(os.path.join(self.folder, name)) == entry.size:
                            yield entry


def _lock(file: BinaryIO) -> None:
    """Keep other writers out until the file is closed: a line half written would look torn."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)


class Appender:
    """The writing end of a record, of which each worker has a copy."""

    def __init__(self, record: Record, options_id: str, options: Options) -> None:
        """Append the run's options, unless they are the last that the record has."""
        self.options_id, self._path, self._checked = options_id, record.path, record.end
        if record.last_options_id != options_id:
            line = {VERSION_KEY: VERSION, "dynops": dynops.__version__}
            self._write(line | {"options_id": options_id, "options": options})

    def append(self, entry: Entry) -> None:
        self._write(entry._asdict())

    def _write(self, line: Mapping[str, object]) -> None:
        data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        with file_errors("write", self._path), open(self._path, "a+b") as file:
            _lock(file)
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                data = data if file.read(1) == b"\n" else b"\n" + data  # after a torn line
            file.write(data)

    def check_turn(self) -> None:
        """Raise `Superseded` if another run has since begun to write here with other options."""
        with file_errors("read", self._path), open(self._path, "rb") as file:
            file.seek(self._checked)
            news = file.read().rpartition(b"\n")[0]
        if (place := news.rfind(OPENING)) >= 0:
            latest = _object(news[place:].partition(b"\n")[0])
            if latest and latest.get("options_id") != self.options_id:
                raise Superseded(
                    f"another run has begun to write to {self._path.parent} with other options, "
                    "so this one stops. Give each its own folder."
                )
        self._checked += len(news)
