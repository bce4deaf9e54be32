"""Each strategy's kernels, with their arguments."""

from dynops.compiler import Packed, pack_record
from dynops.core.spec import ceil_div
from dynops.ops.linalg.logdet.cpu.copying import ONE_RUN, reader, writer
from dynops.ops.linalg.logdet.cpu.determinant import batch_fields
from dynops.ops.linalg.logdet.cpu.lanes import bundle_fields, lane_stride
from dynops.ops.linalg.logdet.cpu.launches import block_launches
from dynops.ops.linalg.logdet.cpu.rook_pivoting import double_field
from dynops.ops.linalg.solve.cpu.blocks import BlockSystems, conclude, finish
from dynops.ops.linalg.solve.cpu.columns import columns_of, conjugates
from dynops.ops.linalg.solve.cpu.factors import Parts, Solver, rook_factors, solve_panels
from dynops.ops.linalg.solve.cpu.failures import failure_offset, monitored
from dynops.ops.linalg.solve.cpu.few_columns import few_columns
from dynops.ops.linalg.solve.cpu.lanes import BundleSystems, solve_bundles
from dynops.ops.linalg.solve.cpu.substitution import Panel, sweeps
from dynops.ops.linalg.solve.cpu.tiling import SolveTiling, rook_panel
from dynops.ops.linalg.solve.cpu.triangular import Triangles, solve_triangles
from dynops.ops.linalg.solve.settings import GIVEN
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch


def _shared_fields(t: SolveTiling) -> dict[str, object]:
    s = t.settings
    per_repeat = ceil_div(s.columns.length, t.shares.part)
    parts = pack_record(
        Parts,
        count=s.repeat_count * per_repeat,
        repeats=pack_axes(s.repeats),
        per_repeat=per_repeat,
        width=t.shares.part,
        columns=s.columns.length,
    )
    return {"shares": parts, "failure": failure_offset(t, s.failure)}


def _solver(t: SolveTiling, panel: Panel, width: int, pitch: int) -> Packed:
    return pack_record(
        Solver,
        routine=solve_panels.compile(field=panel.field, stored=t.settings.stored),
        sweeps=sweeps(panel),
        columns=columns_of(t.settings, panel.field, pitch),
        width=width,
        panel=t.offset("panel"),
        staged=t.offset("staged"),
    )


def _fallback_fields(t: SolveTiling) -> dict[str, object]:
    p, panel = t.settings.a, rook_panel(t.settings.a)
    return {
        "rook_solver": _solver(t, panel, panel.columns, panel.field.nbytes),
        "rook_factors": rook_factors.compile(field=double_field(p), stored=p.stored),
        "factors": t.offset("factors"),
    }


def _bundles(t: SolveTiling) -> Launch:
    s, p, field, pitch = t.settings, t.settings.a, t.field, t.shares.pitch
    b, x = (
        ((p.n, s.rows.strides[n], pitch), (s.columns.length, s.columns.strides[n], field.nbytes))
        for n in range(2)
    )
    own: dict[str, object] = dict.fromkeys(
        ("rook_solver", "rook_factors", "factors", "rook", "swaps", "weights")
    )
    if not s.is_triangular:
        own = _fallback_fields(t) | {name: t.offset(name) for name in ("rook", "swaps", "weights")}
    arguments = pack_record(
        BundleSystems,
        **bundle_fields(p, field, t),
        **_shared_fields(t),
        **own,
        columns=columns_of(s, field, pitch),
        is_across=int(t.shares.is_across),
        b_reader=reader(
            field, s.stored, *(b if s.kind == GIVEN else (ONE_RUN, ONE_RUN)), lane_stride(p, 1)
        ),
        x_writer=writer(field, p.real, *x, lane_stride(p, 2), conjugates(s)),
        panel=t.offset("panel"),
        is_upper=int(s.is_upper),
        is_unit=int(s.is_unit),
    )
    return Launch(solve_bundles.compile(field=field, is_triangular=s.is_triangular), arguments)


def _triangles(t: SolveTiling, panel: Panel) -> Launch:
    s = t.settings
    arguments = pack_record(
        Triangles,
        **batch_fields(s.a, is_watched=False),
        **_shared_fields(t),
        columns=columns_of(s, t.field, t.shares.pitch),
        sweeps=sweeps(panel),
        few=few_columns(s.a, s.columns.length, t.field.vector),
        width=t.shares.panel,
        panel=t.offset("panel"),
        tables=t.offset("tables"),
        is_upper=int(s.is_upper),
        is_unit=int(s.is_unit),
    )
    return Launch(solve_triangles.compile(field=t.field, stored=s.a.stored), arguments)


def kernels(t: SolveTiling) -> list[Launch]:
    if t.panel is None:
        launches = [_bundles(t)]
    elif t.lu is None:
        launches = [_triangles(t, t.panel)]
    else:
        launches = block_launches(
            t.lu,
            BlockSystems,
            conclude=conclude.compile(field=t.lu.field, stored=t.settings.a.stored),
            finish=finish.compile(),
            solver=_solver(t, t.panel, t.shares.panel, t.shares.pitch),
            **_shared_fields(t),
            **_fallback_fields(t),
        )
    return monitored(launches, t, t.settings.failure)
