"""The microkernel of the blocked and streaming strategies, and the sizes of their loops.

The module `cpu/blocked.py` says what spans, blocks and slabs are.
"""

import functools
from dataclasses import replace

from dynops.compiler.microkernel import PAIRS, ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.device import Device
from dynops.core.dtypes import name_of, parts
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.ops.matmul.cpu.sizing.tiles import (
    FEW_ROWS,
    L2_SHARES,
    Job,
    Tiles,
    part_length,
    parts_for_ctrl_c,
    rough_nanoseconds,
)

TRANSPOSING_LINES = 4  # for so many lines of sums, `b`'s columns can go straight into them
STREAM_PANELS = 8  # in a block
SLAB_ROWS, LEAST_SLAB_ROWS = 32, 8  # of a `b` in place: more save stores, fewer suit memory
SLAB_BYTES = 16 << 10  # of one that is transposed, or that has short rows
MAX_SUMS_BYTES = 4 << 20  # larger tiles would save under 1% of the time
STRAGGLER = 0.03  # how much of a tile's time the last thread is expected to lag


@functools.cache
def tall_microkernel(full: Microkernel) -> Microkernel:
    """The register tile of the blocked and streaming strategies.

    With 512 bits it has twelve rows, which fetch and convert half as much of `b` as six would.
    """
    has_512_bits = full.vector.nbytes == CACHE_LINE
    return replace(full, vectors=2, rows=2 * full.rows) if has_512_bits else full


def reach(tile: Microkernel, rows: int) -> int:
    """How many panels so many rows take at once. More hide more latency, of FMAs and of memory."""
    has_32_registers = tile.vector.nbytes == CACHE_LINE or tile.vectors > 2
    most_sums = ROWS * (4 if has_32_registers else 2)
    return 1 << (most_sums // (tile.parts * rows * tile.vectors)).bit_length() - 1


def row_unit(tile: Microkernel) -> int:
    """The number of which every group of rows but the last is a multiple."""
    return tile.rows // 3


def tile_budget(device: Device) -> int:
    """The bytes for a thread's rows of `a` and its sums together: its share of the outer caches."""
    return min(max(device.l2_bytes, device.l3_bytes // (2 * device.cores)), MAX_SUMS_BYTES)


def _microkernel_for(job: Job, tile: Microkernel, in_place: bool) -> Microkernel:
    """The microkernel for the numbers as they are in a slab."""
    p = job.settings
    if job.is_paired and not in_place:
        return replace(tile, stored=PAIRS, paired=True)
    if p.packed and name_of(p.b.dtype) == "bfloat16":
        return replace(tile, stored=PAIRS)
    return replace(tile, stored=p.b.dtype if in_place or p.packed else p.dtype)


def size_stream(job: Job, *, in_place: bool) -> Tiles | None:
    """Size a single pass of a few rows over `b`, which is read in place or else packed."""
    p, tile, budget = job.settings, tall_microkernel(job.full), tile_budget(job.device)
    by_rows, transposing_rows = p.b.has_dense_rows, TRANSPOSING_LINES // tile.parts
    if p.m > FEW_ROWS or not (p.packed or by_rows or p.b.transposed.has_dense_rows):
        return None
    if in_place:
        fits_registers = p.n >= tile.columns if by_rows else p.m <= transposing_rows
        if p.packed or parts(p.b.dtype) != tile.parts or not fits_registers:
            return None
        if p.n < tile.columns:  # a ragged panel cannot step back, so its last column repeats
            tile = replace(tile, vectors=1)
    width, rows, size = tile.columns, round_up(p.m, row_unit(tile)), tile.itemsize
    heights = (*range(1, job.full.rows), *range(job.full.rows, tile.rows + 1, 2 // tile.parts))
    registers = _microkernel_for(job, tile, in_place)
    row_bytes = registers.panel_row_bytes // (1 + (registers.stored == PAIRS))  # of `b`, in a panel

    # The sums take up to a quarter of the budget, and the rows of `a` up to half.
    widest = max(1, budget // 4 // (rows * width * size)) * width
    tile_n = part_length(p.n, job.even_parts(ceil_div(p.n, widest), tile), width)
    if p.packed:
        strategy, span, slab, block_n = "stream panels", p.chunk, p.chunk, STREAM_PANELS * width
    elif by_rows:
        slab = p.chunk if not in_place else SLAB_ROWS if p.m > 2 else LEAST_SLAB_ROWS
        while slab < p.chunk and 2 * slab * tile_n * p.b.dtype.itemsize <= SLAB_BYTES:
            slab *= 2
        panels = min(STREAM_PANELS, max(1, job.device.l2_bytes // 2 // (p.chunk * row_bytes)))
        strategy, span, block_n = "stream rows", slab, tile_n if in_place else panels * width
    else:
        strategy, block_n = "stream columns", width
        heights = heights[:transposing_rows] if in_place else heights
        slab = p.chunk if in_place else min(p.chunk, SLAB_BYTES // row_bytes)
        chunks_of_a = max(1, budget // 2 // (rows * tile.row_pitch))
        span = min(round_up(max(job.depth, 1), p.chunk), chunks_of_a * p.chunk)

    b_pitch, sums_pitch = 0 if p.packed else odd_lines(slab * row_bytes), odd_lines(tile_n * size)
    buffers = {
        "a buffer": ceil_div(span, p.chunk) * rows * tile.row_pitch,
        "b buffer": 0 if in_place else block_n // width * b_pitch,
        "partial": tile.parts * rows * sums_pitch * (slab < p.chunk),
        "sums": rows * sums_pitch,
    }
    why = f"with {p.m} x {job.depth} on the left, b is read once, in its own order"
    pitches = tile.row_pitch, b_pitch, sums_pitch
    tiles = Tiles(strategy, why, registers, rows, tile_n, buffers, *pitches)
    return tiles._replace(block_n=block_n, span=span, slab=slab, heights=heights)


@opaque
@functools.lru_cache(1024)
def _blocked_sides(
    batch: int, m: int, n: int, k: int, tile: Microkernel, budget: int, threads: int
) -> tuple[int, int]:
    """The sides of the tile, within the budget, with which the last thread should finish first."""
    row_of_a = tile.row_pitch + 2 * CACHE_LINE  # with the most that a row of sums is padded by
    tallest = budget // (row_of_a + tile.sums_row_bytes) // tile.rows * tile.rows
    options = []
    least, most = ceil_div(m, tallest), ceil_div(m, tile.rows)
    row_parts = {*range(least, least + threads + 2), *(least << shift for shift in range(5))}
    for parts_m in {min(each, most) for each in row_parts}:
        tile_m = part_length(m, parts_m, row_unit(tile))
        widest = (budget // tile_m - row_of_a) // tile.sums_row_bytes * tile.columns
        down = batch * ceil_div(m, tile_m)
        fewest = max(ceil_div(n, widest), parts_for_ctrl_c(tile_m, n, k, tile))
        rounds = ceil_div(down * fewest, threads)
        for parts_n in {max(fewest, (rounds + more) * threads // down) for more in range(3)}:
            tile_n = part_length(n, parts_n, tile.columns)
            turns = ceil_div(down * ceil_div(n, tile_n), threads) + STRAGGLER * (threads > 1)
            options.append((turns * rough_nanoseconds(tile_m, tile_n, k, tile), tile_m, tile_n))
    return min(options)[1:]


def size_blocked(job: Job) -> Tiles | None:
    p, tile, budget = job.settings, tall_microkernel(job.full), tile_budget(job.device)
    if p.packed and p.m <= FEW_ROWS:  # streaming is then the same loops, sized for few rows
        return None
    unit, registers = row_unit(tile), _microkernel_for(job, tile, in_place=False)
    rows, rows_per_step = round_up(p.m, unit), 1 + (registers.stored == PAIRS)
    tile_m, tile_n = _blocked_sides(p.batch, rows, p.n, job.depth, tile, budget, job.threads)
    panel_bytes = p.chunk // rows_per_step * registers.panel_row_bytes
    widest = max(1, job.device.l2_bytes // L2_SHARES // panel_bytes) * tile.columns
    block_n = part_length(tile_n, ceil_div(tile_n, widest), tile.columns)

    # Unless it is kept for later blocks, each group of rows of `a` is copied over the one before.
    keeps_a = block_n < tile_n or not p.a.has_dense_rows or registers.paired
    steps = ceil_div(job.chunk_depth, rows_per_step)
    b_pitch = 0 if p.packed else odd_lines(steps * registers.panel_row_bytes)
    a_pitch, sums_pitch = keeps_a * tile.row_pitch, odd_lines(tile_n * p.dtype.itemsize)
    buffers = {
        "a buffer": (tile_m if keeps_a else tile.rows) * tile.row_pitch,
        "b buffer": block_n // tile.columns * b_pitch,
        "partial": 0,
        "sums": (tile_m if job.depth > p.chunk else tile.rows) * sums_pitch,
    }
    why = "b is packed already" if p.packed else "b is used often enough to be worth packing"
    tiles = Tiles("blocked", why, registers, tile_m, tile_n, buffers, a_pitch, b_pitch, sums_pitch)
    heights = unit, 2 * unit, tile.rows
    return tiles._replace(block_n=block_n, span=p.chunk, slab=p.chunk, heights=heights)
