"""The arguments and launches of the kernels that solve systems."""

from dynops.compiler import Packed
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.bundles import pack_items
from dynops.ops.linalg.batch.cpu.copying import ONE_RUN, Copier, copy_panel, pack_runs
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.settings import IN_B, IN_OUT
from dynops.ops.linalg.lu.cpu.lanes import lu_bundle_fields
from dynops.ops.linalg.lu.cpu.launches import block_launches
from dynops.ops.linalg.substitution.cpu.blocks import BlockSystems, conclude, finish
from dynops.ops.linalg.substitution.cpu.factors import Solver, rook_factors, solve_panels
from dynops.ops.linalg.substitution.cpu.lanes import BundleSystems, solve_bundles
from dynops.ops.linalg.substitution.cpu.sides import Sides, identity_panel
from dynops.ops.linalg.substitution.cpu.sweep import Panel, each_width, sweep
from dynops.ops.linalg.substitution.cpu.tiling import SolveTiling, rook_panel
from dynops.ops.linalg.substitution.settings import GIVEN, SCALED_IDENTITY, Systems
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch


def _copiers(s: Systems, field: Field) -> tuple[Copier, Copier]:
    """How b is read and x is written."""
    conjugates = s.kind == SCALED_IDENTITY and s.a.parts == 2
    return Copier(field, s.stored), Copier(field, s.a.computed, writes=True, conjugates=conjugates)


def pack_sides(
    t: SolveTiling, record: type[Sides], field: Field, pitch: int, width: int, **own: object
) -> Packed:
    """Fill a `Sides`, or a record that adds the fields in `own` to it."""
    s = t.systems
    reader, writer = _copiers(s, field)
    (n, (b_row, x_row)), (columns, (b_column, x_column)) = s.rows, s.columns
    if s.kind == GIVEN:
        read = copy_panel.compile(c=reader)
    else:
        read = identity_panel.compile(c=reader, kind=s.kind)
    parts_per_repeat = ceil_div(columns, t.split.part)
    return t.pack(
        record,
        b=pack_runs(reader, ONE_RUN, (n, b_row, pitch), b_column, read),
        x=pack_runs(writer, ONE_RUN, (n, x_row, pitch), x_column, copy_panel.compile(c=writer)),
        kind=s.kind,
        n=n,
        pitch=pitch,
        width=width,
        columns=columns,
        repeats=pack_axes(s.repeats),
        parts=s.repeat_count * parts_per_repeat,
        parts_per_repeat=parts_per_repeat,
        part_width=t.split.part,
        **own,
    )


def _solver(t: SolveTiling, panel: Panel, pitch: int, width: int) -> Packed:
    routine = solve_panels.compile(field=panel.field, stored=t.systems.stored)
    sweeps = each_width(sweep, panel)
    return pack_sides(t, Solver, panel.field, pitch, width, routine=routine, sweeps=sweeps)


def _fallback_fields(t: SolveTiling) -> dict[str, object]:
    panel = rook_panel(t.a)
    return {
        "rook_solver": _solver(t, panel, panel.field.nbytes, panel.columns),
        "rook_factors": rook_factors.compile(field=panel.field, stored=t.a.stored),
    }


def launch_bundles(t: SolveTiling, **own: object) -> Launch:
    """Launch the lanes strategy. `own` has the fields that only an LU needs."""
    s, field, pitch = t.systems, t.field, t.split.pitch
    reader, writer = _copiers(s, field)
    b, x = (
        ((t.a.n, row, pitch), (s.columns.length, column, field.nbytes))
        for row, column in zip(s.rows.strides, s.columns.strides, strict=True)
    )
    if s.kind != GIVEN:
        b = ONE_RUN, ONE_RUN  # at most a scale is read
    return t.launch(
        solve_bundles.compile(field=field, is_triangular=s.is_triangular),
        BundleSystems,
        sides=pack_sides(t, Sides, field, pitch, t.split.panel),
        is_across=t.split.is_across,
        b_reader=pack_items(t.a, reader, IN_B, *b),
        x_writer=pack_items(t.a, writer, IN_OUT, *x),
        is_upper=s.is_upper,
        is_unit=s.is_unit,
        **lu_bundle_fields(t),
        **own,
    )


def kernels(t: SolveTiling) -> list[Launch]:
    if not (t.lu and t.panel):
        return [launch_bundles(t, **_fallback_fields(t))]
    return block_launches(
        t.lu,
        BlockSystems,
        conclude=conclude.compile(field=t.lu.field, stored=t.a.stored),
        finish=finish.compile(),
        solver=_solver(t, t.panel, t.split.pitch, t.split.panel),
        **_fallback_fields(t),
    )
