"""The LU's strategy, steps and buffers. The strategy depends on n, the dtype and the CPU alone."""

from dataclasses import dataclass

from dynops.compiler.microkernel import Microkernel, microkernel
from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.core.workspace import Region
from dynops.ops.linalg.batch.cpu.field import Field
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
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.ops.linalg.lu.cpu import rook_pivoting
from dynops.runtime.cpu.dispatch import COUNTER_BYTES
from dynops.runtime.cpu.steps import ABANDON
from dynops.runtime.cpu.tiling import Step

# The limits of n are where the measured times of two strategies cross.
LANES_UP_TO = {16: 38, 8: 30, 4: 24, 2: 20, 1: 16}  # by the entries that a register holds
LANES_UP_TO_WITH_LARGE_L1 = {16: 54, 8: 44}  # for real numbers in 512 bits, measured on Zen 5
LANES_UP_TO_IN_256_BITS = {8: 38, 4: 30, 2: 20}  # 8 and 4 measured on Zen 3
LARGE_L1_BYTES = 48 << 10
RESIDENT_UP_TO = {4: 160, 8: 80}  # by the size of a real number
PANEL_LINES = 8  # if a register holds fewer, two make a vector: shallow updates wait for stores
BLOCK_DEPTHS = ((2200, 64), (3500, 128))  # up to this n, a block is so many real numbers wide
DEEPEST_BLOCK = 256
ATTEMPTS = 2  # at a matrix of several blocks; see retry.py
LOWER_COPIES = 2  # so that one block is factored while the one before it is in use

# Estimates, which never change a result.
LANES_FMAS = 3  # with its two selects, a lane-wise FMA takes as long as this many
MAX_FALLBACK_NANOSECONDS = 1e9  # a call whose fallbacks could take longer is watched for Ctrl-C


@dataclass(frozen=True)
class ColumnBlocks:
    """How a matrix is stored as blocks of columns. Only the blocked strategy has several."""

    size: int = 0  # n, rounded up to whole vectors
    count: int = 0
    width: int = 0  # in columns
    pitch: int = 0  # bytes between a block's rows
    line_pitch: int = 0  # bytes between a panel's lines
    upper_pitch: int = 0  # bytes between the microkernel's panels of multipliers


@dataclass(frozen=True)
class LuTiling(BatchTiling):
    device: Device
    parts: int  # how many parts the operator's `FollowUp` has, for each matrix
    blocks: ColumnBlocks
    threads_share: bool  # whether several threads work on each matrix


def lu_field(a: SquareBatch, device: Device) -> tuple[Field, bool]:
    """Return the field that the LU computes in, and whether each lane has a matrix of its own."""
    lanes = device.lanes(a.real.itemsize)
    if a.n <= _lanes_up_to(a, device):
        return lanes_field(a, device), True
    return Field.of(a.real, lanes, a.parts, 2 if lanes < PANEL_LINES else 1), False


def tile_lu(a: SquareBatch, device: Device, then: FollowUp, *shared: Region) -> LuTiling:
    """Tile the LU and its follow-up. `shared` are more regions that the operator needs."""
    (field, is_lanewise), blocks, threads_share = lu_field(a, device), ColumnBlocks(), False
    steps: tuple[Step, ...]
    if is_lanewise:
        strategy, why = "lanes", f"n is at most {_lanes_up_to(a, device)}"
        fmas = LANES_FMAS * field.registers * a.parts**2 * (a.n**3 / 3 + 2 * a.n**2)
        nanoseconds = FMA_NANOSECONDS * fmas + STEP_NANOSECONDS * (a.n + 1)
        steps = (parts_step("factor", a, field.lanes, nanoseconds, then, device),)
        bundle_bytes = max(a.n**2 * field.nbytes, rook_pivoting.buffer_bytes(a))
        own = {"bundle": bundle_bytes, "weights": a.n * field.vector.nbytes}
        regions = regions_of({**own, **then.state, **then.scratch})
    else:
        fmas = a.parts**2 * a.n**3 / (3 * device.lanes(a.real.itemsize))
        nanoseconds = FMA_NANOSECONDS * fmas + STEP_NANOSECONDS * a.n
        medium, tile = RESIDENT_UP_TO[a.real.itemsize], microkernel(a.real, device)
        blocks = _blocks(a, field, tile, is_whole=a.n <= medium)
        strategy, why = "resident", f"n is at most {medium}"
        steps = (parts_step("factor", a, 1, nanoseconds, then, device),)
        if blocks.count > 1:
            strategy, why, total = "blocked", f"n is above {medium}", nanoseconds + then.nanoseconds
            steps = (Step("factor", "1 matrix", a.batch, total, device.cores),)
            # More threads would mostly wait for the next block to be factored.
            threads = min(device.cores, max(ceil_div(blocks.count, 3), then.parts))
            if threads_share := sharing_pays(a.batch, threads, total, device.cores):
                why += "; the threads share each matrix"
                steps = _shared_steps(a, blocks, nanoseconds, then, threads)
        regions = _block_regions(a, field, blocks, tile, then, threads_share)
    common = strategy, why, steps, (ABANDON, *shared, *regions), a, field
    is_watched = a.batch * rook_pivoting.nanoseconds(a) > MAX_FALLBACK_NANOSECONDS
    return LuTiling(*common, device, then.parts, blocks, threads_share, is_watched=is_watched)


def _lanes_up_to(a: SquareBatch, device: Device) -> int:
    """The largest n for the lanes strategy."""
    entries = device.lanes(a.computed.nbytes)
    if a.parts == 1 and device.vector_bits == 512 and device.l1_bytes >= LARGE_L1_BYTES:
        return LANES_UP_TO_WITH_LARGE_L1[entries]
    return (LANES_UP_TO_IN_256_BITS if device.vector_bits == 256 else LANES_UP_TO)[entries]


def _blocks(a: SquareBatch, field: Field, tile: Microkernel, *, is_whole: bool) -> ColumnBlocks:
    size = width = round_up(a.n, field.lanes)
    if not is_whole:
        width = next((d for most, d in BLOCK_DEPTHS if a.n <= most), DEEPEST_BLOCK) // a.parts
    return ColumnBlocks(
        size,
        ceil_div(size, width),
        width,
        pitch=odd_lines(width // field.lanes * field.nbytes),
        line_pitch=odd_lines(size // field.lanes * field.nbytes),
        upper_pitch=odd_lines(width * a.parts * tile.panel_row_bytes),
    )


def _shared_steps(
    a: SquareBatch, blocks: ColumnBlocks, nanoseconds: float, then: FollowUp, threads: int
) -> tuple[Step, Step]:
    """The steps of the blocked strategy when threads share each matrix."""
    tasks = ATTEMPTS * blocks.count * (blocks.count + 1) // 2 + then.parts
    longest = max(nanoseconds * 3 / blocks.count**2, then.nanoseconds / max(then.parts, 1))
    task = f"{blocks.width} columns, read or updated once"
    return RESET, Step("factor", task, a.batch * tasks, longest, threads, ordered=True)


def _block_regions(
    a: SquareBatch,
    field: Field,
    blocks: ColumnBlocks,
    tile: Microkernel,
    then: FollowUp,
    threads_share: bool,
) -> tuple[Region, ...]:
    """The regions of one matrix's state, and of each thread's scratch."""
    size, itemsize = blocks.size, a.real.itemsize
    state = {
        "matrix": max(blocks.count * size * blocks.pitch, rook_pivoting.buffer_bytes(a)),
        "pivots": size * a.computed.nbytes,
        "exponents": size * itemsize,
        "weights": size * itemsize,
        "row sizes": size * itemsize,
        "swaps": size * WORD,
        "retry": COUNTER_BYTES + 2 * a.n * WORD * (blocks.count > 1),
        **then.state,
    }
    scratch = {
        "lines": field.lanes * blocks.line_pitch,
        "spent": size * itemsize,
        "order": size * WORD,
        "position of": size * WORD,
        "multipliers": blocks.width * field.nbytes,
        **then.scratch,
    }
    if blocks.count > 1:
        state["lower"] = LOWER_COPIES * size * tile.row_pitch
        state["progress"] = (blocks.count + 1) * COUNTER_BYTES
        scratch["upper"] = blocks.width * a.parts // tile.columns * blocks.upper_pitch
    return regions_of(state, per_thread=not threads_share) + regions_of(scratch)
