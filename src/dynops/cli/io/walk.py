"""Finding the recordings under a folder, and counting what else is there."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from dynops.cli.io import record
from dynops.core.errors import FileError
from dynops.io.suffixes import RECORDING_SUFFIXES

# Whether a folder's record lists a file, given the file's path in the walk.
Listing = Callable[[str], bool]


class Walk:
    """A walk of the input folders. It follows every link, except one to a folder above it."""

    def __init__(self, outputs: str | None, record_of: Callable[[Path], record.Record]) -> None:
        """Begin a walk. The arrays under the folder `outputs` are not taken for recordings."""
        self.left_out = Counter[str]()  # by kind
        self.failures: list[tuple[str, FileError]] = []
        self.trees: set[Path] = set()  # the real paths of the folders given or linked to
        self._outputs, self._record_of = outputs and os.path.realpath(outputs), record_of

    def recordings(self, folder: Path) -> Iterator[str]:
        """Yield the relative paths of a folder's recordings in order, and then its subfolders'."""
        self.trees.add(root := Path(os.path.realpath(folder)))
        pending: list[tuple[str, tuple[Path, ...], tuple[Listing, ...]]] = [("", (root,), ())]
        while pending:
            inside, ancestors, listings = pending.pop()
            try:
                with os.scandir(folder / inside) as scan:
                    entries = sorted(scan, key=lambda entry: entry.name)
            except OSError as error:
                self._fail(str(folder / inside), error)
                continue
            real, subfolders = ancestors[-1], []
            is_output = bool(self._outputs and real.is_relative_to(self._outputs))
            if any(entry.name == record.NAME for entry in entries):
                entries = [entry for entry in entries if entry.name != record.NAME]
                listings += (functools.partial(self._lists, real, len(inside)),)
            for entry in entries:
                name = inside + entry.name
                try:
                    if entry.name.startswith("."):
                        self.left_out["hidden"] += 1
                    elif entry.is_dir():
                        if target := self._entered(entry, ancestors):
                            subfolders.append((name + os.sep, (*ancestors, target), listings))
                    elif kind := _other_kind(entry, name, is_output, listings):
                        self.left_out[kind] += 1
                    else:
                        yield name
                except OSError as error:
                    self._fail(str(folder / name), error)
            pending += reversed(subfolders)

    def _lists(self, folder: Path, start: int, name: str) -> bool:
        """Whether a folder's record lists a file, whose path there begins at `name[start]`."""
        return name[start:].replace(os.sep, "/") in self._record_of(folder)

    def _entered(self, entry: os.DirEntry[str], ancestors: tuple[Path, ...]) -> Path | None:
        """The real path of a subfolder, or None if it would lead round in a circle."""
        real = Path(os.path.realpath(entry))
        if any(ancestor.is_relative_to(real) for ancestor in ancestors):
            self.left_out["linked to a folder above"] += 1
            return None
        if real.parent != ancestors[-1]:
            self.trees.add(real)
        return real

    def _fail(self, path: str, error: OSError) -> None:
        """Note that a path cannot be read. The walk goes on."""
        unread = FileError(f"cannot read {path}: {error.strerror}.")
        self.failures.append((path, error if isinstance(error, FileError) else unread))


def _other_kind(
    entry: os.DirEntry[str], name: str, is_output: bool, listings: tuple[Listing, ...]
) -> str | None:
    """What a file is counted as, or None if it is a recording."""
    suffix = os.path.splitext(entry.name)[1].lower()
    if suffix not in RECORDING_SUFFIXES:
        return suffix or "with no suffix"
    if suffix == ".npy" and (is_output or any(lists(name) for lists in listings)):
        return ".npy in an output folder"
    # Opening a named pipe would wait for ever. A broken link goes on, to be reported.
    if not entry.is_file() and os.path.exists(entry):
        return "special"
    return None
