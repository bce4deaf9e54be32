"""The code of `tl.gemm`: a blocked matrix product around the built-in operators' microkernel.

K is taken a chunk at a time, and `b` a block of panels at a time; `microkernel.py` defines chunks
and panels. Each block is multiplied by the rows of `a`, a few at a time. An operand that is a local
buffer of the right dtype is used in place; any other is packed. Pitches are in bytes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dynops.compiler.microkernel import CHUNK, ROWS, Microkernel, microkernel
from dynops.compiler.pointers import as_int64
from dynops.compiler.system import call
from dynops.compiler.tiles.arithmetic import cast
from dynops.compiler.tiles.flow import (
    Variable,
    counter,
    either,
    loop,
    pointer,
    value_of,
    while_below,
)
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.moves import copy_in
from dynops.compiler.tiles.operands import Number, Tile, lesser, where
from dynops.compiler.tiles.vector_loop import is_dense
from dynops.compiler.tiles.views import Memory, View
from dynops.compiler.values import INT64
from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.spec import odd_lines

L2_SHARE = 4  # a packed block of `b` takes a quarter of L2, which the author's buffers use too


@dataclass(frozen=True)
class Packing:
    """The scratch of a product: a few rows of `a`, their sums, and a block of `b` in panels."""

    tile: Microkernel  # the microkernel's shape
    panels: int  # how many panels a block of `b` has

    @property
    def panel_pitch(self) -> int:
        return odd_lines(CHUNK * self.tile.panel_row_bytes)

    @property
    def sums_pitch(self) -> int:
        return odd_lines(self.panels * self.tile.panel_row_bytes)

    @property
    def nbytes(self) -> int:
        return ROWS * (self.tile.row_pitch + self.sums_pitch) + self.panels * self.panel_pitch

    def views(self, start: int | Number) -> tuple[View, View, View]:
        """The rows of `a`, the sums and the panels, in a scratch that begins at `start`."""
        tile, size = self.tile, self.tile.vector.itemsize
        memory = Memory("gemm's scratch", tile.vector.dtype, "local")
        sums_start = start + ROWS * tile.row_pitch
        return (
            View(memory, start, (ROWS, CHUNK), (tile.row_pitch, size)),
            View(memory, sums_start, (ROWS, self.panels * tile.columns), (self.sums_pitch, size)),
            View(
                memory,
                sums_start + ROWS * self.sums_pitch,
                (self.panels, CHUNK, tile.columns),
                (self.panel_pitch, tile.panel_row_bytes, size),
            ),
        )


def packing_for(real: DType, device: Device) -> Packing:
    """The scratch for products in a dtype, with as many panels as fit their share of L2."""
    tile = microkernel(real, device)
    return Packing(tile, max(1, device.l2_bytes // L2_SHARE // (CHUNK * tile.panel_row_bytes)))


def gemm(
    a: Tile,
    b: Tile,
    total: View,
    accumulate: bool,
    packing: Packing,
    scratch: Number,
    routines: Number,
) -> None:
    """Emit `total = a @ b`, or `total += a @ b`.

    `routines` is the address of the microkernel's strided `row_routines`.
    """
    (m, k), n, width = a.shape, b.shape[1], packing.tile.columns
    left, sums, panels = packing.views(scratch)
    if not accumulate:
        # With K = 0 no chunk writes the total, so it is zeroed here. Otherwise the slice is empty.
        total[:, : where(k == 0, n, 0)] = 0

    def is_ready(matrix: Tile) -> bool:
        """Whether a matrix needs no packing: it is a local buffer of the sums' dtype.

        Such a buffer is in the cache already, and its rows fall in different cache sets.
        """
        is_local = isinstance(matrix, View) and matrix.memory.role == "local"
        return is_local and matrix.dtype == sums.dtype

    # Whether the microkernel can use each matrix in place. The answer may be a run-time one.
    takes_a, takes_b = is_ready(a), is_ready(b) and _has_dense_rows(b)
    takes_total = total.dtype == sums.dtype and _has_dense_rows(total)

    def next_columns(remaining: Number) -> Number:
        """How many columns fit the panels. Beside a ready `a`, a ragged panel goes on its own."""
        length: Number = lesser(remaining, packing.panels * width)
        return where(length > width, length - length % width, length) if takes_a else length

    for start in loop(0, k, CHUNK):
        depth, adds = lesser(CHUNK, k - start), accumulate or start > 0
        chunk = slice(start, start + depth)
        for columns in _groups(n, next_columns):
            block, length = b[chunk, columns], columns.stop - columns.start
            count, is_whole = (length + width - 1) // width, length % width == 0
            right = _as_panels(block, panels, count, takes_b is not False and takes_b & is_whole)
            for rows in _groups(m, _next_rows):
                group = a[rows, chunk] if takes_a else copy_in(left, a[rows, chunk], pad=None)
                own, height = total[rows, columns], rows.stop - rows.start
                multiply = as_int64(pointer(routines))[(height - 1).value]
                factors = group.start, *group.strides, *(x.get() for x in right), count, depth
                for in_place in either(takes_total is not False and takes_total & is_whole):
                    to = own if in_place else sums
                    numbers = *factors, to.start, to.strides[0], adds if in_place else 0
                    call(multiply, *(value_of(number, INT64) for number in numbers))
                    if not in_place:
                        found = cast(sums[:height, :length], _sum_dtype(total, sums))
                        for is_added in either(adds):
                            own[...] = own + found if is_added else found


def _as_panels(block: Tile, panels: View, count: int, is_in_place: bool | Number) -> list[Variable]:
    """Pack a block of `b` into `count` panels, unless it is used in place.

    Returns where the microkernel finds it: the start, the row pitch and the panel pitch.
    """
    found, width = [counter(0) for _ in range(3)], panels.shape[-1]
    for in_place in either(is_in_place):
        if in_place:
            assert isinstance(block, View)
            own = block.start, block.strides[0], panels.strides[1]
        else:
            for panel in loop(0, count):
                columns = slice(panel * width, lesser((panel + 1) * width, block.shape[1]))
                copy_in(panels[panel, : block.shape[0]], block[:, columns])
            own = panels.start, panels.strides[1], panels.strides[0]
        for variable, number in zip(found, own, strict=True):
            variable.set(number)
    return found


def _has_dense_rows(matrix: Tile) -> bool | Number:
    return isinstance(matrix, View) and matrix.memory.part is None and is_dense(matrix)


def _sum_dtype(total: View, sums: View) -> DType:
    """The dtype in which a chunk's sums are added to the total: integers stay exact."""
    return widened(total.dtype) if total.dtype.kind == "i" else sums.dtype


def _groups(length: int, next_size: Callable[[Number], Number]) -> Iterator[slice]:
    """Loop over slices that cover a length. `next_size` gives each one's size from what remains."""
    position = counter(0)
    for first in while_below(position, length):
        stop = first + next_size(length - first)
        yield slice(first, stop)
        position.set(stop)


def _next_rows(remaining: Number) -> Number:
    """How many rows to take next, as `microkernel.next_rows` does for the built-in kernels."""
    height: Number = where((remaining > ROWS) & (remaining <= 8), 4, lesser(remaining, ROWS))
    return height
