"""Temporary files, for input that the decoders cannot read where it lies."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from typing import IO


def temporary_file(chunks: Iterable[bytes], stack: contextlib.ExitStack) -> IO[bytes]:
    """Write bytes to a temporary file, and open it unbuffered, as the decoders need it."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    copy.writelines(chunks)
    copy.flush()
    os.lseek(copy.fileno(), 0, os.SEEK_SET)
    return stack.enter_context(open(copy.fileno(), "rb", 0, closefd=False))
