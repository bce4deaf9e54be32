"""A right operand that is already in panels: chunk by chunk, and in each chunk panel by panel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from dynops.compiler.microkernel import CHUNK, microkernel
from dynops.compiler.records import address
from dynops.core.device import host_device
from dynops.core.dtypes import REALS, Array, DType, compute_dtype
from dynops.core.prototype import Operand, Prototype
from dynops.core.spec import ALIGNMENT, Formatted, allocate, ceil_div, data_of, spec_of
from dynops.ops.matmul.settings import PACKED
from dynops.runtime.arrays import ArrayLike
from dynops.runtime.cpu.arrays import as_input


class PackedMatrix(Formatted):
    """Made by `dynops.pack`. It has a `shape` (K, N), a `dtype` and `nbytes`, and it pickles."""

    def __repr__(self) -> str:
        return f"<PackedMatrix {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[object, ...]:
        """As the plain matrix, since another machine may want other panels."""
        return pack, (self._unpacked(),)

    def _unpacked(self) -> Array:
        (k, n), width = self.shape, panel_width(self.dtype)
        matrix = np.empty((k, ceil_div(n, width) * width), self.dtype)
        for rows, panels in chunks(data_of(self), k, n, width):
            matrix[rows] = panels.reshape(len(panels), -1)
        return matrix[:, :n]


def panel_width(dtype: DType) -> int:
    return microkernel(compute_dtype(dtype), host_device()).columns


def empty_panels(k: int, n: int, width: int, dtype: DType) -> Array:
    nbytes = k * ceil_div(n, width) * width * dtype.itemsize
    memory = allocate(nbytes + ALIGNMENT)
    return memory[-address(memory) % ALIGNMENT :][:nbytes].view(dtype)


def chunks(data: Array, k: int, n: int, width: int) -> Iterator[tuple[slice, Array]]:
    """Each chunk's rows, and a view of its part of the data with the axes (row, panel, column)."""
    panels = ceil_div(n, width)
    for start in range(0, k if n else 0, CHUNK):
        stop = min(start + CHUNK, k)
        chunk = data[start * panels * width : stop * panels * width]
        yield slice(start, stop), chunk.reshape(panels, stop - start, width).swapaxes(0, 1)


def fill_chunk(panels: Array, rows: Array) -> None:
    depth, count, width = panels.shape
    padded = np.zeros((depth, count * width), panels.dtype)
    padded[:, : rows.shape[1]] = rows
    panels[...] = padded.reshape(panels.shape)


def pack(
    b: Annotated[ArrayLike, Operand(REALS, min_rank=2, max_rank=2)], *, transpose: bool = False
) -> PackedMatrix:
    """Copy a constant right operand of `matmul` into the order in which its kernels read.

    `b` has shape (K, N), or (N, K) with `transpose`. The copy keeps its dtype, and gives the same
    bits as `b` itself at any M.
    """
    arguments, given = PACK.bind((b,), {"transpose": transpose}), as_input(b, "pack", "b")
    call = PACK.check(arguments | {"b": spec_of(given)})
    assert isinstance(given, np.ndarray)  # the prototype has refused every other format
    matrix = given.T if call.attributes["transpose"] else given
    (k, n), width = matrix.shape, panel_width(matrix.dtype)
    data = empty_panels(k, n, width, np.dtype(matrix.dtype.type))
    for rows, panels in chunks(data, k, n, width):
        fill_chunk(panels, matrix[rows])
    return PackedMatrix((k, n), data, PACKED)


PACK = Prototype.of(pack)
