"""The strategy, from n and the dtype alone, and its buffers."""

from dataclasses import dataclass, replace

from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines
from dynops.ops.linalg.batch.cpu.failures import FIRST_FAILURE
from dynops.ops.linalg.batch.cpu.sharing import RESET, team_pays
from dynops.ops.linalg.batch.cpu.tiling import (
    FMA_NANOSECONDS,
    STEP_NANOSECONDS,
    BatchTiling,
    FollowUp,
    lanes_field,
    parts_step,
    regions_of,
)
from dynops.ops.linalg.cholesky.settings import resolve
from dynops.ops.linalg.substitution.cpu.sweep import CHUNK, Panel
from dynops.ops.linalg.substitution.cpu.tiling import widest_panel
from dynops.runtime.cpu.dispatch import COUNTER_BYTES
from dynops.runtime.cpu.tiling import Step

LANES_UP_TO = 48  # measured
# What is left of an ill-conditioned matrix shrinks fast, so a long sum would round coarser than it.
DEPTH = CHUNK // 4
COPY_FMAS = 4  # an estimate, for a vector that is read and written


@dataclass(frozen=True)
class CholeskyTiling(BatchTiling):
    out_strides: tuple[int, ...]  # of a row and a column
    panel: Panel | None = None  # unless the strategy is lanes
    pitch: int = 0  # of a panel's rows
    is_team: bool = False


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> CholeskyTiling:
    p, strides = resolve(call, outputs)
    work = FMA_NANOSECONDS * p.parts * p.n**2 * (p.parts * p.n / 6 + COPY_FMAS)
    if p.n <= LANES_UP_TO:
        field = lanes_field(p, device)
        nanoseconds = field.registers * work + STEP_NANOSECONDS * p.n
        step = parts_step("factor", p, field.lanes, nanoseconds, FollowUp(), device)
        regions = FIRST_FAILURE, *regions_of({"bundle": p.n**2 * field.nbytes})
        return CholeskyTiling(
            "lanes", f"n is at most {LANES_UP_TO}", (step,), regions, p, field, strides
        )

    gap = device.vector_bits // 8
    panel = widest_panel(p, device, p.computed, gap)
    panel = replace(panel, conjugates=p.parts == 2, depth=DEPTH)
    count, pitch = ceil_div(p.n, panel.columns), odd_lines(panel.vectors * panel.field.nbytes)
    nanoseconds = work / panel.field.lanes + STEP_NANOSECONDS * p.n
    why = f"n is above {LANES_UP_TO}"
    steps: tuple[Step, ...] = (Step("factor", "1 matrix", p.batch, nanoseconds, device.cores),)
    team = min(device.cores, ceil_div(p.n, 2 * CHUNK))  # each thread follows a chunk behind another
    if is_team := team_pays(p.batch, team, nanoseconds, device.cores):
        why += "; the threads share each matrix"
        rows, each = f"{panel.columns} rows", 2 * nanoseconds / count
        steps = RESET, Step("factor", rows, p.batch * count, each, team, ordered=True)
    state = {
        "panels": count * (count + 1) // 2 * panel.columns * pitch,
        "progress": count * COUNTER_BYTES,
    }
    regions = FIRST_FAILURE, *regions_of(state, per_thread=not is_team)
    regions += regions_of({"tables": 2 * p.n * WORD})
    return CholeskyTiling(
        "panels", why, steps, regions, p, panel.field, strides, panel, pitch, is_team
    )
