"""Writing a command's output files."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from numpy.lib import format as npy
from typer import Option

from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.core.files import replacing

JsonOption = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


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


def make_folder(path: Path) -> None:
    try:
        if not path.is_dir():
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {path}: {error.strerror}.") from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file appears when the block ends well."""
    try:
        with replacing(Path(os.path.realpath(path))) as file:
            yield file
            if path.exists() and not path.stat().st_mode & WRITABLE:  # a rename would not mind
                raise FileError(f"cannot write {path}: it is read-only.")
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}.") from None


def as_plain(array: Array) -> object:
    """For JSON, which has no infinity, NaN or complex number: those become strings."""
    if array.dtype.kind != "c" and np.isfinite(wide := array.astype(np.float64)).all():
        return wide.tolist()
    if array.ndim:
        return [as_plain(np.asarray(part)) for part in array]
    return str(array.astype(np.result_type(array, np.float64)).item()).strip("()")


BLOCK_ELEMENTS = 1 << 18


class FramesFile:
    """A `.npy` file that grows by blocks of shape (..., rows, frames).

    It has that shape, in Fortran order; or else (..., frames, rows), in C order.
    """

    def __init__(self, file: BinaryIO, like: Array, is_by_frame: bool = False) -> None:
        self._file, self._dtype, self._shape, self._frames = file, like.dtype, like.shape[:-1], 0
        self._is_by_frame = is_by_frame
        self._write_header()
        self._start = file.tell()

    def _write_header(self) -> None:
        """NumPy pads it to 128 bytes, which leaves room for a length to grow."""
        self._file.seek(0)
        *channels, rows = self._shape
        sides = (self._frames, rows) if self._is_by_frame else (rows, self._frames)
        header = {"descr": self._dtype.str, "fortran_order": not self._is_by_frame}
        npy.write_array_header_1_0(self._file, header | {"shape": (*channels, *sides)})

    def append(self, frames: Array) -> None:
        self._file.write(np.ascontiguousarray(frames.T).data)
        self._frames += frames.shape[-1]

    def rewrite(self, change: Callable[[Array], Array]) -> None:
        """A second pass over all the frames."""
        per_frame = int(np.prod(self._shape))
        nbytes = max(1, BLOCK_ELEMENTS // per_frame) * per_frame * self._dtype.itemsize
        self._file.seek(self._start)
        while data := self._file.read(nbytes):
            frames = np.frombuffer(data, self._dtype).reshape(-1, *self._shape[::-1]).T
            self._file.seek(-len(data), 1)
            self._file.write(change(frames).astype(self._dtype, copy=False).tobytes("F"))

    def _part_channels(self) -> None:
        """From channels side by side to one after the other, by way of a copy."""
        channels, rows = self._shape
        frame_bytes = channels * rows * self._dtype.itemsize
        nbytes = max(1, BLOCK_ELEMENTS // (channels * rows)) * frame_bytes
        with tempfile.TemporaryFile() as copy:
            self._file.seek(self._start)
            shutil.copyfileobj(self._file, copy)
            self._file.seek(self._start)
            for channel in range(channels):
                copy.seek(0)
                while data := copy.read(nbytes):
                    self._file.write(np.frombuffer(data, self._dtype)[channel::channels].tobytes())

    def close(self) -> None:
        if self._is_by_frame and len(self._shape) > 1:
            self._part_channels()
        self._write_header()
        assert self._file.tell() == self._start
        self._file.flush()
