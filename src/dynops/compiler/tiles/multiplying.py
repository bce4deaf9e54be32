"""Vector code for `gemm`: packing, around the microkernel that the built-in operators use."""

from collections.abc import Iterator
from dataclasses import dataclass

from dynops.compiler.microkernel import CHUNK, ROWS, Microkernel, microkernel
from dynops.compiler.pointers import as_int64
from dynops.compiler.system import call
from dynops.compiler.tiles.arithmetic import cast
from dynops.compiler.tiles.flow import counter, either, loop, pointer, value_of, while_below
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.moves import copy_in
from dynops.compiler.tiles.operands import Number, Tile, lesser, where
from dynops.compiler.tiles.vector_loop import is_dense
from dynops.compiler.tiles.views import Memory, View
from dynops.compiler.values import INT64, lift
from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.spec import odd_lines

L2_SHARE = 4  # the packed block of b takes this part of L2; the author's buffers are there too


@dataclass(frozen=True)
class Packing:
    """The scratch of a product: a few rows of a, their sums, and the panels of a block of b."""

    tile: Microkernel
    panels: int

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
    """`routines` is the address of the tile's `row_routines`."""
    (m, k), n, width = a.shape, b.shape[1], packing.tile.columns
    left, sums, panels = packing.views(scratch)
    is_like_sums = total.dtype == sums.dtype and total.memory.part is None and is_dense(total)
    if not accumulate:
        total[:, : where(k == 0, n, 0)] = 0
    for start in loop(0, k, CHUNK):
        depth, adds = lesser(CHUNK, k - start), accumulate or start > 0
        chunk = slice(start, start + depth)
        for first in loop(0, n, packing.panels * width):
            stop = lesser(first + packing.panels * width, n)
            count = (stop - first + width - 1) // width
            for panel in loop(0, count):
                column = first + panel * width
                copy_in(panels[panel, :depth], b[chunk, column : lesser(column + width, n)])

            is_in_place = is_like_sums & (count * width == stop - first)
            for rows in _row_groups(m):
                copy_in(left, a[rows, chunk], pad=None)
                own, height = total[rows, first:stop], rows.stop - rows.start
                multiply = Number(lift(as_int64(pointer(routines))[(height - 1).value], INT64))
                operands = multiply, left.start, panels.start, packing.panel_pitch, count, depth
                for in_place in either(is_in_place):
                    to = own if in_place else sums
                    _call(*operands, to.start, to.strides[0], adds if in_place else 0)
                    if not in_place:
                        found = cast(sums[:height, : stop - first], _sum_dtype(total, sums))
                        for is_added in either(adds):
                            own[...] = own + found if is_added else found


def _sum_dtype(total: View, sums: View) -> DType:
    return widened(total.dtype) if total.dtype.kind == "i" else sums.dtype


def _call(*numbers: int | Number) -> None:
    call(*(value_of(number, INT64) for number in numbers))  # type: ignore[arg-type]


def _row_groups(m: int) -> Iterator[slice]:
    """Under four rows, too few sums hide the FMA's latency: so 7 or 8 are split evenly."""
    position = counter(0)
    for row in while_below(position, m):
        height = where((m - row > ROWS) & (m - row <= 8), 4, lesser(m - row, ROWS))
        yield slice(row, row + height)
        position.set(row + height)
