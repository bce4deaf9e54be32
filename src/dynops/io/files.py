"""What the readers and writers of files share: errors that name the file, and temporary copies."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from dynops.core.errors import Error, FileError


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


def temporary_file(chunks: Iterable[bytes], stack: contextlib.ExitStack) -> IO[bytes]:
    """Write bytes to a temporary file, and open it unbuffered, as the decoders need it."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    copy.writelines(chunks)
    copy.flush()
    os.lseek(copy.fileno(), 0, os.SEEK_SET)
    return stack.enter_context(open(copy.fileno(), "rb", 0, closefd=False))
