"""The strategy, from n and the dtype alone; and how the columns are shared out."""

from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler.microkernel import FMA_NANOSECONDS
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.batch.cpu.bundles import group_size
from dynops.ops.linalg.batch.cpu.failures import FIRST_FAILURE
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling, FollowUp
from dynops.ops.linalg.batch.settings import SquareBatch, Stored
from dynops.ops.linalg.lu.cpu import rook_pivoting
from dynops.ops.linalg.lu.cpu.tiling import LuTiling, lu_field, tile_lu
from dynops.ops.linalg.substitution.cpu.factors import factors_bytes
from dynops.ops.linalg.substitution.cpu.sweep import Panel
from dynops.ops.linalg.substitution.settings import Systems, resolve

ACROSS_BONUS = 1.1  # for columns that need no transposing, once there are enough to hide latency
PART_FMAS = 1 << 14  # enough to outweigh finding the part
LANES_FMAS, COPY_FMAS = 3, 8  # estimates: for a lane-wise step, and for a vector read and written


class Shares(NamedTuple):
    """Of one matrix's columns."""

    panel: int  # the columns that are solved for at once
    part: int  # and those of one tile
    pitch: int  # of a panel's rows
    is_across: bool = True  # whether they lie across the lanes


@dataclass(frozen=True)
class SolveTiling(BatchTiling):
    systems: Systems
    shares: Shares
    panel: Panel | None  # unless the strategy is lanes
    lu: LuTiling | None


def widest_panel(p: SquareBatch, device: Device, stored: Stored, gap: int) -> Panel:
    """Six rows of sums fill three quarters of the registers."""
    field = Field.of(p.real, device.lanes(p.real.itemsize), p.parts)
    return Panel(field, device.vector_registers // (8 * p.parts), stored, gap * (stored.parts - 1))


def rook_panel(p: SquareBatch) -> Panel:
    field = rook_pivoting.double_field(p)
    return Panel(field, 1, Stored(field.vector.dtype, p.parts), field.gap * (p.parts - 1))


def _across_lanes(s: Systems, field: Field, vectors: int) -> Shares:
    panel = vectors * field.lanes
    return Shares(panel, panel * ceil_div(PART_FMAS, vectors * s.a.n**2), vectors * field.nbytes)


def split_for_lanes(s: Systems, field: Field) -> Shares:
    k, matrices = s.columns.length, min(s.a.batch, field.lanes)
    bonus = ACROSS_BONUS if k >= 2 * field.lanes else 1
    if matrices * ceil_div(k, field.lanes) < bonus * k:
        return _across_lanes(s, field, group_size(field))
    # An odd pitch keeps the rows in different cache sets. Without a gap, all is one run to copy.
    return Shares(k, k, (k | (k > 8)) * field.nbytes, is_across=False)


def split_for_panels(s: Systems, panel: Panel, device: Device) -> Shares:
    """Panels narrow until each thread has one."""
    vectors = s.a.batch * s.repeat_count * ceil_div(s.columns.length, panel.field.lanes)
    return _across_lanes(s, panel.field, min(panel.vectors, ceil_div(vectors, device.cores)))


def follow_up(s: Systems, field: Field, shares: Shares, is_lanewise: bool) -> FollowUp:
    p, k = s.a, s.columns.length
    vectors = ceil_div(k, field.lanes) if shares.is_across else k
    vectors *= min(p.batch, field.lanes) if is_lanewise and shares.is_across else 1
    fmas = p.parts**2 * p.n**2 * (0.5 if s.is_triangular else LANES_FMAS if is_lanewise else 1)
    each = FMA_NANOSECONDS * field.registers * (fmas + COPY_FMAS * p.parts * p.n)
    parts, nanoseconds = s.repeat_count * ceil_div(k, shares.part), s.repeat_count * vectors * each
    if s.is_triangular:
        return FollowUp(parts, nanoseconds, scratch={"panel": p.n * shares.pitch})
    panel = (p.n + 1) * max(shares.pitch, rook_panel(p).field.nbytes)
    scratch = {"panel": panel, "staged": panel}
    if is_lanewise:
        scratch |= {"swaps": p.n * field.vector.nbytes, "rook": rook_pivoting.buffer_bytes(p)}
    return FollowUp(parts, nanoseconds, {"factors": factors_bytes(p.n)}, scratch)


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> SolveTiling:
    s, panel = resolve(call, outputs[0]), None
    field, is_lanewise = lu_field(s.a, device)
    if is_lanewise:
        shares = split_for_lanes(s, field)
    else:
        panel = widest_panel(s.a, device, s.a.computed, field.gap)
        field, shares = panel.field, split_for_panels(s, panel, device)
    lu = tile_lu(s.a, device, follow_up(s, field, shares, is_lanewise), FIRST_FAILURE)
    own = s.a, field, s, shares, panel, lu
    return SolveTiling(lu.strategy, lu.why, lu.steps, lu.regions, *own, is_watched=lu.is_watched)
