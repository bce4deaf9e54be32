"""A whole matrix in the microkernel's panels, as NumPy writes and reads it on the host.

The matrix is stored chunk by chunk along K, and each chunk panel by panel. The last panel is padded
with zeros. bfloat16 is stored in pairs along K, and is followed by its least exponent, as an
`EXPONENT`. Saved programs hold this layout, so it must not change.

The matrix is the right operand of a product, with K rows. A chunk is `CHUNK` of those rows, and a
panel is `width` of a chunk's columns. A step is one row of a panel. See `microkernel.py`.
"""

from collections.abc import Iterator

import numpy as np

from dynops.compiler.microkernel import CHUNK
from dynops.compiler.records import address
from dynops.core.dtypes import Array, DType, name_of
from dynops.core.spec import ALIGNMENT, allocate, ceil_div, round_up

EXPONENT = np.dtype(np.int64)


def rows_per_step(dtype: DType) -> int:
    """How many rows of the matrix one row of a panel holds: two if they are paired."""
    return 2 if name_of(dtype) == "bfloat16" else 1


def panel_bytes(k: int, n: int, width: int, dtype: DType) -> int:
    """The size of all the panels of a (k, n) matrix, without the exponent that may follow."""
    return round_up(k, rows_per_step(dtype)) * round_up(n, width) * dtype.itemsize


def empty_panels(k: int, n: int, width: int, dtype: DType) -> Array:
    """Allocate an aligned, flat array for the panels of a (k, n) matrix."""
    nbytes = panel_bytes(k, n, width, dtype) + EXPONENT.itemsize * (rows_per_step(dtype) - 1)
    memory = allocate(nbytes + ALIGNMENT)
    return memory[-address(memory) % ALIGNMENT :][:nbytes].view(dtype)


def chunks(data: Array, k: int, n: int, width: int) -> Iterator[tuple[slice, Array]]:
    """Yield each chunk's rows, and a view of its panels.

    The view's axes are the row within a step, the step, the panel and the column.
    """
    panels, rows = ceil_div(n, width), rows_per_step(data.dtype)
    for start in range(0, k if n else 0, CHUNK):  # a matrix with no columns has no chunks
        stop = min(start + CHUNK, round_up(k, rows))
        chunk = data[start * panels * width : stop * panels * width]
        # The first axis is reversed because a pair's earlier row is its top half, second in memory.
        yield slice(start, stop), chunk.reshape(panels, -1, width, rows).transpose(3, 1, 0, 2)[::-1]


def counterparts(rows: Array, panels: Array) -> Iterator[tuple[Array, Array]]:
    """Yield pairs of views of the same numbers: in a chunk's plain rows, and in its panels."""
    width = panels.shape[-1]
    whole, ragged = divmod(rows.shape[1], width)
    for first, part in enumerate(panels):
        plain = rows[first :: len(panels)]
        steps = len(plain)
        yield plain[:, : whole * width].reshape(steps, whole, width), part[:steps, :whole]
        if ragged:
            yield plain[:, whole * width :], part[:steps, whole, :ragged]


def fill_chunk(panels: Array, rows: Array) -> None:
    """Copy a chunk's plain rows into its panels."""
    panels[:, -1], panels[:, :, -1] = 0, 0  # the last step and the last panel may be ragged
    for plain, packed in counterparts(rows, panels):
        packed[...] = plain
