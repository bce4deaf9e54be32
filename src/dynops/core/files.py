"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dynops.core.errors import Error, FileError

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def file_errors(verb: str, path: Path, *others: type[Exception]) -> Iterator[None]:
    """Report an `OSError`, or one of `others`, as "cannot VERB PATH: REASON."."""
    caught: tuple[type[Exception], ...] = OSError, *others
    try:
        yield
    except Error:
        raise
    except caught as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot {verb} {path}: {reason}.") from None


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename over it. On any failure the old file stays as it was."""
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
