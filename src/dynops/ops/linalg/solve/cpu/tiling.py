"""The strategy, from n and the dtype alone; and how the columns are shared out."""

from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler.microkernel import FMA_NANOSECONDS
from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.logdet.cpu import rook_pivoting
from dynops.ops.linalg.logdet.cpu.field import Field
from dynops.ops.linalg.logdet.cpu.lanes import group_size
from dynops.ops.linalg.logdet.cpu.tiling import (
    FollowUp,
    LuTiling,
    lanes_field,
    lu_field,
    parts_step,
    per_thread,
    tile_lu,
)
from dynops.ops.linalg.logdet.settings import SquareBatch, Stored
from dynops.ops.linalg.solve.cpu.factors import factors_bytes
from dynops.ops.linalg.solve.cpu.failures import FIRST_FAILURE
from dynops.ops.linalg.solve.cpu.substitution import Panel
from dynops.ops.linalg.solve.settings import Systems, resolve
from dynops.runtime.cpu.tiling import CpuTiling

TRIANGLE_LANES_UP_TO = 48  # measured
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
class SolveTiling(CpuTiling):
    settings: Systems
    field: Field  # of the columns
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


def _panel_shares(s: Systems, field: Field, vectors: int) -> Shares:
    panel = vectors * field.lanes
    return Shares(panel, panel * ceil_div(PART_FMAS, vectors * s.a.n**2), vectors * field.nbytes)


def _lanes_shares(s: Systems, field: Field) -> Shares:
    k, matrices = s.columns.length, min(s.a.batch, field.lanes)
    bonus = ACROSS_BONUS if k >= 2 * field.lanes else 1
    if matrices * ceil_div(k, field.lanes) < bonus * k:
        return _panel_shares(s, field, group_size(field))
    # An odd pitch keeps the rows in different cache sets. Without a gap, all is one run to copy.
    return Shares(k, k, (k | (k > 8)) * field.nbytes, is_across=False)


def _shares(s: Systems, panel: Panel, device: Device) -> Shares:
    """Panels narrow until each thread has one."""
    vectors = s.a.batch * s.repeat_count * ceil_div(s.columns.length, panel.field.lanes)
    return _panel_shares(s, panel.field, min(panel.vectors, ceil_div(vectors, device.cores)))


def _follow_up(s: Systems, field: Field, shares: Shares, is_lanewise: bool) -> FollowUp:
    p, k = s.a, s.columns.length
    vectors = ceil_div(k, field.lanes) if shares.is_across else k
    vectors *= min(p.batch, field.lanes) if is_lanewise and shares.is_across else 1
    fmas = p.parts**2 * p.n**2 * (0.5 if s.is_triangular else LANES_FMAS if is_lanewise else 1)
    each = FMA_NANOSECONDS * field.registers * (fmas + COPY_FMAS * p.parts * p.n)
    parts, nanoseconds = s.repeat_count * ceil_div(k, shares.part), s.repeat_count * vectors * each
    if s.is_triangular:
        return FollowUp(parts, nanoseconds, scratch=(("panel", p.n * shares.pitch),))
    panel = (p.n + 1) * max(shares.pitch, rook_panel(p).field.nbytes)
    scratch = [("panel", panel), ("staged", panel)]
    if is_lanewise:
        scratch += [("swaps", p.n * field.vector.nbytes), ("rook", rook_pivoting.buffer_bytes(p))]
    return FollowUp(parts, nanoseconds, (("factors", factors_bytes(p.n)),), tuple(scratch))


def _tile_triangles(s: Systems, device: Device) -> SolveTiling:
    p, panel = s.a, None
    if p.n <= TRIANGLE_LANES_UP_TO:
        field = lanes_field(p, device)
        strategy, why = "lanes", f"n is at most {TRIANGLE_LANES_UP_TO}"
        shares, own = _lanes_shares(s, field), ("bundle", p.n**2 * field.nbytes)
    else:
        panel = widest_panel(p, device, p.stored, p.stored.dtype.itemsize)
        strategy, why, field = "panels", f"n is above {TRIANGLE_LANES_UP_TO}", panel.field
        shares, own = _shares(s, panel, device), ("tables", 2 * p.n * WORD)
    then, reading = _follow_up(s, field, shares, not panel), FMA_NANOSECONDS * COPY_FMAS * p.n**2
    step = parts_step("substitute", p, 1 if panel else field.lanes, reading / 4, then, device)
    regions = FIRST_FAILURE, *per_thread((own, *then.scratch))
    return SolveTiling(strategy, why, (step,), regions, s, field, shares, panel, None)


def tile(name: str, call: Call, outputs: tuple[Spec, ...], device: Device) -> SolveTiling:
    s, panel = resolve(name, call, outputs[0]), None
    if s.is_triangular:
        return _tile_triangles(s, device)
    field, is_lanewise = lu_field(s.a, device)
    if is_lanewise:
        shares = _lanes_shares(s, field)
    else:
        panel = widest_panel(s.a, device, Stored(s.a.real, s.a.parts), field.gap)
        field, shares = panel.field, _shares(s, panel, device)
    lu = tile_lu(s.a, device, _follow_up(s, field, shares, is_lanewise), FIRST_FAILURE)
    own = s, field, shares, panel, lu
    return SolveTiling(lu.strategy, lu.why, lu.steps, lu.regions, *own, is_watched=lu.is_watched)
