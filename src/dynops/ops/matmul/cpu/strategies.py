"""Choosing a product's strategy, and sizing its tiles and buffers to the caches.

Each strategy's function returns None if it does not suit the product. The first that does is taken.

`Tiles` are the threads' units of work, whereas an argument `tile` or `full` is a microkernel's
shape.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from dynops.compiler.microkernel import CHUNK, FMA_NANOSECONDS, PAIRS, ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.device import Device
from dynops.core.dtypes import name_of
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.ops.matmul.settings import MatmulSettings

SMALL_ROWS = 4  # of the small strategy's microkernel
UNPACKED_ROWS = 128  # up to this M, packing would cost more than reading `b` from L2
SHALLOW = 16  # up to this K, a `b` of any width is read in place
SHALLOW_PANELS = 32  # the width of a tile in that case
LEAST_LANES_SPAN = 32
STREAM_ROWS = 32  # above this M, `b` is packed a large block at a time
IN_PLACE_ROWS = 12  # the same limit, for a `b` with dense rows
TRANSPOSING_ROWS = 4  # up to this M, `b`'s columns go straight from a transpose into the sums
STREAM_PANELS = 8  # in a block
SLAB_ROWS, LEAST_SLAB_ROWS = 32, 8  # of a `b` in place: more save stores, fewer suit memory
TRANSPOSED_SLAB_BYTES = 16 << 10
L2_SHARES = 4  # a packed block of `b` takes one, and the next, on its way in, another
NARROW_ROWS, NARROW_COLUMNS = 4 * ROWS, 64  # the least M, and the greatest N
NARROW_FILL = 0.7  # the least share of its lanes that a transposed product must use
LONG_DEPTH = 64  # two cache lines of 16-bit numbers
PAIRED_ROWS = 5  # from this M, putting bfloat16 in pairs pays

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
    span: int = CHUNK  # how much of K is copied at once
    slab: int = CHUNK  # how much of K a microkernel takes at once
    heights: tuple[int, ...] = ()  # the numbers of rows that have a microkernel


def choose_tiles(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles:
    return (
        _lanes(p, k, tile, device)
        or _small(p, k, tile, device, threads)
        or _narrow(p, k, tile, device, threads)
        or _stream(p, k, tall_microkernel(tile), device, threads)
        or _blocked(p, k, tall_microkernel(tile), device, threads)
    )


def _share(count: int, parts: int, unit: int) -> int:
    """The size, in whole units, of each of that many nearly equal parts."""
    return round_up(ceil_div(count, parts), unit)


def estimate(m: int, n: int, k: int, registers: Microkernel) -> float:
    """The estimated nanoseconds of an m x n x k tile."""
    lanes = registers.vector.lanes
    vectors = ceil_div(n, lanes)
    fmas = m * vectors * k + COPY_FMAS * (k * (m / lanes + vectors) + m * vectors)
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


def is_tiny(p: MatmulSettings, tile: Microkernel) -> bool:
    """Whether one result is so small that the lanes strategy would pay."""
    lanes = tile.vector.lanes
    # Otherwise the small strategy, which copies nothing, is as fast.
    pays = p.m * p.n <= SMALL_ROWS or (p.k >= LONG_DEPTH and not p.b.has_dense_rows)
    return not p.packed and p.m < NARROW_ROWS and p.n < lanes <= p.k and pays


def bundles(p: MatmulSettings, depth: int, tile: Microkernel) -> tuple[int, int]:
    """Along the innermost batch axis, the number of items of full depth and of all the bundles."""
    is_ragged = p.k % depth != 0
    whole = p.axes[-1].length - is_ragged
    return whole, ceil_div(whole, tile.columns) + is_ragged


def _lanes(p: MatmulSettings, k: int, tile: Microkernel, device: Device) -> Tiles | None:
    if not (is_tiny(p, tile) and p.axes and p.axes[-1].length >= tile.vector.lanes):
        return None
    size, span = tile.panel_row_bytes, CHUNK
    while span > LEAST_LANES_SPAN and (p.m + p.n) * span * size > device.l2_bytes // 2:
        span //= 2
    buffers = {"a buffer": p.m * span * size, "b buffer": p.n * span * size}
    buffers |= dict.fromkeys(("partial", "sums"), p.m * p.n * size)
    why = "one result would not fill the vectors"
    return Tiles("lanes", why, tile, p.m, p.n, buffers, span=span)


def _small(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles | None:
    b_pitch = round_up(p.n, tile.columns if _is_narrow(p) else tile.vector.lanes) * p.real.itemsize
    fits_l1 = max(k, 1) * b_pitch <= device.l1_bytes // 2
    needs_no_copy = p.b.has_dense_rows and p.a.dtype == p.b.dtype == p.real
    has_few_rows = (
        needs_no_copy and p.m <= UNPACKED_ROWS and k * b_pitch <= device.l2_bytes // L2_SHARES
    )
    fits = k <= CHUNK and (fits_l1 or (has_few_rows and p.m > IN_PLACE_ROWS))
    is_shallow = k <= SHALLOW and p.b.has_dense_rows and (needs_no_copy or p.m <= 2 * SMALL_ROWS)
    if p.packed or not (fits or is_shallow) or not p.c.has_dense_rows:
        return None
    tile_n = p.n if fits else SHALLOW_PANELS * tile.columns
    parts = max(_parts_wanted(p, threads), _parts_for_ctrl_c(p.m, p.n, k, tile))
    a_pitch, converts_a = round_up(max(k, 1), tile.columns) * p.real.itemsize, p.a.dtype != p.real
    if converts_a:
        parts = max(parts, ceil_div(p.m * a_pitch, device.l1_bytes // 2))
    sums_pitch = tile_n * p.real.itemsize * bool(p.bias)
    parts = max(parts, ceil_div(p.m * sums_pitch, device.l1_bytes // 2))
    tile_m = min(_share(p.m, parts, 2 * SMALL_ROWS), p.m)
    b_bytes = k * b_pitch + tile.panel_row_bytes  # padding is that wide
    buffers = {
        "a buffer": converts_a * tile_m * a_pitch,
        "b buffer": 0 if p.b.has_dense_rows else b_bytes,
    }
    buffers["sums"] = tile_m * sums_pitch
    why = (
        "b stays in L1" if fits_l1 or not fits else "b stays in L2, and is too little used to pack"
    )
    return Tiles("small", why, tile, tile_m, tile_n, buffers, 0, a_pitch, b_pitch, sums_pitch)


def tall_microkernel(full: Microkernel) -> Microkernel:
    """The tile of the blocked and streaming strategies.

    With 512 bits it has twelve rows, which fetch and convert half as much of `b` as six would.
    """
    return replace(full, vectors=2, rows=2 * ROWS) if full.vector.nbytes == CACHE_LINE else full


def row_unit(tile: Microkernel) -> int:
    """The number of which every group of rows but the last is a multiple."""
    return tile.rows // 3


def _microkernel_for(
    p: MatmulSettings, tile: Microkernel, device: Device, in_place: bool
) -> Microkernel:
    """The microkernel for the numbers as they are in a slab."""
    if is_paired(p, device):
        return replace(tile, stored=PAIRS, paired=True)
    if p.packed and name_of(p.b.dtype) == "bfloat16":
        return replace(tile, stored=PAIRS)
    return replace(tile, stored=p.b.dtype if in_place or p.packed else p.real)


def _stream(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles | None:
    by_rows, by_columns = p.b.has_dense_rows, p.b.transposed.has_dense_rows
    most_rows = STREAM_ROWS if p.packed else IN_PLACE_ROWS if by_rows else by_columns * STREAM_ROWS
    if p.m > most_rows:
        return None
    width, rows, size = tile.columns, round_up(p.m, row_unit(tile)), p.real.itemsize
    heights = (*range(1, ROWS), *range(ROWS, tile.rows + 1, 2))
    in_place = not p.packed and not is_paired(p, device) and p.n >= width
    in_place = in_place and (by_rows or p.m <= TRANSPOSING_ROWS)
    registers = _microkernel_for(p, tile, device, in_place)
    step_bytes = registers.panel_row_bytes // (1 + (registers.stored == PAIRS))

    widest = max(1, tile_budget(device) // 4 // (rows * width * size)) * width
    least = max(ceil_div(p.n, widest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_n = _share(p.n, round_up(least, threads // math.gcd(threads, p.batch)), width)
    if p.packed:
        strategy, span, slab = "stream panels", CHUNK, CHUNK
        block_n = STREAM_PANELS * width
    elif by_rows:
        strategy = "stream rows"
        span = slab = CHUNK if not in_place else SLAB_ROWS if p.m > 2 else LEAST_SLAB_ROWS
        panels = min(STREAM_PANELS, max(1, device.l2_bytes // 2 // (CHUNK * step_bytes)))
        block_n = tile_n if in_place else panels * width
    else:
        strategy, block_n = "stream columns", width
        heights = heights[:TRANSPOSING_ROWS] if in_place else heights
        slab = CHUNK if in_place else min(CHUNK, TRANSPOSED_SLAB_BYTES // step_bytes)
        chunks_of_a = max(1, tile_budget(device) // 2 // (rows * tile.row_pitch))
        span = min(round_up(max(k, 1), CHUNK), chunks_of_a * CHUNK)
    sums_pitch, b_pitch = odd_lines(tile_n * size), odd_lines(slab * step_bytes)
    buffers = {
        "a buffer": ceil_div(span, CHUNK) * rows * tile.row_pitch,
        "b buffer": 0 if p.packed or in_place else block_n // width * b_pitch,
        "partial": rows * sums_pitch * (slab < CHUNK),
        "sums": rows * sums_pitch,
    }
    why = f"with {p.m} x {k} on the left, b is read once, in its own order"
    pitches = tile.row_pitch, 0 if p.packed else b_pitch, sums_pitch
    return Tiles(
        strategy, why, registers, rows, tile_n, buffers, block_n, *pitches, span, slab, heights
    )


def _is_narrow(p: MatmulSettings) -> bool:
    """Whether a product suits the narrow strategy, whose ragged ends need its least M and K."""
    is_tall = p.m > max(p.n, NARROW_ROWS - 1)
    return is_tall and p.n <= NARROW_COLUMNS and p.k >= LONG_DEPTH and p.a.has_dense_rows


def narrow_tiles(full: Microkernel) -> list[Microkernel]:
    """The narrow strategy's tiles, widest last. Narrower ones have more rows, for enough sums."""
    sums, widths = ROWS * full.vectors, range(1, full.vectors + 1)
    tiles = [replace(full, vectors=v, rows=min(2 * ROWS, sums // v)) for v in widths]
    return [replace(tiles[0], interleaved=2), *tiles]


def _narrow_tile(n: int, full: Microkernel) -> Microkernel:
    return next((each for each in narrow_tiles(full) if each.interleaved * n <= each.columns), full)


def narrow_pays(p: MatmulSettings, full: Microkernel) -> bool:
    """Whether the narrow strategy would fill enough lanes to be worth transposing a product for."""
    tile = _narrow_tile(p.n, full)
    return _is_narrow(p) and p.n >= NARROW_FILL * round_up(p.n, tile.columns // tile.interleaved)


def _narrow(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int
) -> Tiles | None:
    if p.packed or not _is_narrow(p):
        return None
    tile = _narrow_tile(p.n, full)
    row_bytes = round_up(p.n, tile.columns) * p.real.itemsize
    span = min(max(1, device.l2_bytes // 2 // (CHUNK * row_bytes)) * CHUNK, round_up(k, CHUNK))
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


def _blocked(p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int) -> Tiles:
    itemsize, depth, unit = p.real.itemsize, min(max(k, 1), CHUNK), row_unit(tile)
    rows, budget = round_up(p.m, unit), tile_budget(device)
    tile_m, tile_n = _blocked_sides(p.batch, rows, p.n, k, tile, budget, threads)
    registers = _microkernel_for(p, tile, device, False)
    in_a_step = 1 + (registers.stored == PAIRS)
    panel_pitch = odd_lines(ceil_div(depth, in_a_step) * registers.panel_row_bytes)
    panel_bytes = CHUNK // in_a_step * registers.panel_row_bytes
    widest = max(1, device.l2_bytes // L2_SHARES // panel_bytes) * tile.columns
    block_n = _share(tile_n, ceil_div(tile_n, widest), tile.columns)
    sums_pitch = odd_lines(tile_n * itemsize)
    keeps_a = block_n < tile_n or not p.a.has_dense_rows or registers.paired
    buffers = {
        "a buffer": (tile_m if keeps_a else tile.rows) * tile.row_pitch,
        "b buffer": 0 if p.packed else block_n // tile.columns * panel_pitch,
        "partial": 0,
        "sums": (tile_m if k > CHUNK else tile.rows) * sums_pitch,
    }
    why = "b is packed already" if p.packed else "b is used often enough to be worth packing"
    pitches = keeps_a * tile.row_pitch, 0 if p.packed else panel_pitch, sums_pitch
    heights = unit, 2 * unit, tile.rows
    return Tiles(
        "blocked", why, registers, tile_m, tile_n, buffers, block_n, *pitches, heights=heights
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
    for parts_m in {min(parts, most) for parts in row_parts}:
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
