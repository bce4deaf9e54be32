"""The recordings that a command line names, and where the outputs of each go."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dynops.cli.io.outputs import check_output, make_folder
from dynops.core.errors import FileError

SOUND = "wav wave w64 rf64 flac ogg oga opus mp3 m4a m4b aac wma aif aiff aifc au caf sph amr npy"
VIDEO = "mp4 m4v mov mkv mka webm avi"
SUFFIXES = {f".{name}" for name in (*SOUND.split(), *VIDEO.split())}  # of a folder's recordings


class Conversion(NamedTuple):
    source: Path
    output: Path | None
    picture: Path | None


class Destination(NamedTuple):
    option: str
    text: str | None  # as it was typed, since a path would lose a last slash
    suffixes: Sequence[str]


def _refuse(error: OSError) -> None:
    raise FileError(f"cannot read {error.filename}: {error.strerror}.")


def _walk(folder: Path, outputs: Path | None) -> Iterator[Path]:
    """It leaves out hidden files, and the arrays among the outputs. Links are followed once."""
    seen = set[str]()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = SUFFIXES - {".npy"} if outputs and Path(real).is_relative_to(outputs) else SUFFIXES
        for name in sorted(names):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in wanted:
                yield Path(parent, name)


def _relative(paths: Sequence[Path]) -> list[Path]:
    """To the deepest folder that has them all."""
    whole = [os.path.abspath(path) for path in paths]
    return [Path(os.path.relpath(path, os.path.commonpath(whole))) for path in whole]


def _named(given: Sequence[Path], outputs: Path | None) -> list[tuple[Path, str]]:
    """Each recording, and the name of its outputs in a folder, with no suffix."""
    folders = [path for path in given if path.is_dir()]
    places, found = dict(zip(folders, _relative(folders), strict=True)), list[tuple[Path, Path]]()
    for path in given:
        if path not in places:
            found.append((path, Path("stdin" if str(path) == "-" else path.name)))
        elif inside := [*_walk(path, outputs)]:
            found += [(each, places[path] / each.relative_to(path)) for each in inside]
        else:
            raise FileError(f"{path} has no recordings, such as .wav, .flac or .mp3 files.")

    # Where names clash, they first take their folders, and then keep their suffixes.
    clashes = Counter(str(name).casefold() for _, name in found)
    alike = [*{path: 0 for path, name in found if clashes[str(name).casefold()] > 1}]
    longer = dict(zip(alike, _relative(alike), strict=True)) if len(alike) > 1 else {}
    names = [str(longer.get(path, name)) for path, name in found]
    stems = [os.path.splitext(name)[0] for name in names]
    clashes = Counter(map(str.casefold, stems))
    return [
        (path, name if clashes[stem.casefold()] > 1 else stem)
        for (path, _), name, stem in zip(found, names, stems, strict=True)
    ]


def _targets(
    named: Sequence[tuple[Path, str]], to: Destination, is_one_file: bool
) -> Sequence[Path | None]:
    if to.text is None:
        return [None] * len(named)
    path = Path(to.text)
    if not (to.text.endswith(("/", os.sep)) or path.is_dir()):
        if is_one_file:
            check_output(path, to.option, to.suffixes, [named[0][0]])
            return [path]
        if path.suffix.lower() in to.suffixes:
            inputs = f"there are {len(named)} inputs" if len(named) > 1 else "the input is a folder"
            raise FileError(f"{to.option} {path} is one file, but {inputs}. Name a folder.")
    targets = [path / f"{name}{to.suffixes[0]}" for _, name in named]
    for folder in dict.fromkeys(target.parent for target in targets):
        make_folder(folder)
    return targets


def conversions(
    given: Sequence[Path], output: Destination, picture: Destination
) -> list[Conversion]:
    """It makes the folders that the outputs need."""
    named = _named(given, None if output.text is None else Path(os.path.realpath(output.text)))
    is_one_file = len(given) == 1 and not given[0].is_dir()
    targets = (_targets(named, to, is_one_file) for to in (output, picture))
    return [*map(Conversion, (path for path, _ in named), *targets)]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:  # it is reported when it is opened
        return None
    return found.st_dev, found.st_ino


class Claims:
    """No output may replace an input, or the output of another file."""

    def __init__(self, jobs: Sequence[Conversion]) -> None:
        self._inputs = {_identity(job.source): job.source for job in jobs}
        self._claimed: dict[Path, Path] = {}

    def claim(self, job: Conversion) -> bool:
        """Whether all its outputs exist already."""
        paths, existing = [*filter(None, job[1:])], 0
        for path in paths:
            if (other := self._claimed.get(path)) == job.source:
                raise FileError(f"{job.source} is named twice.")
            if other:
                raise FileError(
                    f"{job.source} would replace {path}, the output of {other}. Rename one."
                )
            if identity := _identity(path):
                source = self._inputs.get(identity)
                check_output(path, "to", [path.suffix.lower()], [source] if source else [])
                existing += 1
            self._claimed[path] = job.source
        return 0 < existing == len(paths)
