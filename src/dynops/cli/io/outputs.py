"""Writing a command's output files."""

import contextlib
import json
import math
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from numpy.lib import format as npy
from typer import Option, echo

from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.core.files import file_errors, replacing

JsonOption = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
ExplainOption = Annotated[bool, Option("--explain", help="Print the plan.")]
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_output(
    path: Path, option: str, suffixes: Collection[str], sources: Collection[Path]
) -> None:
    """Refuse an output path that is sure to go wrong, before any work is done."""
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
    with file_errors("make the folder", path):
        if not path.is_dir():
            path.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open an output file, which takes its place only if the block ends without an error."""
    with file_errors("write", path), replacing(Path(os.path.realpath(path))) as file:
        yield file
        if path.exists() and not path.stat().st_mode & WRITABLE:  # a rename would ignore that
            raise FileError(f"cannot write {path}: it is read-only.")


def _as_plain(array: Array) -> object:
    """Convert an array to lists for JSON. Infinity, NaN and complex numbers become strings."""
    if array.dtype.kind != "c" and np.isfinite(wide := array.astype(np.float64)).all():
        return wide.tolist()
    if array.ndim:
        return [_as_plain(np.asarray(part)) for part in array]
    return str(array.astype(np.result_type(array, np.float64)).item()).strip("()")


def show_json(shape: tuple[int, ...], output: Path | None, **results: Array) -> None:
    """Print the JSON of a matrix command. It has the results unless they went to `output`."""
    values = {} if output else {name: _as_plain(array) for name, array in results.items()}
    echo(json.dumps({"shape": shape, "wrote": [str(output)] if output else [], **values}))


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
        per_frame = math.prod(self._shape)
        self._block_bytes = max(1, BLOCK_ELEMENTS // per_frame) * per_frame * like.itemsize

    def _write_header(self) -> None:
        """Write the header. NumPy pads it to 128 bytes, which leaves room for a length to grow."""
        self._file.seek(0)
        *channels, rows = self._shape
        sides = (self._frames, rows) if self._is_by_frame else (rows, self._frames)
        header = {"descr": self._dtype.str, "fortran_order": not self._is_by_frame}
        npy.write_array_header_1_0(self._file, header | {"shape": (*channels, *sides)})

    def append(self, frames: Array) -> None:
        self._file.write(np.ascontiguousarray(frames.T).data)
        self._frames += frames.shape[-1]

    def rewrite(self, change: Callable[[Array], Array]) -> None:
        """Replace all the frames, block by block, with what `change` makes of them."""
        self._file.seek(self._start)
        while data := self._file.read(self._block_bytes):
            frames = np.frombuffer(data, self._dtype).reshape(-1, *self._shape[::-1]).T
            self._file.seek(-len(data), 1)
            self._file.write(change(frames).astype(self._dtype, copy=False).tobytes("F"))

    def _deinterleave_channels(self) -> None:
        """Put the channels one after the other, by way of a temporary copy."""
        channels, _ = self._shape
        with tempfile.TemporaryFile() as copy:
            self._file.seek(self._start)
            shutil.copyfileobj(self._file, copy)
            self._file.seek(self._start)
            for channel in range(channels):
                copy.seek(0)
                while data := copy.read(self._block_bytes):
                    self._file.write(np.frombuffer(data, self._dtype)[channel::channels].tobytes())

    def close(self) -> None:
        """Finish the file: put its channels in order, and write its final shape."""
        if self._is_by_frame and len(self._shape) > 1:
            self._deinterleave_channels()
        self._write_header()
        assert self._file.tell() == self._start
        self._file.flush()
