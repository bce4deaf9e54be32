"""A right operand that is already in panels: chunk by chunk, and in each chunk panel by panel.

bfloat16 is in pairs along K, and is followed by its least exponent.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from dynops.compiler.microkernel import CHUNK, microkernel
from dynops.compiler.records import address
from dynops.core.device import host_device
from dynops.core.dtypes import REALS, Array, DType, compute_dtype, name_of
from dynops.core.prototype import Operand, Prototype
from dynops.core.spec import ALIGNMENT, Formatted, allocate, ceil_div, data_of, spec_of
from dynops.ops.matmul.cpu.strategies import tall_microkernel
from dynops.ops.matmul.cpu.subnormals import least_exponent_in
from dynops.ops.matmul.settings import PACKED
from dynops.runtime.arrays import ArrayLike
from dynops.runtime.cpu.arrays import as_input

EXPONENT = np.dtype(np.int64)


class PackedMatrix(Formatted):
    """Made by `dynops.pack`. It has a `shape` (K, N), a `dtype` and `nbytes`, and it pickles."""

    def __repr__(self) -> str:
        return f"<PackedMatrix {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[object, ...]:
        """As the plain matrix, since another machine may want other panels."""
        return pack, (self._unpacked(),)

    def _chunks(self) -> Iterator[tuple[slice, Array]]:
        k, n = self.shape
        return chunks(data_of(self), k, n, panel_width(self.dtype))

    def _unpacked(self, transpose: bool = False) -> Array:
        """In C order, as `pack` was given it."""
        result = np.empty(self.shape[:: -1 if transpose else 1], self.dtype)
        for rows, panels in self._chunks():
            for plain, packed in _counterparts((result.T if transpose else result)[rows], panels):
                plain[...] = packed
        return result

    def _columns(self, indices: Array) -> Array:
        """One in each row of the result."""
        result = np.empty((len(indices), self.shape[0]), self.dtype)
        panel, column = np.divmod(indices, panel_width(self.dtype))
        for rows, panels in self._chunks():
            for first, part in enumerate(panels):
                plain = result[:, rows][:, first :: len(panels)]
                plain[...] = part[: plain.shape[1], panel, column].T
        return result


def panel_width(dtype: DType) -> int:
    return tall_microkernel(microkernel(compute_dtype(dtype), host_device())).columns


def _in_a_step(dtype: DType) -> int:
    return 2 if name_of(dtype) == "bfloat16" else 1


def panel_bytes(k: int, n: int, width: int, dtype: DType) -> int:
    return (k + -k % _in_a_step(dtype)) * (n + -n % width) * dtype.itemsize


def empty_panels(k: int, n: int, width: int, dtype: DType) -> Array:
    nbytes = panel_bytes(k, n, width, dtype) + EXPONENT.itemsize * (_in_a_step(dtype) - 1)
    memory = allocate(nbytes + ALIGNMENT)
    return memory[-address(memory) % ALIGNMENT :][:nbytes].view(dtype)


def chunks(data: Array, k: int, n: int, width: int) -> Iterator[tuple[slice, Array]]:
    """Each chunk's rows, and a view of its data by row of a step, step, panel and column."""
    panels, rows = ceil_div(n, width), _in_a_step(data.dtype)
    for start in range(0, k if n else 0, CHUNK):
        stop = min(start + CHUNK, k + -k % rows)
        chunk = data[start * panels * width : stop * panels * width]
        yield slice(start, stop), chunk.reshape(panels, -1, width, rows).transpose(3, 1, 0, 2)[::-1]


def _counterparts(rows: Array, panels: Array) -> Iterator[tuple[Array, Array]]:
    """Views of the same numbers in a chunk's plain rows and in its panels."""
    width = panels.shape[-1]
    whole, ragged = divmod(rows.shape[1], width)
    for first, part in enumerate(panels):
        plain = rows[first :: len(panels)]
        steps = len(plain)
        yield plain[:, : whole * width].reshape(steps, whole, width), part[:steps, :whole]
        if ragged:
            yield plain[:, whole * width :], part[:steps, whole, :ragged]


def fill_chunk(panels: Array, rows: Array) -> None:
    panels[:, -1], panels[:, :, -1] = 0, 0  # the last step and the last panel may be ragged
    for plain, packed in _counterparts(rows, panels):
        packed[...] = plain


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
    if _in_a_step(data.dtype) > 1:
        end = panel_bytes(k, n, width, data.dtype) // data.itemsize
        data[end:].view(EXPONENT)[0] = least_exponent_in(data[:end])
    return PackedMatrix((k, n), data, PACKED)


PACK = Prototype.of(pack)
