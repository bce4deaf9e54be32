"""One output of a recording: whether to keep the file that is there, and writing a new one."""

import contextlib
import operator
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dynops.cli.io import plot
from dynops.cli.io.naming import STANDARD_INPUT
from dynops.cli.io.outputs import make_folder, writing
from dynops.cli.io.record import RESAMPLER, Appender, Entry
from dynops.core.errors import FileError
from dynops.io import npy

CHUNK_BYTES = 1 << 16
HEADER_BYTES = 128  # in the `.npy` files that we write

Stamp = tuple[int, int] | tuple[None, None]


class Target(NamedTuple):
    """The path of one output, and what its folder's record says of it.

    A file that the user named in full has no folder, and so no record.
    """

    folder: str | None
    name: str
    source: str = ""  # as the record writes it
    entry: Entry | None = None
    # Whether the file there has this run's options: by its entry, or else by the folder's record.
    has_options: bool = False

    @property
    def path(self) -> Path:
        return Path(self.folder or "", self.name)

    def is_untouched(self, source: str) -> bool:
        """Whether sizes and times alone show the output to be up to date."""
        entry = self.entry
        return (
            entry is not None
            and self.has_options
            and entry.source == self.source
            and entry.source_size is not None
            and _stamp(source) == (entry.source_size, entry.source_mtime)
            and _stamp(os.path.join(self.folder or "", self.name)) == (entry.size, entry.mtime)
        )


class Source(NamedTuple):
    """A recording's file, as it was just before it was read. A pipe has only its path."""

    path: str
    size: int | None = None
    mtime: int | None = None
    crc32: int | None = None

    @classmethod
    def of(cls, path: str, *, is_recorded: bool) -> "Source":
        """Take a file's size and time, and its checksum too if a record will list it."""
        size, mtime = _stamp(path)
        if is_recorded and size is not None:
            # What cannot be read is reported when it is decoded.
            with contextlib.suppress(OSError), open(path, "rb") as file:
                return cls(path, size, mtime, _checksum(file))
        return cls(path, size, mtime)


class Contents(NamedTuple):
    """What a recording's outputs hold."""

    shape: tuple[int, ...]
    dtype: str
    rate: int | None
    channels: int
    source_rate: int | None


class Rules(NamedTuple):
    """What a run may do with the files that it finds, and where it notes what it has done."""

    resumes: bool
    trees: frozenset[Path]  # the real paths of the input folders
    beside: frozenset[Path]  # and of the folders of the input files
    appenders: Mapping[str, Appender]  # for each output folder

    def is_among_inputs(self, path: Path) -> bool:
        """Whether a file, or what it links to, lies in an input folder or beside an input."""
        folders = Path(os.path.realpath(path.parent)), Path(os.path.realpath(path)).parent
        return any(
            folder in self.beside or not self.trees.isdisjoint([folder, *folder.parents])
            for folder in folders
        )


def _stamp(path: str | Path) -> Stamp:
    """The size and time of a regular file, by which a change is seen."""
    with contextlib.suppress(OSError):
        if path != str(STANDARD_INPUT) and stat.S_ISREG((found := os.stat(path)).st_mode):
            return found.st_size, found.st_mtime_ns
    return None, None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _checksum(file: BinaryIO) -> int:
    crc = 0
    for chunk in _chunks(file):
        crc = zlib.crc32(chunk, crc)
    return crc


def _shape_and_dtype(file: BinaryIO) -> tuple[tuple[int, ...], str] | None:
    """The shape and dtype of a `.npy` file, or None unless it is whole."""
    try:
        array = npy.map_npy(file)
    except ValueError:
        return None
    return array.shape, str(array.dtype)


def _is_cut_short(path: Path, full_size: int) -> bool:
    """Whether a file is only the start of an array or a picture, as after a power cut."""
    size = _stamp(path)[0]
    if size is None or size >= full_size:
        return False
    with open(path, "rb") as file:
        start = file.read(len(npy.NPY_MAGIC))
        file.seek(0)
        if start.startswith(plot.PNG_MAGIC):
            return not plot.is_whole(file.read())
        try:
            npy.map_npy(file)
        except ValueError as error:
            is_in_header = size < HEADER_BYTES and npy.NPY_MAGIC.startswith(start)
            return is_in_header or isinstance(error, npy.Truncated)
    return False


class _Kept(Exception):
    """Abandons a new file in favour of the one that is there."""


class Output:
    """One output while its recording is converted: it keeps, adopts or replaces the old file."""

    def __init__(self, target: Target, source: Source, rules: Rules) -> None:
        """Refuse at once to replace the output of another recording."""
        self.path, self.is_written = target.path, False
        self.contents: Contents | None = None  # to be set before the file is closed or adopted
        self._target, self._entry, self._source, self._rules = target, target.entry, source, rules
        self._appender = rules.appenders.get(target.folder or "")
        self._is_array = self.path.suffix.lower() == ".npy"
        is_of_other = self._entry and self._entry.source != target.source
        if self._entry and is_of_other and not self._has_same_source and self.path.exists():
            other = os.path.join(os.path.realpath(target.folder or ""), self._entry.source)
            raise FileError(
                f"{source.path} would replace {self.path}, the output of "
                f"{os.path.normpath(other)}. Rename it, remove that output, or name another folder."
            )

    @property
    def _has_same_source(self) -> bool:
        """Whether the recording has the listed bytes, wherever it has been moved or copied to."""
        entry, (_, size, _, crc) = self._entry, self._source
        return bool(entry and size and (size, crc) == (entry.source_size, entry.source_crc32))

    @property
    def _is_protected(self) -> bool:
        """Whether the file lies among the inputs, where it may be the user's own."""
        return self._target.folder is not None and self._rules.is_among_inputs(self.path)

    @property
    def _is_orphan(self) -> bool:
        """Whether a resumed run finds a file there that the record does not list."""
        return self._rules.resumes and self._entry is None and os.path.isfile(self.path)

    @property
    def is_adoptable(self) -> bool:
        """Whether the file may be adopted by its shape, without making it again.

        One that is among the inputs, or older than its recording, is compared with a new one.
        """
        return self._is_plausible() and not self._is_protected

    def _is_plausible(self) -> bool:
        """Whether an unlisted file is newer than its source, in a folder with no other options."""
        made, recorded = _stamp(self.path)[1], self._source.mtime
        is_newer = made is not None and recorded is not None and made >= recorded
        return self._is_orphan and self._target.has_options and is_newer

    def resume(self) -> bool:
        """Keep a listed output that is up to date, though it or its source has been copied."""
        entry, target, source = self._entry, self._target, self._source
        if not (entry and self._rules.resumes and target.has_options and self._has_same_source):
            return False
        if not self._is_as_listed(entry):
            return False
        now = entry._replace(
            mtime=self.path.stat().st_mtime_ns, source=target.source, source_mtime=source.mtime
        )
        if self._appender and now != entry:
            self._appender.append(now)  # so that the next run need read neither file
        return True

    def adopt(self) -> bool:
        """List the file that is there, if it is whole and has the shape and dtype of `contents`."""
        assert self.contents
        with open(self.path, "rb") as file:
            if self._is_array:
                fits = _shape_and_dtype(file) == (self.contents.shape, self.contents.dtype)
            else:
                fits = plot.is_drawing(file.read(), self.contents.channels)
            fits &= self.contents.rate == self.contents.source_rate  # or a resampler has a part
            if fits and self._appender:
                self._appender.check_turn()
                self._note(_checksum(file), adopted=True)
        return fits

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open a new file, which replaces the old when the block ends, if that loses nothing."""
        make_folder(self.path.parent)
        with contextlib.suppress(_Kept):
            with writing(self.path) as file:
                yield file
                crc = _checksum(file) if self._appender else 0
                if self._appender:
                    self._appender.check_turn()
                if os.path.lexists(self.path) and self._keeps_old(file, crc):
                    raise _Kept
            self.is_written = True
            self._note(crc)

    def _keeps_old(self, new: BinaryIO, crc: int) -> bool:
        """Whether the file that is there serves as well. Refuses if it does not, and must stay."""
        objection = self._objection()
        if (objection or self._is_orphan) and self._equals(new):
            self._note(crc)
            self.is_written = not self._rules.resumes
            return True
        if objection and not (self._is_plausible() and self.adopt()):
            raise FileError(
                f"{self.path} is not replaced: {objection}. Move it away, or name another folder."
            )
        return bool(objection)

    def _objection(self) -> str | None:
        """Why the file that is there must not be replaced, if there is a reason."""
        entry, is_protected = self._entry, self._is_protected
        if is_protected and (entry is None or entry.adopted):
            return "it is among the inputs, and dynops has no record of making it"
        if entry is None or not (is_protected or self._rules.resumes):
            return None
        if self._is_as_listed(entry) or _is_cut_short(self.path, entry.size):
            return None
        return "it has changed since dynops made it"

    def _equals(self, new: BinaryIO) -> bool:
        """Whether the file that is there has the same bytes as the new one."""
        if _stamp(self.path)[0] != new.seek(0, os.SEEK_END):
            return False
        with open(self.path, "rb") as old:
            return all(map(operator.eq, _chunks(old), _chunks(new)))

    def _is_as_listed(self, entry: Entry) -> bool:
        if _stamp(self.path)[0] != entry.size:
            return False
        with open(self.path, "rb") as file:
            return _checksum(file) == entry.crc32

    def _note(self, crc: int, *, adopted: bool = False) -> None:
        """Append this output's entry to the folder's record, if it has one."""
        if not self._appender:
            return
        assert self.contents
        contents, source, found = self.contents, self._source, self.path.stat()
        entry = Entry(
            output=self._target.name,
            options_id=self._appender.options_id,
            rate=contents.rate,
            channels=contents.channels,
            dtype=contents.dtype if self._is_array else None,
            size=found.st_size,
            mtime=found.st_mtime_ns,
            crc32=crc,
            adopted=adopted,
            source=self._target.source,
            source_size=source.size,
            source_mtime=source.mtime,
            source_crc32=source.crc32,
            source_rate=contents.source_rate,
            resampler=None if contents.rate == contents.source_rate else RESAMPLER,
        )
        self._appender.append(entry)
