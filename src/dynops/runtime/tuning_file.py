"""The tuning file of one operator: JSON, with an entry for each CPU, kernel and shape bucket."""

import json
from pathlib import Path

from dynops.compiler import cache
from dynops.core.documents import VERSION_KEY, Document, Model
from dynops.core.errors import FileError
from dynops.core.files import file_errors, replacing
from dynops.runtime.tuned import Key

FORMAT_VERSION = 1


class TuningEntry(Model):
    """The best choices that were found for one key."""

    cpu: str
    kernel: str
    threads: int
    bucket: str
    choices: dict[str, bool | int | float | str]
    speedup: float  # over the default choices, when it was measured

    @property
    def key(self) -> Key:
        return Key(self.cpu, self.kernel, self.threads, self.bucket)


class _File(Model):
    entries: list[TuningEntry]


def read(path: Path) -> list[TuningEntry]:
    """The entries in a tuning file, or none if there is no file."""
    if not path.exists():
        return []
    if shared := cache.shared_level(path):
        raise FileError(f"other users can write to {shared}.")
    return Document.read(path).parse(_File, FORMAT_VERSION).entries


def update(path: Path, key: Key, entry: TuningEntry | None) -> None:
    """Replace or remove one entry. All others stay, also those that another process just added."""
    from filelock import FileLock

    with file_errors("write", path):
        cache.make_folder(path.parent)
        with FileLock(path.with_suffix(".lock")):
            old = read(path)
            entries = [each for each in old if each.key != key] + ([entry] if entry else [])
            if entries != old:
                content = {VERSION_KEY: FORMAT_VERSION, **_File(entries=entries).model_dump()}
                with replacing(path, mode=0o644) as file:
                    file.write(json.dumps(content, indent=2).encode() + b"\n")
