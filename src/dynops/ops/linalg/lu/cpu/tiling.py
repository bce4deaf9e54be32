"""The strategy, from n and the dtype alone, and its buffers."""

from dataclasses import dataclass

from dynops.compiler.microkernel import Microkernel, microkernel
from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.spec import ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.linalg.batch.cpu.field import Field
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
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.ops.linalg.lu.cpu import rook_pivoting
from dynops.runtime.cpu.dispatch import COUNTER_BYTES
from dynops.runtime.cpu.steps import ABANDON
from dynops.runtime.cpu.tiling import Step

# Where the measured times of two strategies cross.
LANES_UP_TO = {16: 38, 8: 30, 4: 24, 2: 20, 1: 16}  # by the entries that a register holds
LANES_UP_TO_WITH_LARGE_L1 = {16: 54, 8: 44}  # for real numbers in 512 bits, measured on Zen 5
LANES_UP_TO_IN_256_BITS = {8: 38, 4: 30, 2: 20}  # 8 and 4 measured on Zen 3
LARGE_L1_BYTES = 48 << 10
RESIDENT_UP_TO = {4: 160, 8: 80}  # by the size of a real number
PANEL_LINES = 8  # if a register holds fewer, two make a vector: shallow updates wait for stores
BLOCK_DEPTHS = ((2200, 64), (3500, 128))  # up to this n, this many real numbers
DEEPEST_BLOCK = 256
ATTEMPTS = 2  # at a matrix of several blocks; see retry.py
LOWER_COPIES = 2  # so that one block is factored while the one before it is in use

LANES_FMAS = 3  # with its two selects, a lane-wise FMA takes as long as this many
MAX_FALLBACK_NANOSECONDS = 1e9  # the same, should every matrix be redone


@dataclass(frozen=True)
class ColumnBlocks:
    """Blocks of columns. Only the blocked strategy has several."""

    size: int = 0
    count: int = 0
    width: int = 0
    pitch: int = 0
    line_pitch: int = 0
    upper_pitch: int = 0


@dataclass(frozen=True)
class LuTiling(BatchTiling):
    microkernel: Microkernel
    register_bytes: int
    blocks: ColumnBlocks
    is_team: bool
    parts: int


def lu_field(p: SquareBatch, device: Device) -> tuple[Field, bool]:
    """Its vectors, and whether each lane has a matrix of its own."""
    lanes = device.lanes(p.real.itemsize)
    if p.n <= _lanes_up_to(p, device):
        return lanes_field(p, device), True
    return Field.of(p.real, lanes, p.parts, 2 if lanes < PANEL_LINES else 1), False


def tile_lu(p: SquareBatch, device: Device, then: FollowUp, *shared: Region) -> LuTiling:
    (field, is_lanewise), registers = lu_field(p, device), microkernel(p.real, device)
    lanes, blocks, is_team = device.lanes(p.real.itemsize), ColumnBlocks(), False
    nanoseconds = FMA_NANOSECONDS * p.parts**2 * p.n**3 / (3 * lanes) + STEP_NANOSECONDS * p.n
    steps: tuple[Step, ...]
    if is_lanewise:
        strategy, why = "lanes", f"n is at most {_lanes_up_to(p, device)}"
        fmas = LANES_FMAS * field.registers * p.parts**2 * (p.n**3 / 3 + 2 * p.n**2)
        nanoseconds = FMA_NANOSECONDS * fmas + STEP_NANOSECONDS * (p.n + 1)
        steps = (parts_step("factor", p, field.lanes, nanoseconds, then, device),)
        bundle_bytes = max(p.n**2 * field.nbytes, rook_pivoting.buffer_bytes(p))
        own = {"bundle": bundle_bytes, "weights": p.n * field.vector.nbytes}
        regions = regions_of({**own, **then.state, **then.scratch})
    else:
        medium = RESIDENT_UP_TO[p.real.itemsize]
        blocks = _blocks(p, field, registers, is_whole=p.n <= medium)
        strategy, why = "resident", f"n is at most {medium}"
        steps = (parts_step("factor", p, 1, nanoseconds, then, device),)
        if blocks.count > 1:
            strategy, why, whole = "blocked", f"n is above {medium}", nanoseconds + then.nanoseconds
            steps = (Step("factor", "1 matrix", p.batch, whole, device.cores),)
            # More threads would mostly wait for the next block to be factored.
            team = min(device.cores, max(ceil_div(blocks.count, 3), then.parts))
            if is_team := team_pays(p.batch, team, whole, device.cores):
                why += "; the threads share each matrix"
                steps = _team_steps(p, blocks, nanoseconds, then, team)
        regions = _block_regions(p, field, blocks, registers, then, is_team)
    return LuTiling(
        strategy,
        why,
        steps,
        (ABANDON, *shared, *regions),
        p,
        field,
        registers,
        device.vector_registers * device.vector_bits // 8,
        blocks,
        is_team,
        then.parts,
        is_watched=p.batch * rook_pivoting.nanoseconds(p) > MAX_FALLBACK_NANOSECONDS,
    )


def _lanes_up_to(p: SquareBatch, device: Device) -> int:
    """The largest n for the lanes strategy."""
    entries = device.lanes(p.computed.nbytes)
    if p.parts == 1 and device.vector_bits == 512 and device.l1_bytes >= LARGE_L1_BYTES:
        return LANES_UP_TO_WITH_LARGE_L1[entries]
    return (LANES_UP_TO_IN_256_BITS if device.vector_bits == 256 else LANES_UP_TO)[entries]


def _blocks(
    p: SquareBatch, field: Field, registers: Microkernel, *, is_whole: bool
) -> ColumnBlocks:
    size = width = ceil_div(p.n, field.lanes) * field.lanes
    if not is_whole:
        width = next((d for most, d in BLOCK_DEPTHS if p.n <= most), DEEPEST_BLOCK) // p.parts
    return ColumnBlocks(
        size,
        ceil_div(size, width),
        width,
        pitch=odd_lines(width // field.lanes * field.nbytes),
        line_pitch=odd_lines(size // field.lanes * field.nbytes),
        upper_pitch=odd_lines(width * p.parts * registers.panel_row_bytes),
    )


def _team_steps(
    p: SquareBatch, blocks: ColumnBlocks, nanoseconds: float, then: FollowUp, team: int
) -> tuple[Step, Step]:
    tasks = ATTEMPTS * blocks.count * (blocks.count + 1) // 2 + then.parts
    longest = max(nanoseconds * 3 / blocks.count**2, then.nanoseconds / max(then.parts, 1))
    tile = f"{blocks.width} columns, read or updated once"
    return RESET, Step("factor", tile, p.batch * tasks, longest, team, ordered=True)


def _block_regions(
    p: SquareBatch,
    field: Field,
    blocks: ColumnBlocks,
    registers: Microkernel,
    then: FollowUp,
    is_team: bool,
) -> tuple[Region, ...]:
    size, itemsize = blocks.size, p.real.itemsize
    state = {
        "matrix": max(blocks.count * size * blocks.pitch, rook_pivoting.buffer_bytes(p)),
        "pivots": size * p.computed.nbytes,
        "exponents": size * itemsize,
        "weights": size * itemsize,
        "row sizes": size * itemsize,
        "swaps": size * WORD,
        "retry": COUNTER_BYTES + 2 * p.n * WORD * (blocks.count > 1),
        **then.state,
    }
    scratch = {
        "lines": field.lanes * blocks.line_pitch,
        "spent": size * itemsize,
        "order": size * WORD,
        "place": size * WORD,
        "multipliers": blocks.width * field.nbytes,
        **then.scratch,
    }
    if blocks.count > 1:
        state["lower"] = LOWER_COPIES * size * registers.row_pitch
        state["progress"] = (blocks.count + 1) * COUNTER_BYTES
        scratch["upper"] = blocks.width * p.parts // registers.columns * blocks.upper_pitch
    return regions_of(state, per_thread=not is_team) + regions_of(scratch)
