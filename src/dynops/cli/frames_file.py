"""A `.npy` file that grows frame by frame. Its order is Fortran's, so the frames come last."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from dynops.core.dtypes import Array

BLOCK_ELEMENTS = 1 << 18


class FramesFile:
    def __init__(self, file: BinaryIO, like: Array) -> None:
        self._file, self._dtype, self._shape, self._frames = file, like.dtype, like.shape[:-1], 0
        self._write_header()
        self._start = file.tell()

    def _write_header(self) -> None:
        """NumPy leaves room in it for the last length to grow."""
        self._file.seek(0)
        shape = (*self._shape, self._frames)
        header = {"descr": npy.dtype_to_descr(self._dtype), "fortran_order": True, "shape": shape}
        npy.write_array_header_1_0(self._file, header)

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

    def close(self) -> None:
        self._write_header()
        assert self._file.tell() == self._start
        self._file.flush()
