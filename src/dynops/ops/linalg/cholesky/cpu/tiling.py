"""The Cholesky factor's strategy, which depends on n alone, and its steps and buffers."""

from dataclasses import dataclass, replace

from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines
from dynops.ops.linalg.batch.cpu.sharing import RESET, sharing_pays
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
from dynops.runtime.cpu.failures import FIRST_FAILURE
from dynops.runtime.cpu.tiling import Step

LANES_UP_TO = 48  # measured
# How many real products are summed from zero. What is left of an ill-conditioned matrix shrinks
# fast, and the rounding error of a longer sum would be large beside it.
DEPTH = CHUNK // 4
COPY_FMAS = 4  # an estimate, for a vector that is read and written


@dataclass(frozen=True)
class CholeskyTiling(BatchTiling):
    out_strides: tuple[int, ...]  # of a row and a column
    panel: Panel | None = None  # None in the lanes strategy
    pitch: int = 0  # bytes from one of the factor's columns to the next, in a panel
    threads_share: bool = False  # whether several threads work on each matrix


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> CholeskyTiling:
    a, strides = resolve(call, outputs)
    work = FMA_NANOSECONDS * a.parts * a.n**2 * (a.parts * a.n / 6 + COPY_FMAS)
    if a.n <= LANES_UP_TO:
        field = lanes_field(a, device)
        nanoseconds = field.registers * work + STEP_NANOSECONDS * a.n
        step = parts_step("factor", a, field.lanes, nanoseconds, FollowUp(), device)
        regions = FIRST_FAILURE, *regions_of({"bundle": a.n**2 * field.nbytes})
        why = f"n is at most {LANES_UP_TO}"
        return CholeskyTiling("lanes", why, (step,), regions, a, field, strides)

    panel = widest_panel(a, device, a.computed, gap=device.vector_bits // 8)
    panel = replace(panel, conjugates=a.parts == 2, depth=DEPTH // a.parts)
    count, pitch = ceil_div(a.n, panel.columns), odd_lines(panel.vectors * panel.field.nbytes)
    nanoseconds = work / panel.field.lanes + STEP_NANOSECONDS * a.n
    why = f"n is above {LANES_UP_TO}"
    steps: tuple[Step, ...] = (Step("factor", "1 matrix", a.batch, nanoseconds, device.cores),)
    threads = min(device.cores, ceil_div(a.n, 2 * CHUNK))  # each follows a chunk behind another
    if threads_share := sharing_pays(a.batch, threads, nanoseconds, device.cores):
        why += "; the threads share each matrix"
        rows, each = f"{panel.columns} rows", 2 * nanoseconds / count
        steps = RESET, Step("factor", rows, a.batch * count, each, threads, ordered=True)
    state = {
        "panels": count * (count + 1) // 2 * panel.columns * pitch,
        "progress": count * COUNTER_BYTES,
    }
    regions = FIRST_FAILURE, *regions_of(state, per_thread=not threads_share)
    regions += regions_of({"tables": 2 * a.n * WORD})
    return CholeskyTiling(
        "panels", why, steps, regions, a, panel.field, strides, panel, pitch, threads_share
    )
