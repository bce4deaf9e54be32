"""The work that a command line asks for: each recording, its outputs, and which can be skipped."""

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dynops.cli.commands.request import Request
from dynops.cli.io.naming import STANDARD_INPUT, Named, named_recordings
from dynops.cli.io.outputs import check_output, make_folder
from dynops.cli.io.record import RESAMPLER, Appender, Record
from dynops.cli.io.targets import Rules, Target
from dynops.cli.io.walk import Walk
from dynops.core.errors import FileError


class Conversion(NamedTuple):
    """One recording, and where its array and its picture go."""

    source: str
    output: Target | None
    picture: Target | None


class Destination(NamedTuple):
    """The value of `-o` or `--plot`, and the suffixes that it may have."""

    option: str
    text: str | None  # as it was typed, since a path would lose a last slash
    suffixes: Sequence[str]


def _is_folder(to: Destination, given: Sequence[Path]) -> bool:
    """Whether a destination names a folder. One that names an unusable file is refused."""
    if to.text is None:
        return False
    if to.text.endswith(("/", os.sep)) or os.path.isdir(Path(to.text)):
        return True
    if len(given) == 1 and not os.path.isdir(given[0]):
        check_output(Path(to.text), to.option, to.suffixes, given)
        return False
    if Path(to.text).suffix.lower() in to.suffixes:
        inputs = f"there are {len(given)} inputs" if len(given) > 1 else "the input is a folder"
        raise FileError(f"{to.option} {to.text} is one file, but {inputs}. Name a folder.")
    return True


def _single_file(to: Destination) -> Target | None:
    """The target of an option that names one file, or None if the option was not given."""
    return Target(None, to.text, has_options=True) if to.text else None


def _identity(path: str) -> int | None:
    """A number that all the names of one file share."""
    try:
        found = os.stat(sys.stdin.fileno() if path == str(STANDARD_INPUT) else path)
    except (OSError, ValueError):  # it is reported when it is opened
        return None
    return found.st_dev << 128 | found.st_ino


class OutputFolder:
    """A folder of arrays or of pictures, as its record knows it."""

    def __init__(self, to: Destination, record: Record, request: Request) -> None:
        self.record, self.text = record, str(Path(to.text or ""))
        self.options_id, self.options = request.identify(record)
        self._suffix, self._request = to.suffixes[0], request
        self._has_no_other_options = record.options.keys() <= {self.options_id}
        self._cached_relative_folder = functools.cache(self._relative_folder)

    def _relative_folder(self, folder: str) -> str:
        """The relative path from here to a source's folder, so that both can move together."""
        relative = os.path.abspath(folder)
        with contextlib.suppress(ValueError):  # it is on another of Windows's drives
            relative = os.path.relpath(relative, self.record.folder)
        return "" if relative == os.curdir else relative.replace(os.sep, "/") + "/"

    def _name(self, stem: str) -> str:
        return stem.replace(os.sep, "/") + self._suffix

    def target(self, named: Named) -> Target:
        """Choose a recording's output.

        It keeps its recorded name when another recording with the same stem comes or goes.
        """
        folder, base = os.path.split(named.source)
        is_piped = named.source == str(STANDARD_INPUT)
        source = named.source if is_piped else self._cached_relative_folder(folder) + base
        entry = self.record.get(name := self._name(named.stem))
        if not (entry and entry.source == source):
            for stem in {os.path.splitext(named.name)[0], named.name} - {named.stem}:
                if (earlier := self.record.get(self._name(stem))) and earlier.source == source:
                    name, entry = earlier.output, earlier
        if entry is None:
            return Target(self.text, name, source, None, self._has_no_other_options)
        is_rate_kept = self._request.sample_rate in (None, entry.source_rate)
        is_filter_kept = entry.rate == entry.source_rate or entry.resampler == RESAMPLER
        has_options = entry.options_id == self.options_id and is_rate_kept and is_filter_kept
        return Target(self.text, name, source, entry, has_options)

    def refuse_a_mix(self, jobs: Sequence[Conversion], resumes: bool) -> None:
        """Refuse a run that would leave arrays of other options beside its own.

        A resumed run counts as replacing them only if the last array was made with its options.
        """
        self.record.catch_up()
        last = self.record.last_array
        is_meant = not resumes or (last is not None and last.options_id == self.options_id)
        replaced = {job.output.name for job in jobs if job.output} if is_meant else set()
        for entry in self.record.arrays(lambda kind: kind.options_id != self.options_id):
            if entry.output not in replaced:
                contrast = self._request.contrast(self.record.options.get(entry.options_id))
                way_out = (
                    "remove the outputs that this run would not replace"
                    if is_meant
                    else "leave out --skip-existing to make them all again"
                )
                raise FileError(
                    f"{self.text} would hold mixed features: {Path(self.text, entry.output)} was "
                    f"made {contrast}. Use those options, name another folder, or {way_out}."
                )


class Corpus:
    """The recordings, sorted into those to convert, to skip and to refuse."""

    def __init__(
        self,
        given: Sequence[Path],
        destinations: tuple[Destination, Destination],
        request: Request,
        resumes: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        """Sort the inputs. `destinations` are `-o` and `--plot`; `stack` keeps records open."""
        record_of = functools.cache(lambda folder: Record(folder, stack))
        self._destinations = destinations
        self._folders = [
            OutputFolder(to, record_of(Path(os.path.realpath(to.text or ""))), request)
            if _is_folder(to, given)
            else None
            for to in destinations
        ]
        self.arrays = self._folders[0]
        walk = Walk(self.arrays.text if self.arrays else None, record_of)
        recordings = named_recordings(given, walk)
        self.left_out, self.refused = walk.left_out, walk.failures
        self.wanted, self.skipped = list[Conversion](), 0
        self._inputs = {_identity(each.source) for each in recordings} - {None}
        claimed = dict[str, str](), dict[str, str]()
        for named in recordings:
            try:
                self._sort(named, claimed, resumes)
            except FileError as error:
                self.refused.append((named.source, error))
        if self.arrays:
            self.arrays.refuse_a_mix(self.wanted, resumes)
        files = {path.parent for path in given if not os.path.isdir(path) and path.is_file()}
        beside = frozenset(Path(os.path.realpath(folder)) for folder in files)
        self.rules = Rules(resumes, frozenset(walk.trees), beside, self._begin_records())

    def _sort(self, named: Named, claimed: Sequence[dict[str, str]], resumes: bool) -> None:
        """Count a recording as skipped or wanted.

        It is refused if an output would replace an input, or the output of another recording.
        """
        targets = [
            folder.target(named) if folder else _single_file(to)
            for folder, to in zip(self._folders, self._destinations, strict=True)
        ]
        is_done = resumes
        for target, claims, to in zip(targets, claimed, self._destinations, strict=True):
            if target is None:
                continue
            if (other := claims.get(target.name)) == named.source:
                raise FileError(f"{named.source} is named twice.")
            if other:
                raise FileError(
                    f"{named.source} would replace {target.path}, the output of {other}. "
                    "Rename one."
                )
            claims[target.name] = named.source
            if resumes and target.is_untouched(named.source):
                continue
            is_done, path = False, os.path.join(target.folder or "", target.name)
            if (identity := _identity(path)) in self._inputs:
                raise FileError(f"cannot write {to.option} {target.path}: it is an input file.")
            if identity and not os.path.isfile(path):
                check_output(target.path, to.option, to.suffixes, [])
        if is_done:
            self.skipped += 1
        else:
            self.wanted.append(Conversion(named.source, *targets))

    def _begin_records(self) -> dict[str, Appender]:
        """Make the output folders, and note this run's options in their records."""
        appenders = {}
        for folder in filter(None, self._folders if self.wanted else ()):
            make_folder(Path(folder.text))
            folder.record.catch_up()  # arrays and pictures may share it
            appenders[folder.text] = Appender(folder.record, folder.options_id, folder.options)
        return appenders
