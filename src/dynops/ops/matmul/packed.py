"""A right operand that is already in panels: chunk by chunk, and in each chunk panel by panel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dynops.compiler.register_tile import CHUNK, register_tile
from dynops.core.device import host_device
from dynops.core.dtypes import REALS, Array, DType, compute_dtype
from dynops.core.prototype import Attribute, Operand, Prototype
from dynops.core.spec import Formatted, address, allocate, data_of
from dynops.core.tiling import ALIGNMENT, ceil_div
from dynops.ops.matmul.settings import PACKED

PROTOTYPE = Prototype(
    "pack",
    inputs=(Operand("b", REALS, min_rank=2, max_rank=2),),
    outputs=(),
    attributes=(Attribute("transpose", bool, False),),
)


class PackedMatrix(Formatted):
    """Made by `dynops.pack`. It has a `shape` (K, N), a `dtype` and `nbytes`, and it pickles."""

    def __repr__(self) -> str:
        return f"<PackedMatrix {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """As the plain matrix, since another machine may want other panels."""
        return pack_matrix, (unpacked(self),)


def unpacked(packed: PackedMatrix) -> Array:
    (k, n), width = packed.shape, panel_width(packed.dtype)
    matrix = np.empty((k, ceil_div(n, width) * width), packed.dtype)
    for rows, panels in chunks(data_of(packed), k, n, width):
        matrix[rows] = panels.reshape(len(panels), -1)
    return matrix[:, :n]


def panel_width(dtype: DType) -> int:
    return register_tile(compute_dtype(dtype), host_device()).columns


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


def pack_matrix(matrix: Array) -> PackedMatrix:
    (k, n), width = matrix.shape, panel_width(matrix.dtype)
    data = empty_panels(k, n, width, np.dtype(matrix.dtype.type))
    for rows, panels in chunks(data, k, n, width):
        fill_chunk(panels, matrix[rows])
    return PackedMatrix((k, n), data, PACKED)
