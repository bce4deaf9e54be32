"""`dynops.pack`: a right operand that is copied into panels once, for many products.

`compiler/panels.py` describes the layout.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from dynops.compiler.microkernel import microkernel
from dynops.compiler.panels import (
    EXPONENT,
    chunks,
    counterparts,
    empty_panels,
    fill_chunk,
    panel_bytes,
    rows_per_step,
)
from dynops.core.device import host_device
from dynops.core.dtypes import REALS, Array, DType, compute_dtype
from dynops.core.prototype import Operand, Prototype
from dynops.core.spec import Formatted, data_of, spec_of
from dynops.ops.matmul.cpu.sizing.blocked import tall_microkernel
from dynops.ops.matmul.cpu.subnormals import least_exponent_in
from dynops.ops.matmul.settings import PACKED
from dynops.runtime.arrays import ArrayLike
from dynops.runtime.cpu.arrays import as_input
from dynops.runtime.dynamo import never_compiled


class PackedMatrix(Formatted):
    """A matrix from `dynops.pack`. It has `shape` (K, N), `dtype` and `nbytes`, and it pickles."""

    def __repr__(self) -> str:
        return f"<PackedMatrix {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the plain matrix, since another machine may want other panels."""
        return pack, (self._unpacked(),)

    def _chunks(self) -> Iterator[tuple[slice, Array]]:
        k, n = self.shape
        return chunks(data_of(self), k, n, panel_width(self.dtype))

    def _unpacked(self, transpose: bool = False) -> Array:
        """A plain copy in C order, of shape (K, N), or (N, K) with `transpose`."""
        result = np.empty(self.shape[:: -1 if transpose else 1], self.dtype)
        for rows, panels in self._chunks():
            for plain, packed in counterparts((result.T if transpose else result)[rows], panels):
                plain[...] = packed
        return result

    def _columns(self, indices: Array) -> Array:
        """The columns at `indices`, one in each row of the result."""
        result = np.empty((len(indices), self.shape[0]), self.dtype)
        panel, column = np.divmod(indices, panel_width(self.dtype))
        for rows, panels in self._chunks():
            for first, part in enumerate(panels):
                plain = result[:, rows][:, first :: len(panels)]
                plain[...] = part[: plain.shape[1], panel, column].T
        return result


def panel_width(dtype: DType) -> int:
    """How many columns a panel of a packed matrix has on this machine."""
    return tall_microkernel(microkernel(compute_dtype(dtype), host_device())).columns


@never_compiled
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
    if rows_per_step(data.dtype) > 1:
        end = panel_bytes(k, n, width, data.dtype) // data.itemsize
        data[end:].view(EXPONENT)[0] = least_exponent_in(data[:end])
    return PackedMatrix((k, n), data, PACKED)


PACK = Prototype.of(pack)
