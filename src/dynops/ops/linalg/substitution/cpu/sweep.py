"""Blocked substitution through a large triangle, for a panel of columns that lie along the vectors.

The unknowns are found a chunk of rows at a time. That chunk of the panel then stays in L1 while it
is subtracted from all the later rows, a few at once as in a matrix product's microkernel. The
triangle is read through tables of offsets, so it can have any layout.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from dynops.compiler import Bytes, Packed, Pointer, inline, kernel, pack_list, simd
from dynops.compiler.kernel import Kernel
from dynops.compiler.microkernel import ROWS
from dynops.compiler.system import call, prefetch
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers, as_meant, plus
from dynops.ops.linalg.batch.settings import Stored

# The rows in a chunk. This is not the matrix product's `CHUNK`.
CHUNK = 16 * ROWS
ROWS_AHEAD = 2 * ROWS


@dataclass(frozen=True)
class Panel:
    """The width of a panel, and how the entries of the triangle are stored."""

    field: Field
    vectors: int  # in a row of the panel
    stored: Stored
    gap: int  # bytes from an entry's real part to its imaginary part; 0 if it has none
    conjugates: bool = False  # whether the products take the entries' conjugates
    depth: int = CHUNK  # part of the result's definition: so many products are summed from zero

    def __repr__(self) -> str:
        return f"{self.vectors} x {self.field} by {self.stored}"

    @property
    def columns(self) -> int:
        return self.vectors * self.field.lanes

    def entry(self, address: Bytes) -> Number:
        """Load one entry of the triangle into every lane."""
        load = functools.partial(self.field.vector.broadcast_from, stored=self.stored.dtype)
        if self.stored.parts == 1:
            return self.field.widened(load(address))
        return as_meant((load(address), load(address + self.gap)), self.stored)

    def minus_products(self, totals: Numbers, entry: Bytes, rights: Numbers) -> Numbers:
        return self.field.minus_products(totals, self.entry(entry), rights, self.conjugates)

    def load(self, row: Bytes) -> Numbers:
        """Load one row of the panel."""
        return self.field.load_spaced(row, self.field.nbytes, self.vectors)

    def store(self, row: Bytes, numbers: Numbers) -> None:
        self.field.store_spaced(row, self.field.nbytes, numbers)


class Triangle(NamedTuple):
    """A lower triangle of order n. A step of -1 reads the tables backwards, for an upper one."""

    entries: Bytes
    rows: Pointer[int]  # an entry lies at the sum of its row's offset and its column's
    columns: Pointer[int]
    step: int
    n: int

    def row(self, index: int) -> Bytes:
        return self.entries + self.rows[index * self.step]

    def column(self, index: int) -> int:
        return self.columns[index * self.step]


def reduced(
    panel: Panel, sums: tuple[Numbers, ...], rows: list[Bytes], column: int, known: Bytes
) -> tuple[Numbers, ...]:
    """Subtract from each row's sums its entry in one column, times that row of the solution."""
    rights, pairs = panel.load(known), zip(sums, rows, strict=True)
    return tuple(panel.minus_products(own, row + column, rights) for own, row in pairs)


def add_sums(panel: Panel, sums: tuple[Numbers, ...], targets: list[Bytes]) -> None:
    """Add the sums to rows of the panel. All are loaded first, as spare rows repeat the last."""
    totals = [tuple(map(plus, panel.load(at), own)) for at, own in zip(targets, sums, strict=True)]
    for at, own in zip(targets, totals, strict=True):
        panel.store(at, own)


def tile_rows(top: int, n: int) -> list[int]:
    """The rows of a register tile. Those beyond the triangle repeat its last row."""
    return [simd.minimum(top + row, n - 1) for row in range(ROWS)]


def prefetch_diagonal(t: Triangle, rows: list[Bytes], column: int) -> None:
    """Prefetch a square's diagonal, which meets all its cache lines in either layout."""
    for index, row in enumerate(rows):
        prefetch(row + t.column(column + index))


@inline
def subtract_known(
    panel: Panel, t: Triangle, x: Bytes, pitch: int, top: int, first: int, stop: int
) -> None:
    """Subtract from a tile of rows their products with the solution's rows `first` to `stop`."""
    own, ahead = tile_rows(top, t.n), [*map(t.row, tile_rows(top + ROWS_AHEAD, t.n))]
    rows, targets = [*map(t.row, own)], [x + row * pitch for row in own]
    for start in range(first, stop, panel.depth):
        sums = ((panel.field.constant(0),) * panel.vectors,) * ROWS
        for square in range(start, min(start + panel.depth, stop), ROWS):
            prefetch_diagonal(t, ahead, square)  # inside the next loop, it would make LLVM spill
            for known in range(square, square + ROWS):
                sums = reduced(panel, sums, rows, t.column(known), x + known * pitch)
        add_sums(panel, sums, targets)


@inline
def sweep_chunk(
    panel: Panel,
    t: Triangle,
    x: Bytes,
    pitch: int,
    first: int,
    finish: Callable[[int, Numbers], Numbers],
) -> None:
    """Solve from row `first` to the end of its chunk, and subtract that from the later rows.

    `finish` does a row's division.
    """
    stop = min((first // CHUNK + 1) * CHUNK, t.n)
    for top in range(first, t.n, ROWS):
        subtract_known(panel, t, x, pitch, top, first, min(top, stop))
        for row in range(top, min(top + ROWS, stop)):
            totals, entries = panel.load(x + row * pitch), t.row(row)
            for known in range(top, row):
                rights = panel.load(x + known * pitch)
                totals = panel.minus_products(totals, entries + t.column(known), rights)
            panel.store(x + row * pitch, finish(row, totals))


@inline
def divided(panel: Panel, t: Triangle, is_unit: int, row: int, totals: Numbers) -> Numbers:
    """Divide a row by its diagonal entry, unless the triangle has a unit diagonal."""
    if is_unit:
        return totals
    return panel.field.quotients(totals, panel.entry(t.row(row) + t.column(row)))


@kernel
def sweep(
    entries: Bytes,
    rows: Pointer[int],
    columns: Pointer[int],
    step: int,
    n: int,
    is_unit: int,
    x: Bytes,
    pitch: int,
    first: int,
    *,
    panel: Panel,
) -> None:
    """Solve for the panel `x` in place, from row `first` on."""
    t = Triangle(entries, rows, columns, step, n)
    while first < n:
        sweep_chunk(panel, t, x, pitch, first, lambda *row: divided(panel, t, is_unit, *row))
        first = (first // CHUNK + 1) * CHUNK


@inline
def substitute(
    routine: int, t: Triangle, x: Bytes, pitch: int, zeros: int, is_upper: int, is_unit: int
) -> None:
    """Call a `sweep` for either triangle, given the tables and the panel from the top.

    The panel's first `zeros` rows are known to be zero, and are mostly skipped.
    """
    start, step = (t.n - 1, -1) if is_upper else (0, 1)
    tables, x = (t.rows + start, t.columns + start), x + start * pitch
    # An upper triangle is a lower one read backwards, so the panel's pitch is negated too.
    call(routine, t.entries, *tables, step, t.n, is_unit, x, step * pitch, zeros - zeros % ROWS)


@functools.cache
def each_width(function: Kernel, panel: Panel) -> Packed:
    """Compile a kernel for 1 vector, 2 vectors and so on, so that no column count needs another."""
    panels = (replace(panel, vectors=v + 1) for v in range(panel.vectors))
    return pack_list([function.compile(panel=each) for each in panels])
