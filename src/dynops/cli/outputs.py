"""Writing a command's output files."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import BinaryIO

from dynops.core.errors import FileError
from dynops.core.files import replacing


def check_output(
    path: Path, option: str, suffixes: Collection[str], sources: Collection[Path]
) -> None:
    """Refuse, before any work is done, what is sure to go wrong."""
    try:
        if path.suffix.lower() not in suffixes:
            fault = f"the name must end in {' or '.join(suffixes)}"
        elif not path.parent.is_dir():
            fault = f"there is no folder {path.parent}"
        elif path.exists() and not path.is_file():
            fault = "it exists and is not a file"
        elif path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            fault = "it is the input file"
        else:
            return
    except OSError as error:
        fault = str(error.strerror)
    raise FileError(f"cannot write {option} {path}: {fault}.")


def write_outputs(writers: Mapping[Path, Callable[[BinaryIO], None]]) -> None:
    """No file is replaced until all have been written in full."""
    try:
        with contextlib.ExitStack() as pending:
            for path, write in writers.items():
                file = pending.enter_context(replacing(Path(os.path.realpath(path))))
                write(file)
                file.flush()
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}.") from None
