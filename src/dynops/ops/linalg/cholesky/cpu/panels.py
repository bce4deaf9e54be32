"""The panels strategy: blocked up-looking Cholesky, for large matrices.

A panel holds some rows of the factor, transposed so that they lie along the vectors. It is
substituted through all the panels before it, and then through itself. If threads share a matrix,
each panel follows one chunk behind the panel before. A thread working alone does the same in the
same order. A chunk is `CHUNK` columns of the factor, as in `substitution/cpu/sweep.py`.
"""

from dynops.compiler import Bytes, Offset, Pointer, Value, inline, kernel
from dynops.compiler.pointers import address_of, as_int64, local_bytes
from dynops.compiler.system import call
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.copying import (
    ONE_RUN,
    Copier,
    Runs,
    copy,
    lane_addresses,
    pack_runs,
)
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.batch.cpu.sharing import SharedBatch, after_reset
from dynops.ops.linalg.cholesky.cpu.lanes import over_root, root_of
from dynops.ops.linalg.cholesky.cpu.tiling import CholeskyTiling
from dynops.ops.linalg.substitution.cpu.sweep import CHUNK, Panel, Triangle, each_width, sweep_chunk
from dynops.runtime.cpu.dispatch import announce, wait_for
from dynops.runtime.cpu.pool import backoff
from dynops.runtime.cpu.steps import Launch


class CholeskyPanels(SharedBatch):
    """The kernel's arguments.

    Each panel has a counter, of the columns that it has finished over all the matrices so far.
    """

    reader: Runs  # copies a vector of rows of `a` into a panel
    writer: Runs  # copies them from there to the result
    filler: Runs  # writes one number all along a row
    out_row: int  # the result's strides, in bytes
    out_column: int
    sweeps: Pointer[int]  # a `factor_chunk` for each width of panel
    width: int  # of a panel, in rows of the factor
    pitch: int  # bytes from one of the factor's columns to the next, in a panel
    panels: Offset  # in the workspace if threads share each matrix, and else in the scratch
    tables: Offset  # in the scratch: the offsets of the factor's rows, then those of its columns


def triangular(field: Field, numbers: Numbers, root: Value, diagonal: int) -> Numbers:
    """Put the root in the diagonal's lane of a column, and zeros in the lanes before it."""
    column = []
    for v, number in enumerate(numbers):
        lane = field.integers.counting() + v * field.lanes
        is_below, is_diagonal = lane > diagonal, lane == diagonal
        others = field.select(is_diagonal, field.widened(root), field.constant(0))
        column.append(field.select(is_below, number, others))
    return tuple(column)


@inline
def divided(
    panel: Panel, t: Triangle, x: Bytes, pitch: int, top: int, column: int, totals: Numbers
) -> Numbers:
    """Divide a column by its diagonal entry, which is first found if it lies in this panel."""
    diagonal = t.row(column) + t.column(column)
    if column < top:
        return over_root(totals, panel.entry(diagonal)[0])
    panel.store(x + column * pitch, totals)  # the diagonal is among them
    root = panel.field.vector.splat(root_of(panel.field.single.load(diagonal)[0])[0])
    return triangular(panel.field, over_root(totals, root), root, column - top)


@kernel
def factor_chunk(
    g: CholeskyPanels, entries: Bytes, rows: Pointer[int], top: int, first: int, *, panel: Panel
) -> None:
    """Finish one chunk of columns, from `first` on, in the panel whose first row is `top`."""
    t = Triangle(entries, rows, rows + g.n, 1, min(top + g.width, g.n))
    x, pitch = t.row(top), g.pitch
    sweep_chunk(panel, t, x, pitch, first, lambda *own: divided(panel, t, x, pitch, top, *own))


@inline
def wait(g: CholeskyPanels, state: Bytes, item: int, panel: int, columns: int) -> None:
    """Wait until a panel has finished so many columns. Once written out, it counts as n + 1.

    The counters run on from matrix to matrix, so waiting for 0 columns is waiting for the matrix
    before. `backoff` is null for a thread alone, which waits for nothing.
    """
    if address_of(g.backoff) and panel >= 0:
        wait_for(g.backoff, state + g.progress, panel, item * (g.n + 1) + columns)


@inline
def fill_rows(
    g: CholeskyPanels, field: Field, out: Bytes, top: int, stop: int, column: int, number: Number
) -> None:
    """Write a number to the result's rows from `top` to `stop`, from this column to the end."""
    source = local_bytes(field.nbytes)
    field.store(source, number)
    for row in range(top, stop, field.lanes):
        first = out + (row * g.out_row + column * g.out_column)
        targets = lane_addresses(field, first, g.out_row, stop - row)
        copy(g.filler, field, targets, source, g.n - column)


@inline
def factor_panel(
    g: CholeskyPanels,
    field: Field,
    operands: Pointer[Bytes],
    item: int,
    panel: int,
    state: Bytes,
    rows: Pointer[int],
) -> None:
    """Read one panel, factor it and write it out. The last one reports a failure."""
    (a, _, out), top, entries = find_item(g, operands, item), panel * g.width, state + g.panels
    stop, done = min(top + g.width, g.n), item * (g.n + 1)
    wait(g, state, item, g.counters - 1, 0)  # the matrix before is finished
    for row in range(top, stop, field.lanes):
        sources = lane_addresses(field, a + row * g.row_stride, g.row_stride, stop - row)
        copy(g.reader, field, sources, entries + rows[row], stop)
    for first in range(0, stop, CHUNK):
        wait(g, state, item, panel - 1, min(first + CHUNK, top))
        call(g.sweeps[(stop - top - 1) // field.lanes], g, entries, rows, top, first)
        announce(state + g.progress, panel, done + min(first + CHUNK, stop))
    for row in range(top, stop, field.lanes):
        targets = lane_addresses(field, out + row * g.out_row, g.out_row, stop - row)
        copy(g.writer, field, targets, entries + rows[row], stop)
    fill_rows(g, field, out, top, stop, stop, field.constant(0))
    wait(g, state, item, panel - 1, g.n + 1)
    root = field.single.load(entries + (rows[stop - 1] + (stop - 1) * g.pitch))[0][0]
    if stop == g.n and root != root:  # any failure makes the last root NaN
        note_failure(g, operands, item)
        fill_rows(g, field, out, 0, g.n, 0, field.not_a_number())
    announce(state + g.progress, panel, done + g.n + 1)


@kernel
def factor_panels(
    g: CholeskyPanels,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
) -> None:
    """Compute the factors. A tile is one panel if threads share a matrix, and else a matrix."""
    rows, state, count, start = as_int64(scratch + g.tables), scratch, g.counters, 0
    for top in range(0, g.n, g.width):
        for row in range(top, min(top + g.width, g.n)):
            rows[row], rows[g.n + row] = start + field.offset(row - top), row * g.pitch
        start += (top + g.width) * g.pitch
    if address_of(g.backoff):  # threads share each matrix
        state = operands[g.workspace]
    else:
        first, stop = first * count, stop * count
    for number in range(first, stop):
        factor_panel(g, field, operands, *divmod(number, count), state, rows)


def launches(t: CholeskyTiling, panel: Panel) -> list[Launch]:
    a, (out_row, out_column) = t.a, t.out_strides
    reader, writer = Copier(t.field, a.stored), Copier(t.field, a.computed, writes=True)
    launch = t.launch(
        factor_panels.compile(field=t.field),
        CholeskyPanels,
        reader=pack_runs(reader, ONE_RUN, (a.n, a.column_stride, t.pitch), a.row_stride),
        writer=pack_runs(writer, ONE_RUN, (a.n, out_column, t.pitch), out_row),
        filler=pack_runs(writer, ONE_RUN, (a.n, out_column, 0), out_row),
        out_row=out_row,
        out_column=out_column,
        sweeps=each_width(factor_chunk, panel),
        width=panel.columns,
        pitch=t.pitch,
        counters=ceil_div(a.n, panel.columns),
        backoff=backoff() if t.threads_share else None,
    )
    return after_reset(launch, t.threads_share)
