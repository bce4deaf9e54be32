"""The tiling of systems: the LU's strategy, and how the columns are cut into panels and parts."""

from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler.microkernel import FMA_NANOSECONDS
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.batch.cpu.bundles import group_size
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling, FollowUp
from dynops.ops.linalg.batch.settings import SquareBatch, Stored
from dynops.ops.linalg.lu.cpu import rook_pivoting
from dynops.ops.linalg.lu.cpu.tiling import LANES_FMAS, LuTiling, lu_field, tile_lu
from dynops.ops.linalg.substitution.cpu.factors import factors_bytes
from dynops.ops.linalg.substitution.cpu.sweep import Panel
from dynops.ops.linalg.substitution.settings import Systems, resolve
from dynops.runtime.cpu.failures import FIRST_FAILURE

ACROSS_BONUS = 1.1  # for columns that need no transposing, once there are enough to hide latency
PART_FMAS = 1 << 14  # the least work in a part: enough to outweigh finding it
UNPADDED_UP_TO = 8  # columns, in their matrices' own lanes
COPY_FMAS = 8  # an estimate, for a vector that is read and written


class ColumnSplit(NamedTuple):
    """How one matrix's columns are cut up."""

    panel: int  # the columns that are solved for at once
    part: int  # the columns of one unit of work
    pitch: int  # bytes between a panel's rows
    is_across: bool = True  # whether the columns lie across the lanes


@dataclass(frozen=True)
class SolveTiling(BatchTiling):
    """The tiling of systems. Its field is that of the columns."""

    systems: Systems
    split: ColumnSplit
    panel: Panel | None  # None in the lanes strategy
    lu: LuTiling | None  # None for triangular systems


def widest_panel(a: SquareBatch, device: Device, stored: Stored, gap: int) -> Panel:
    """The widest panel whose six rows of sums leave a quarter of the registers free."""
    field = Field.of(a.real, device.lanes(a.real.itemsize), a.parts)
    return Panel(field, device.vector_registers // (8 * a.parts), stored, gap * (stored.parts - 1))


def rook_panel(a: SquareBatch) -> Panel:
    """The panel that the fallback's factors are solved with."""
    field = rook_pivoting.double_field(a)
    return Panel(field, 1, Stored(field.vector.dtype, a.parts), field.gap * (a.parts - 1))


def _across_lanes(s: Systems, field: Field, vectors: int) -> ColumnSplit:
    """Lay the columns across so many vectors, in parts that are worth a tile each."""
    width, panels = vectors * field.lanes, ceil_div(PART_FMAS, vectors * s.a.n**2)
    return ColumnSplit(width, panels * width, vectors * field.nbytes)


def split_for_lanes(s: Systems, field: Field) -> ColumnSplit:
    """Keep the columns in their matrices' lanes, unless across the lanes is fewer vectors."""
    k, matrices = s.columns.length, min(s.a.batch, field.lanes)
    bonus = ACROSS_BONUS if k >= 2 * field.lanes else 1
    if matrices * ceil_div(k, field.lanes) < bonus * k:
        return _across_lanes(s, field, group_size(field))
    # An odd pitch keeps the rows in different cache sets. Without a gap, all is one run to copy.
    vectors = k | (k > UNPADDED_UP_TO)  # the comparison is 0 or 1
    return ColumnSplit(k, k, vectors * field.nbytes, is_across=False)


def split_for_panels(s: Systems, panel: Panel, device: Device) -> ColumnSplit:
    """Take the widest panels that still give each thread one."""
    vectors = s.a.batch * s.repeat_count * ceil_div(s.columns.length, panel.field.lanes)
    return _across_lanes(s, panel.field, min(panel.vectors, ceil_div(vectors, device.cores)))


def follow_up(s: Systems, field: Field, split: ColumnSplit, is_lanewise: bool) -> FollowUp:
    """Estimate the substitution's time, and list its buffers."""
    a, k = s.a, s.columns.length
    vectors = ceil_div(k, field.lanes) if split.is_across else k
    vectors *= min(a.batch, field.lanes) if is_lanewise and split.is_across else 1
    fmas_per_entry = 0.5 if s.is_triangular else LANES_FMAS if is_lanewise else 1
    fmas = a.parts**2 * a.n**2 * fmas_per_entry
    each = FMA_NANOSECONDS * field.registers * (fmas + COPY_FMAS * a.parts * a.n)
    parts, nanoseconds = s.repeat_count * ceil_div(k, split.part), s.repeat_count * vectors * each
    if s.is_triangular:
        return FollowUp(parts, nanoseconds, scratch={"panel": a.n * split.pitch})
    panel = (a.n + 1) * max(split.pitch, rook_panel(a).field.nbytes)
    scratch = {"panel": panel, "staged": panel}
    if is_lanewise:
        scratch |= {"swaps": a.n * field.vector.nbytes, "rook": rook_pivoting.buffer_bytes(a)}
    return FollowUp(parts, nanoseconds, {"factors": factors_bytes(a.n)}, scratch)


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> SolveTiling:
    s, panel = resolve(call, outputs[0]), None
    field, is_lanewise = lu_field(s.a, device)
    if is_lanewise:
        split = split_for_lanes(s, field)
    else:
        panel = widest_panel(s.a, device, s.a.computed, field.gap)
        field, split = panel.field, split_for_panels(s, panel, device)
    lu = tile_lu(s.a, device, follow_up(s, field, split, is_lanewise), FIRST_FAILURE)
    common = lu.strategy, lu.why, lu.steps, lu.regions, s.a, field
    return SolveTiling(*common, s, split, panel, lu, is_watched=lu.is_watched)
