"""The strategy, from n and the dtype alone, and its buffers."""

from dataclasses import dataclass

from dynops.compiler.microkernel import Microkernel, microkernel
from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines
from dynops.ops.logdet.cpu import rook_pivoting
from dynops.ops.logdet.cpu.field import Field
from dynops.ops.logdet.settings import LogdetSettings, resolve
from dynops.runtime.cpu.dispatch import COUNTER_BYTES
from dynops.runtime.cpu.steps import ABANDON
from dynops.runtime.cpu.tiling import CpuTiling, Region, Step

# Where the measured times of two strategies cross.
LANES_UP_TO = {16: 44, 8: 30, 4: 24, 2: 20, 1: 16}  # by the entries that a register holds
LANES_UP_TO_WITH_LARGE_L1 = {16: 54, 8: 44}  # for real numbers in 512 bits, measured on Zen 5
LANES_UP_TO_IN_256_BITS = {8: 38, 4: 30, 2: 20}  # 8 and 4 measured on Zen 3
LARGE_L1_BYTES = 48 << 10
# Up to this n, a bundle of real matrices mostly waits for its own chain of comparisons and
# divisions. With two registers to a vector, two chains overlap. Measured at 128 and 256 bits.
DOUBLED_UP_TO = 16
RESIDENT_UP_TO = {4: 160, 8: 80}  # by the size of a real number
PANEL_LINES = 8  # if a register holds fewer, two make a vector: shallow updates wait for stores
BLOCK_DEPTHS = ((2200, 64), (3500, 128))  # up to this n, this many real numbers
DEEPEST_BLOCK = 256
LOWER_COPIES = 2  # so that one block is factored while the one before it is in use

# Estimates. They size teams and slices, and never change a result.
FMA_NANOSECONDS = 0.35  # for a vector
LANES_FMAS = 3  # with its two selects, a lane-wise FMA takes as long as this many
STEP_NANOSECONDS = 25
TEAM_EFFICIENCY = 0.85
MAX_SOLO_NANOSECONDS = 300e6  # so that Ctrl-C is seen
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
class LogdetTiling(CpuTiling):
    settings: LogdetSettings
    field: Field
    microkernel: Microkernel
    register_bytes: int
    blocks: ColumnBlocks
    is_team: bool


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> LogdetTiling:
    p = resolve(call, outputs)
    lanes, registers = device.lanes(p.real.itemsize), microkernel(p.real, device)
    nanoseconds = FMA_NANOSECONDS * p.parts**2 * p.n**3 / (3 * lanes) + STEP_NANOSECONDS * p.n
    blocks, is_team = ColumnBlocks(), False
    steps: tuple[Step, ...]
    small, medium = _lanes_up_to(p, device)[lanes // p.parts], RESIDENT_UP_TO[p.real.itemsize]
    if p.n <= small:
        strategy, why = "lanes", f"n is at most {small}"
        is_doubled = p.n <= DOUBLED_UP_TO and p.parts == 1 and device.vector_bits <= 256
        field = Field.of(p.real, lanes, p.parts, 2 if is_doubled else 1)
        steps, regions = lanes_step(p, field, device)
    else:
        field = Field.of(p.real, lanes, p.parts, 2 if lanes < PANEL_LINES else 1)
        blocks = _blocks(p, field, registers, is_whole=p.n <= medium)
        strategy, why = "resident", f"n is at most {medium}"
        steps = (Step("factor", "1 matrix", p.batch, nanoseconds, device.cores),)
        if blocks.count > 1:
            strategy, why = "blocked", f"n is above {medium}"
            is_team = _team_pays(p.batch, blocks, nanoseconds, device.cores)
        if is_team:
            why += "; the threads share each matrix"
            steps = _team_steps(p, blocks, nanoseconds, device.cores)
        regions = _block_regions(p, field, blocks, registers, is_team)
    register_bytes = device.vector_registers * device.vector_bits // 8
    return LogdetTiling(
        strategy,
        why,
        steps,
        (ABANDON, *regions),
        p,
        field,
        registers,
        register_bytes,
        blocks,
        is_team,
        is_watched=p.batch * rook_pivoting.nanoseconds(p) > MAX_FALLBACK_NANOSECONDS,
    )


def _lanes_up_to(p: LogdetSettings, device: Device) -> dict[int, int]:
    if p.parts == 1 and device.vector_bits == 512 and device.l1_bytes >= LARGE_L1_BYTES:
        return LANES_UP_TO_WITH_LARGE_L1
    return LANES_UP_TO_IN_256_BITS if device.vector_bits == 256 else LANES_UP_TO


def lanes_step(
    p: LogdetSettings, field: Field, device: Device
) -> tuple[tuple[Step], tuple[Region, ...]]:
    fmas = LANES_FMAS * field.registers * p.parts**2 * (p.n**3 / 3 + 2 * p.n**2)
    nanoseconds = FMA_NANOSECONDS * fmas + STEP_NANOSECONDS * (p.n + 1)
    bundles = ceil_div(p.batch, field.lanes)
    step = Step("factor", f"{field.lanes} matrices", bundles, nanoseconds, device.cores)
    bundle_bytes = max(p.n**2 * field.nbytes, rook_pivoting.buffer_bytes(p))
    return (step,), (
        Region("bundle", bundle_bytes, True),
        Region("staging", 2 * field.nbytes, True),
    )


def _blocks(
    p: LogdetSettings, field: Field, registers: Microkernel, *, is_whole: bool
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


def _team_size(blocks: ColumnBlocks, cores: int) -> int:
    """More would mostly wait for the next block to be factored."""
    return min(cores, ceil_div(blocks.count, 3))


def _team_pays(batch: int, blocks: ColumnBlocks, nanoseconds: float, cores: int) -> bool:
    together = batch / (_team_size(blocks, cores) * TEAM_EFFICIENCY)
    return together < ceil_div(batch, cores) or nanoseconds > MAX_SOLO_NANOSECONDS


def _team_steps(
    p: LogdetSettings, blocks: ColumnBlocks, nanoseconds: float, cores: int
) -> tuple[Step, Step]:
    tasks = blocks.count * (blocks.count + 1) // 2
    longest = nanoseconds * 3 / blocks.count**2
    tile = f"{blocks.width} columns, read or updated once"
    factor = Step("factor", tile, p.batch * tasks, longest, _team_size(blocks, cores), ordered=True)
    return Step("reset", "the progress counters", 1, 0), factor


def _block_regions(
    p: LogdetSettings, field: Field, blocks: ColumnBlocks, registers: Microkernel, is_team: bool
) -> tuple[Region, ...]:
    size, itemsize = blocks.size, p.real.itemsize
    state = {
        "matrix": max(blocks.count * size * blocks.pitch, rook_pivoting.buffer_bytes(p)),
        "pivots": size * p.parts * itemsize,
        "exponents": size * itemsize,
        "swaps": size * WORD,
    }
    scratch = {
        "lines": field.lanes * blocks.line_pitch,
        "spent": size * itemsize,
        "order": size * WORD,
        "place": size * WORD,
        "multipliers": blocks.width * field.nbytes,
    }
    if blocks.count > 1:
        state["lower"] = LOWER_COPIES * size * registers.row_pitch
        state["progress"] = blocks.count * COUNTER_BYTES
        scratch["upper"] = blocks.width * p.parts // registers.columns * blocks.upper_pitch
    return (
        *(Region(name, nbytes, per_thread=not is_team) for name, nbytes in state.items()),
        *(Region(name, nbytes, per_thread=True) for name, nbytes in scratch.items()),
    )
