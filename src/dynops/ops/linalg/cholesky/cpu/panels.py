"""The strategy for large matrices: panels of the factor's rows, which lie along the vectors.

A panel is substituted through all the panels before it, and then through itself. In a team, it
follows one chunk behind the panel before. A thread working alone does the same in the same order.
"""

import functools

from dynops.compiler import Bytes, Packed, Pointer, Value, inline, kernel, pack_list, pack_record
from dynops.compiler.pointers import address_of, as_int64, local_bytes
from dynops.compiler.system import call
from dynops.core.spec import ceil_div
from dynops.ops.linalg.cholesky.cpu.lanes import over, root_of
from dynops.ops.linalg.cholesky.cpu.tiling import CholeskyTiling
from dynops.ops.linalg.logdet.cpu.copying import (
    ONE_RUN,
    Runs,
    lane_places,
    read,
    reader,
    write,
    writer,
)
from dynops.ops.linalg.logdet.cpu.determinant import Batch, batch_fields, find_item
from dynops.ops.linalg.logdet.cpu.field import Field, Number, Numbers
from dynops.ops.linalg.solve.cpu.failures import failure_offset, note_failure
from dynops.ops.linalg.solve.cpu.substitution import CHUNK, Panel, Triangle, sweep_chunk
from dynops.runtime.cpu.dispatch import Backoff, announce, wait_for
from dynops.runtime.cpu.pool import backoff
from dynops.runtime.cpu.steps import Launch


class Factorings(Batch):
    reader: Runs
    writer: Runs
    filler: Runs  # writes one number all along
    out_row: int  # strides
    out_column: int
    sweeps: Pointer[int]
    width: int  # of a panel, in rows of the factor
    count_of_panels: int
    pitch: int
    panels: int  # places in the buffer that holds one matrix's state
    progress: int  # for each panel, the columns that it has finished, over all the matrices so far
    tables: int  # in the scratch
    backoff: Backoff  # null if each thread has its own matrix
    failure: int


def triangular(field: Field, numbers: Numbers, root: Value, diagonal: int) -> Numbers:
    """With the root in the diagonal's lane, and zeros before it."""
    lanes = (field.integers.counting() + v * field.lanes for v in range(len(numbers)))
    return tuple(
        field.select(
            lane > diagonal,
            number,
            field.select(lane == diagonal, field.widened(root), field.constant(0)),
        )
        for lane, number in zip(lanes, numbers, strict=True)
    )


@inline
def divided(
    panel: Panel, t: Triangle, x: Bytes, pitch: int, top: int, column: int, totals: Numbers
) -> Numbers:
    diagonal = t.row(column) + t.column(column)
    if column < top:
        return over(totals, panel.entry(diagonal)[0])
    panel.store(x + column * pitch, totals)  # the diagonal is among them
    root = panel.field.vector.splat(root_of(panel.field.single.load(diagonal)[0])[0])
    return triangular(panel.field, over(totals, root), root, column - top)


@kernel
def factor_chunk(
    g: Factorings, entries: Bytes, rows: Pointer[int], top: int, first: int, *, panel: Panel
) -> None:
    t = Triangle(entries, rows, rows + g.n, 1, min(top + g.width, g.n))
    x, pitch = t.row(top), g.pitch
    sweep_chunk(panel, t, x, pitch, first, lambda *own: divided(panel, t, x, pitch, top, *own))


@inline
def wait(g: Factorings, state: Bytes, item: int, panel: int, columns: int) -> None:
    """A panel that has been written out counts as having n + 1 columns."""
    if address_of(g.backoff) and panel >= 0:
        wait_for(g.backoff, state + g.progress, panel, item * (g.n + 1) + columns)


@inline
def fill_rows(
    g: Factorings, field: Field, out: Bytes, top: int, stop: int, column: int, number: Number
) -> None:
    """From that column on."""
    source = local_bytes(field.nbytes)
    field.store(source, number)
    for row in range(top, stop, field.lanes):
        first = out + (row * g.out_row + column * g.out_column)
        write(g.filler, lane_places(field, first, g.out_row, stop - row), source, g.n - column)


@inline
def factor_panel(
    g: Factorings,
    field: Field,
    operands: Pointer[Bytes],
    item: int,
    panel: int,
    state: Bytes,
    rows: Pointer[int],
) -> None:
    (a, _, out), top, entries = find_item(g, operands, item), panel * g.width, state + g.panels
    stop, done = min(top + g.width, g.n), item * (g.n + 1)
    wait(g, state, item, g.count_of_panels - 1, 0)  # the matrix before is finished
    for row in range(top, stop, field.lanes):
        sources = lane_places(field, a + row * g.row_stride, g.row_stride, stop - row)
        read(g.reader, field, sources, entries + rows[row], stop)
    for first in range(0, stop, CHUNK):
        wait(g, state, item, panel - 1, min(first + CHUNK, top))
        call(g.sweeps[(stop - top - 1) // field.lanes], g, entries, rows, top, first)
        announce(state + g.progress, panel, done + min(first + CHUNK, stop))
    for row in range(top, stop, field.lanes):
        targets = lane_places(field, out + row * g.out_row, g.out_row, stop - row)
        write(g.writer, targets, entries + rows[row], stop)
    fill_rows(g, field, out, top, stop, stop, field.constant(0))
    wait(g, state, item, panel - 1, g.n + 1)
    root = field.single.load(entries + (rows[stop - 1] + (stop - 1) * g.pitch))[0][0]
    if stop == g.n and root != root:
        note_failure(g, operands, g.failure, item)
        fill_rows(g, field, out, 0, g.n, 0, field.not_a_number())
    announce(state + g.progress, panel, done + g.n + 1)


@kernel
def factor_panels(
    g: Factorings, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, field: Field
) -> None:
    """A tile is one panel in a team, and else all the panels of a matrix."""
    rows, state, count, start = as_int64(scratch + g.tables), scratch, g.count_of_panels, 0
    for top in range(0, g.n, g.width):
        for row in range(top, min(top + g.width, g.n)):
            rows[row], rows[g.n + row] = start + field.offset(row - top), row * g.pitch
        start += (top + g.width) * g.pitch
    if address_of(g.backoff):
        state = operands[g.workspace]
    else:
        first, stop = first * count, stop * count
    for number in range(first, stop):
        factor_panel(g, field, operands, *divmod(number, count), state, rows)


@kernel
def reset(g: Factorings, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes) -> None:
    for panel in range(g.count_of_panels):
        announce(operands[g.workspace] + g.progress, panel, 0)


@functools.cache
def _sweeps(panel: Panel) -> Packed:
    return pack_list([factor_chunk.compile(panel=each) for each in panel.each_width()])


def launches(t: CholeskyTiling, panel: Panel) -> list[Launch]:
    (p, (out_row, out_column), failure), field = t.settings, t.field
    arguments = pack_record(
        Factorings,
        **batch_fields(p, is_watched=False),
        **{name: t.offset(name) for name in ("panels", "progress", "tables")},
        reader=reader(field, p.stored, ONE_RUN, (p.n, p.column_stride, t.pitch), p.row_stride),
        writer=writer(field, p.real, ONE_RUN, (p.n, out_column, t.pitch), out_row),
        filler=writer(field, p.real, ONE_RUN, (p.n, out_column, 0), out_row),
        out_row=out_row,
        out_column=out_column,
        sweeps=_sweeps(panel),
        width=panel.columns,
        count_of_panels=ceil_div(p.n, panel.columns),
        pitch=t.pitch,
        backoff=backoff() if t.is_team else None,
        failure=failure_offset(t, failure),
    )
    # Both are compiled, so that no batch size needs another kernel.
    routines = reset.compile(), factor_panels.compile(field=field)
    return [Launch(routine, arguments) for routine in routines[not t.is_team :]]
