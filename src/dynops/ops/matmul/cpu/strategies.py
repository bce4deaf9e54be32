"""The strategies of a product: when each can run, and how it sizes its tiles and buffers.

Each strategy's function returns None if it cannot compute the product, or would be hopeless at it.
Among the others, `choice.py` takes the one that should be fastest.

`Tiles` are the threads' units of work, whereas an argument `tile` or `full` is a microkernel's
shape.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from dynops.compiler.microkernel import FMA_NANOSECONDS, MIN_SUMS, PAIRS, ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.device import Device
from dynops.core.dtypes import DType, name_of, parts
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.ops.matmul.cpu.shapes import (
    DIRECT_LINES,
    direct_tiles,
    narrow_tiles,
    reads_in_place,
    registers_in_line,
    row_unit,
    tall_microkernel,
)
from dynops.ops.matmul.settings import MatmulSettings

LEAST_LANES_SPAN = 32
MOST_LANES_RESULTS = 64  # entries in one item's result
STREAM_ROWS = 32  # above this M, `b` is packed a large block at a time
TRANSPOSING_LINES = 4  # for so many lines of sums, `b`'s columns can go straight into them
STREAM_PANELS = 8  # in a block
SLAB_ROWS, LEAST_SLAB_ROWS = 32, 8  # of a `b` in place: more save stores, fewer suit memory
SLAB_BYTES = 16 << 10  # of one that is transposed, or that has short rows
L2_SHARES = 4  # a packed block of `b` takes one, and the next, on its way in, another
NARROW_ROWS, NARROW_COLUMNS = 4 * ROWS, 64  # the least M, and the greatest N
LONG_DEPTH = 64  # two cache lines of 16-bit numbers
PAIRED_ROWS = 5  # from this M, putting bfloat16 in pairs pays
SHALLOW = 4  # with so many times as many rows as K, writing the result is most of the work
DIRECT_SIDE = 128  # with a larger result and a long K, packing always pays
DIRECT_ROWS = 24  # the least in a tile, where a buffer limits it

COPY_FMAS = 8  # copying a vector of `a` or `b` takes as long as this many FMAs
TILE_NANOSECONDS = 10
STRAGGLER = 0.03  # how much of a tile's time the last thread is expected to lag
MAX_TILE_NANOSECONDS = 300e6  # so that Ctrl-C is seen

MAX_SUMS_BYTES = 4 << 20  # larger tiles would save under 1% of the time


class Tiles(NamedTuple):
    """A strategy's choices. A pitch is the bytes between a buffer's rows, or `b`'s panels."""

    strategy: str
    why: str
    registers: Microkernel
    tile_m: int
    tile_n: int
    buffers: dict[str, int]  # bytes, for each thread
    block_n: int = 0  # columns of `b` packed at once
    a_pitch: int = 0
    b_pitch: int = 0
    sums_pitch: int = 0
    span: int = 0  # how much of K is copied at once
    slab: int = 0  # how much of K a microkernel takes at once
    heights: tuple[int, ...] = ()  # the numbers of rows that have a microkernel
    family: int = 0  # which of `DIRECT_LINES` a direct tile belongs to


def _share(count: int, pieces: int, unit: int) -> int:
    """The size, in whole units, of each of that many nearly equal parts."""
    return round_up(ceil_div(count, pieces), unit)


def estimate(m: int, n: int, k: int, registers: Microkernel) -> float:
    """The estimated nanoseconds of an m x n x k tile."""
    lanes = registers.per_vector
    vectors = ceil_div(n, lanes)
    fmas = registers.parts * m * vectors * k + COPY_FMAS * (k * (m / lanes + vectors) + m * vectors)
    return TILE_NANOSECONDS + FMA_NANOSECONDS * fmas


def _parts_wanted(p: MatmulSettings, threads: int) -> int:
    """Into how many parts to cut an item, when cutting costs next to nothing."""
    return 1 if threads == 1 else ceil_div(8 * threads, p.batch)


def _parts_for_ctrl_c(m: int, n: int, k: int, tile: Microkernel) -> int:
    """Into how many parts to cut a product, so that none keeps Ctrl-C waiting."""
    return 1 + math.floor(estimate(m, n, k, tile) / MAX_TILE_NANOSECONDS)


def is_paired(p: MatmulSettings, device: Device) -> bool:
    """Whether `a` and `b` go into bfloat16 pairs, for the dot instruction."""
    both = all(name_of(m.dtype) == "bfloat16" and m.dtype.isnative for m in (p.a, p.b))
    return device.dots_bfloat16 and both and (p.packed or p.m >= PAIRED_ROWS) and p.k > 0


def bundles(p: MatmulSettings, chunks: int, tile: Microkernel) -> tuple[int, int]:
    """Along the innermost batch axis, the number of items of full depth and of all the bundles."""
    is_ragged = chunks > 1 and p.k % p.chunk != 0
    whole = p.axes[-1].length - is_ragged
    return whole, ceil_div(whole, tile.columns) + is_ragged


def count_tiles(p: MatmulSettings, chunks: int, tiles: Tiles) -> int:
    """How many units of work a product has."""
    if tiles.strategy == "lanes":
        return p.batch // p.axes[-1].length * bundles(p, chunks, tiles.registers)[1]
    return p.batch * ceil_div(p.m, tiles.tile_m) * ceil_div(p.n, tiles.tile_n)


def _lanes(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles | None:
    if p.packed or not (p.axes and k) or p.m * p.n > MOST_LANES_RESULTS:
        return None
    size, span = tile.sums_row_bytes, p.chunk
    while span > LEAST_LANES_SPAN and (p.m + p.n) * span * size > device.l2_bytes // 2:
        span //= 2
    span = min(span, k)
    buffers = {"a buffer": p.m * span * size, "b buffer": p.n * span * size}
    buffers |= {"partial": tile.parts * p.m * p.n * size, "sums": p.m * p.n * size}
    why = "one result would not fill the vectors"
    return Tiles("lanes", why, tile, p.m, p.n, buffers, span=span)


@opaque
@functools.lru_cache(1024)
def _direct_tile(m: int, n: int, lines: int, full: Microkernel, a: DType) -> int:
    """The index of the register tile that covers an m x n result in the fewest cycles."""

    def cycles(tile: Microkernel) -> float:
        registers = registers_in_line(tile, full)
        loads = tile.vectors + tile.lines * (1 + (a != full.stored and registers == 1))
        step = max(MIN_SUMS, tile.lines * registers, loads) + loads / 2
        return ceil_div(m, tile.rows) * ceil_div(n, tile.columns) * step

    tiles = direct_tiles(full, lines)
    fitting = (tile for tile in tiles if tile.per_vector <= n)
    return tiles.index(min(fitting, key=cycles))


class _Copies(NamedTuple):
    """Which matrices the direct strategy takes through a buffer."""

    a: bool
    b: bool
    c: bool


def _direct_pitch(entries: int, full: Microkernel) -> int:
    """The bytes between rows of a buffer for `b` or the sums. Short ones stay close together."""
    nbytes = round_up(entries * full.itemsize, full.vector.nbytes)
    return odd_lines(nbytes) if nbytes > 2 * CACHE_LINE else nbytes


def _direct_sides(
    p: MatmulSettings,
    k: int,
    tiles: tuple[Microkernel, Microkernel],
    copies: _Copies,
    device: Device,
    threads: int,
) -> tuple[int, int]:
    """The rows and columns of a unit of work. `tiles` are the register tile and the usual one."""
    tile, full = tiles
    size, depth, is_deep = full.itemsize, min(max(k, 1), p.chunk), k > p.chunk
    # A buffer that is used once should stay in L1. One that is used again and again may fill L2.
    near, far = device.l1_bytes // 2, device.l2_bytes // L2_SHARES
    for_b = near if copies.b and p.m <= STREAM_ROWS else far
    for_rows = far // 2 if is_deep else near
    for_ctrl_c = _parts_for_ctrl_c(p.m, p.n, k, full)
    wanted = max(_parts_wanted(p, threads), for_ctrl_c)

    widest = for_b // (depth * size)
    if copies.c:
        widest = min(widest, for_rows // (min(p.m, DIRECT_ROWS) * size))
    # Threads share out the larger operand, unless the result is far larger and should stay in rows.
    by_columns = p.m < min(p.n, SHALLOW * max(k, tile.rows))
    across = max(ceil_div(p.n, max(widest, tile.columns)), wanted if by_columns else 1)
    tile_n = min(_share(p.n, across, tile.columns), p.n)

    pitch = _direct_pitch(tile_n, full)
    row_bytes = max(copies.a * round_up(depth * size, full.vector.nbytes), copies.c * pitch)
    tallest = max(for_rows // row_bytes, tile.rows) if row_bytes else p.m
    if is_deep and p.a.has_dense_rows and not copies.b and k * pitch <= far:
        tallest = tile.rows  # `b` stays in the cache, so the rows of `a` are read from end to end
    if copies.b:  # each run of tiles copies it anew
        wanted = max(ceil_div(threads, p.batch), for_ctrl_c)
    down = max(ceil_div(p.m, tallest), ceil_div(wanted, ceil_div(p.n, tile_n)))
    return min(_share(p.m, down, tile.rows), p.m), tile_n


def _direct(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int
) -> Tiles | None:
    if p.packed or (k > p.chunk and min(p.m, p.n) > DIRECT_SIDE):
        return None
    lines = next((each for each in DIRECT_LINES if p.m * full.parts <= each), DIRECT_LINES[-1])
    tile = direct_tiles(full, lines)[_direct_tile(p.m, p.n, lines, full, p.a.dtype)]
    copies = _Copies(
        a=not reads_in_place(tile, full, p.a.dtype),
        b=not p.b.has_dense_rows or parts(p.b.dtype) != full.parts,
        c=k > p.chunk or bool(p.bias) or not p.c.has_dense_rows,
    )
    tile_m, tile_n = _direct_sides(p, k, (tile, full), copies, device, threads)
    depth, pitch = min(max(k, 1), p.chunk), _direct_pitch(tile_n, full)
    a_pitch = round_up(depth * full.itemsize, full.vector.nbytes)
    buffers = {
        "a buffer": copies.a * tile_m * a_pitch,
        "b buffer": copies.b * depth * pitch,
        "partial": (k > p.chunk) * tile_m * pitch,
        "sums": copies.c * tile_m * pitch,
    }
    tiles = Tiles("direct", "packing would not pay", tile, tile_m, tile_n, buffers, family=lines)
    return tiles._replace(a_pitch=a_pitch, b_pitch=pitch, sums_pitch=pitch)


def _microkernel_for(
    p: MatmulSettings, tile: Microkernel, device: Device, in_place: bool
) -> Microkernel:
    """The microkernel for the numbers as they are in a slab."""
    if is_paired(p, device) and not in_place:
        return replace(tile, stored=PAIRS, paired=True)
    if p.packed and name_of(p.b.dtype) == "bfloat16":
        return replace(tile, stored=PAIRS)
    return replace(tile, stored=p.b.dtype if in_place or p.packed else p.dtype)


def _stream(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int, *, in_place: bool
) -> Tiles | None:
    tile = tall_microkernel(full)
    by_rows, by_columns = p.b.has_dense_rows, p.b.transposed.has_dense_rows
    if p.m > STREAM_ROWS or not (p.packed or by_rows or by_columns):
        return None
    if in_place and not by_rows and p.n < tile.columns:  # it cannot step back, so columns repeat
        tile = replace(tile, vectors=1)
    width, rows, size = tile.columns, round_up(p.m, row_unit(tile)), tile.itemsize
    transposing = TRANSPOSING_LINES // tile.parts
    is_readable = not p.packed and (p.n >= width or not by_rows) and parts(p.b.dtype) == tile.parts
    if in_place and not (is_readable and (by_rows or p.m <= transposing)):
        return None
    heights = (*range(1, full.rows), *range(full.rows, tile.rows + 1, 2 // tile.parts))
    registers = _microkernel_for(p, tile, device, in_place)
    step_bytes = registers.panel_row_bytes // (1 + (registers.stored == PAIRS))

    widest = max(1, tile_budget(device) // 4 // (rows * width * size)) * width
    least = max(ceil_div(p.n, widest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_n = _share(p.n, round_up(least, threads // math.gcd(threads, p.batch)), width)
    if p.packed:
        strategy, span, slab = "stream panels", p.chunk, p.chunk
        block_n = STREAM_PANELS * width
    elif by_rows:
        strategy = "stream rows"
        slab = p.chunk if not in_place else SLAB_ROWS if p.m > 2 else LEAST_SLAB_ROWS
        while slab < p.chunk and 2 * slab * tile_n * p.b.dtype.itemsize <= SLAB_BYTES:
            slab *= 2
        span = slab
        panels = min(STREAM_PANELS, max(1, device.l2_bytes // 2 // (p.chunk * step_bytes)))
        block_n = tile_n if in_place else panels * width
    else:
        strategy, block_n = "stream columns", width
        heights = heights[:transposing] if in_place else heights
        slab = p.chunk if in_place else min(p.chunk, SLAB_BYTES // step_bytes)
        chunks_of_a = max(1, tile_budget(device) // 2 // (rows * tile.row_pitch))
        span = min(round_up(max(k, 1), p.chunk), chunks_of_a * p.chunk)
    sums_pitch, b_pitch = odd_lines(tile_n * size), odd_lines(slab * step_bytes)
    buffers = {
        "a buffer": ceil_div(span, p.chunk) * rows * tile.row_pitch,
        "b buffer": 0 if p.packed or in_place else block_n // width * b_pitch,
        "partial": tile.parts * rows * sums_pitch * (slab < p.chunk),
        "sums": rows * sums_pitch,
    }
    why = f"with {p.m} x {k} on the left, b is read once, in its own order"
    pitches = tile.row_pitch, 0 if p.packed else b_pitch, sums_pitch
    return Tiles(
        strategy, why, registers, rows, tile_n, buffers, block_n, *pitches, span, slab, heights
    )


def _narrow(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int
) -> Tiles | None:
    # Its ragged ends need the least M and K.
    is_narrow = p.m >= NARROW_ROWS and p.n <= NARROW_COLUMNS and p.k >= LONG_DEPTH
    if p.packed or full.parts > 1 or not (is_narrow and p.a.has_dense_rows):
        return None
    tile = next((x for x in narrow_tiles(full) if x.interleaved * p.n <= x.columns), full)
    row_bytes = round_up(p.n, tile.columns) * p.dtype.itemsize
    span = min(
        max(1, device.l2_bytes // 2 // (p.chunk * row_bytes)) * p.chunk, round_up(k, p.chunk)
    )
    tallest = device.l2_bytes // 4 // row_bytes
    least = max(ceil_div(p.m, tallest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_m = _share(p.m, round_up(least, threads // math.gcd(threads, p.batch)), NARROW_ROWS)
    b_pitch = odd_lines(span * tile.panel_row_bytes + full.panel_row_bytes)  # padding is that wide
    buffers = {
        "a buffer": tile.rows * tile.row_pitch,
        "b buffer": ceil_div(p.n, tile.columns) * b_pitch,
        "sums": tile_m * row_bytes // tile.interleaved,
        "least": tile.vector.nbytes,
    }
    return Tiles(
        "narrow",
        f"b has only {p.n} columns, so a is read once, along its rows",
        replace(tile, paired=is_paired(p, device) and p.k % 2 == 0),
        tile_m,
        p.n,
        buffers,
        b_pitch=b_pitch,
        sums_pitch=row_bytes // tile.interleaved,
        span=span,
    )


def _blocked(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int
) -> Tiles | None:
    if p.packed and p.m <= STREAM_ROWS:  # streaming is then the same loops, sized for few rows
        return None
    tile = tall_microkernel(full)
    itemsize, depth, unit = p.dtype.itemsize, min(max(k, 1), p.chunk), row_unit(tile)
    rows, budget = round_up(p.m, unit), tile_budget(device)
    tile_m, tile_n = _blocked_sides(p.batch, rows, p.n, k, tile, budget, threads)
    registers = _microkernel_for(p, tile, device, False)
    in_a_step = 1 + (registers.stored == PAIRS)
    panel_pitch = odd_lines(ceil_div(depth, in_a_step) * registers.panel_row_bytes)
    panel_bytes = p.chunk // in_a_step * registers.panel_row_bytes
    widest = max(1, device.l2_bytes // L2_SHARES // panel_bytes) * tile.columns
    block_n = _share(tile_n, ceil_div(tile_n, widest), tile.columns)
    sums_pitch = odd_lines(tile_n * itemsize)
    keeps_a = block_n < tile_n or not p.a.has_dense_rows or registers.paired
    buffers = {
        "a buffer": (tile_m if keeps_a else tile.rows) * tile.row_pitch,
        "b buffer": 0 if p.packed else block_n // tile.columns * panel_pitch,
        "partial": 0,
        "sums": (tile_m if k > p.chunk else tile.rows) * sums_pitch,
    }
    why = "b is packed already" if p.packed else "b is used often enough to be worth packing"
    pitches = keeps_a * tile.row_pitch, 0 if p.packed else panel_pitch, sums_pitch
    heights = unit, 2 * unit, tile.rows
    return Tiles(
        "blocked",
        why,
        registers,
        tile_m,
        tile_n,
        buffers,
        block_n,
        *pitches,
        p.chunk,
        p.chunk,
        heights,
    )


def tile_budget(device: Device) -> int:
    """The bytes for a thread's rows of `a` and its sums together: its share of the outer caches."""
    return min(max(device.l2_bytes, device.l3_bytes // (2 * device.cores)), MAX_SUMS_BYTES)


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
        tile_m = _share(m, parts_m, row_unit(tile))
        widest = (budget // tile_m - row_of_a) // tile.sums_row_bytes * tile.columns
        down = batch * ceil_div(m, tile_m)
        fewest = max(ceil_div(n, widest), _parts_for_ctrl_c(tile_m, n, k, tile))
        rounds = ceil_div(down * fewest, threads)
        for parts_n in {max(fewest, (rounds + more) * threads // down) for more in range(3)}:
            tile_n = _share(n, parts_n, tile.columns)
            turns = ceil_div(down * ceil_div(n, tile_n), threads) + STRAGGLER * (threads > 1)
            options.append((turns * estimate(tile_m, tile_n, k, tile), tile_m, tile_n))
    return min(options)[1:]


Strategy = Callable[[MatmulSettings, int, Microkernel, Device, int], Tiles | None]

STRATEGIES: tuple[Strategy, ...] = (
    _direct,
    _lanes,
    _narrow,
    functools.partial(_stream, in_place=True),
    functools.partial(_stream, in_place=False),
    _blocked,
)
