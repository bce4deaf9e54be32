"""The names that recordings get in an output folder."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dynops.cli.io.walk import Walk
from dynops.core.errors import FileError

STANDARD_INPUT = Path("-")


class Named(NamedTuple):
    """A recording, and the name from which its outputs get theirs."""

    source: str
    name: str  # what it is called within the inputs
    stem: str  # its outputs' stem: the name without its suffix, unless that would clash


def _relative(paths: Sequence[str]) -> list[str]:
    """Make the paths relative to the deepest folder that holds them all."""
    whole = [*map(os.path.abspath, paths)]
    common = os.path.commonpath(whole) if whole else ""
    return [os.path.relpath(path, common) for path in whole]


def _prefix(folder: str) -> str:
    return "" if folder == os.curdir else os.path.join(folder, "")


def named_recordings(given: Sequence[Path], walk: Walk) -> list[Named]:
    """Name the given files, and those in the given folders. An empty folder is a failure."""
    folders = [str(path) for path in given if os.path.isdir(path)]
    places, found = dict(zip(folders, _relative(folders), strict=True)), list[tuple[str, str]]()
    for path in given:
        if (text := str(path)) not in places:
            found.append((text, "stdin" if path == STANDARD_INPUT else path.name))
            continue
        before, outer, inner = len(found) + len(walk.failures), _prefix(text), _prefix(places[text])
        found += [(outer + each, inner + each) for each in walk.recordings(path)]
        if len(found) + len(walk.failures) == before:
            error = FileError(f"{path} has no recordings, such as .wav, .flac or .mp3 files.")
            walk.failures.append((text, error))

    # Where names clash, they first take their folders, and then keep their suffixes.
    clashes = Counter(name.casefold() for _, name in found)
    alike = [*{path: 0 for path, name in found if clashes[name.casefold()] > 1}]
    longer = dict(zip(alike, _relative(alike), strict=True)) if len(alike) > 1 else {}
    names = [longer.get(path, name) for path, name in found]
    stems = [os.path.splitext(name)[0] for name in names]
    clashes = Counter(map(str.casefold, stems))
    return [
        Named(path, own, name if clashes[stem.casefold()] > 1 else stem)
        for (path, own), name, stem in zip(found, names, stems, strict=True)
    ]
