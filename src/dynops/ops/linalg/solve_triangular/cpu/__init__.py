"""Triangular systems on a CPU. Small ones use the lanes strategy of `solve`, without its LU."""

from dynops.compiler.microkernel import FMA_NANOSECONDS
from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.cpu.tiling import lanes_field, parts_step, regions_of
from dynops.ops.linalg.solve_triangular.cpu.few_columns import buffer_bytes, few_columns
from dynops.ops.linalg.solve_triangular.cpu.panels import Triangles, solve_triangles
from dynops.ops.linalg.substitution.cpu.launches import launch_bundles, pack_sides
from dynops.ops.linalg.substitution.cpu.sides import Sides
from dynops.ops.linalg.substitution.cpu.sweep import each_width, sweep
from dynops.ops.linalg.substitution.cpu.tiling import (
    COPY_FMAS,
    SolveTiling,
    follow_up,
    split_for_lanes,
    split_for_panels,
    widest_panel,
)
from dynops.ops.linalg.substitution.settings import resolve
from dynops.runtime.cpu.failures import FIRST_FAILURE
from dynops.runtime.cpu.steps import Launch

LANES_UP_TO = 48  # measured


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> SolveTiling:
    s = resolve(call, outputs[0])
    a, panel = s.a, None
    if a.n <= LANES_UP_TO:
        field = lanes_field(a, device)
        strategy, why = "lanes", f"n is at most {LANES_UP_TO}"
        split, own = split_for_lanes(s, field), {"bundle": a.n**2 * field.nbytes}
    else:
        panel = widest_panel(a, device, a.stored, a.stored.dtype.itemsize)
        strategy, why, field = "panels", f"n is above {LANES_UP_TO}", panel.field
        split, own = split_for_panels(s, panel, device), {"tables": 2 * a.n * WORD}
        own["sums"] = buffer_bytes(a, field)
    then, reading = follow_up(s, field, split, not panel), FMA_NANOSECONDS * COPY_FMAS * a.n**2
    step = parts_step("substitute", a, 1 if panel else field.lanes, reading / 4, then, device)
    regions = FIRST_FAILURE, *regions_of({**own, **then.scratch})
    return SolveTiling(strategy, why, (step,), regions, a, field, s, split, panel, None)


def kernels(t: SolveTiling) -> list[Launch]:
    if t.panel is None:
        for_lu = "weights", "swaps", "rook_solver", "rook_factors", "rook", "factors"
        return [launch_bundles(t, **dict.fromkeys(for_lu))]
    launch = t.launch(
        solve_triangles.compile(field=t.field, stored=t.a.stored),
        Triangles,
        sides=pack_sides(t, Sides, t.field, t.split.pitch, t.split.panel),
        sweeps=each_width(sweep, t.panel),
        substitute_few=few_columns(t.a, t.systems.columns.length, t.field),
        is_upper=t.systems.is_upper,
        is_unit=t.systems.is_unit,
    )
    return [launch]


SOLVE_TRIANGULAR = Implementation(tile, kernels)
