"""The first strategy that suits a product, with its tiles and buffers."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from dynops.compiler.microkernel import CHUNK, FMA_NANOSECONDS, ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.device import Device
from dynops.core.dtypes import name_of
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, odd_lines
from dynops.ops.matmul.settings import MatmulSettings

SMALL_ROWS = 4  # of the small strategy's microkernel
SHALLOW = 16  # up to this K, a b of any width is read in place, so many panels at a time:
SHALLOW_PANELS = 32
LEAST_LANES_SPAN = 32
STREAM_STEPS = 4  # along K, in a piece of b
STREAM_ROWS = {16: 12, 32: 20}  # by the number of registers; above these, packing b pays
STREAM_ROWS_TRANSPOSED = 4
STREAM_SPAN = 16 * CHUNK
NARROW_ROWS, NARROW_COLUMNS = 4 * ROWS, 64  # the least, and the most
NARROW_FILL = 0.7
LONG_DEPTH = 64  # two cache lines of halves
PAIRED_ROWS, PAIRED_ROWS_PACKED = 5, 24  # from here, putting bfloat16 in pairs pays

COPY_FMAS = 8  # copying a vector of a or b takes as long as this many
TILE_NANOSECONDS = 10
STRAGGLER = 0.03  # how much of a tile's time the last thread is expected to lag
MAX_TILE_NANOSECONDS = 300e6  # so that Ctrl-C is seen

MAX_SUMS_BYTES = 4 << 20  # larger tiles would save under 1% of the time


class Tiles(NamedTuple):
    strategy: str
    why: str
    tile_m: int
    tile_n: int
    buffers: dict[str, int]  # bytes, for each thread
    block_n: int = 0  # columns of b packed at once
    a_pitch: int = 0
    b_pitch: int = 0
    sums_pitch: int = 0
    span: int = CHUNK  # how much of K is copied at once
    registers: Microkernel | None = None  # where the strategy has several
    is_paired: bool = False


def choose_tiles(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles:
    return (
        _lanes(p, k, tile, device)
        or _small(p, k, tile, device, threads)
        or _stream(p, k, tile, device, threads)
        or _narrow(p, k, tile, device, threads)
        or _blocked(p, k, tile, device, threads)
    )


def _round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def _share(count: int, parts: int, unit: int) -> int:
    """The size, in whole units, of each of that many nearly equal parts."""
    return _round_up(ceil_div(count, parts), unit)


def estimate(m: int, n: int, k: int, registers: Microkernel) -> float:
    """In nanoseconds."""
    lanes = registers.vector.lanes
    vectors = ceil_div(n, lanes)
    fmas = m * vectors * k + COPY_FMAS * (k * (m / lanes + vectors) + m * vectors)
    return TILE_NANOSECONDS + FMA_NANOSECONDS * fmas


def _parts_wanted(p: MatmulSettings, threads: int) -> int:
    """Into how many parts to cut an item, when cutting costs next to nothing."""
    return 1 if threads == 1 else ceil_div(8 * threads, p.batch)


def _parts_for_ctrl_c(m: int, n: int, k: int, tile: Microkernel) -> int:
    return 1 + math.floor(estimate(m, n, k, tile) / MAX_TILE_NANOSECONDS)


def _is_paired(p: MatmulSettings, device: Device) -> bool:
    both = all(name_of(m.dtype) == "bfloat16" and m.dtype.isnative for m in (p.a, p.b))
    least = PAIRED_ROWS_PACKED if p.packed else PAIRED_ROWS
    return device.dots_bfloat16 and both and p.m >= least and p.k > 0


def is_tiny(p: MatmulSettings, tile: Microkernel) -> bool:
    lanes = tile.vector.lanes
    # Otherwise the small strategy, which copies nothing, is as fast.
    pays = p.m * p.n <= SMALL_ROWS or (p.k >= LONG_DEPTH and not p.b.has_dense_rows)
    return not p.packed and p.m < NARROW_ROWS and p.n < lanes <= p.k and pays


def bundles(p: MatmulSettings, depth: int, tile: Microkernel) -> tuple[int, int]:
    """Along the innermost batch axis: the items of full depth, and all the bundles."""
    is_ragged = p.k % depth != 0
    whole = p.axes[-1].length - is_ragged
    return whole, ceil_div(whole, tile.columns) + is_ragged


def _lanes(p: MatmulSettings, k: int, tile: Microkernel, device: Device) -> Tiles | None:
    if not (is_tiny(p, tile) and p.axes and p.axes[-1].length >= tile.vector.lanes):
        return None
    size, span = tile.panel_row_bytes, CHUNK
    while span > LEAST_LANES_SPAN and (p.m + p.n) * span * size > device.l2_bytes // 2:
        span //= 2
    buffers = {"a": p.m * span * size, "b": p.n * span * size}
    buffers |= dict.fromkeys(("partial", "sums"), p.m * p.n * size)
    return Tiles("lanes", "one result would not fill the vectors", p.m, p.n, buffers, span=span)


def _small(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles | None:
    b_pitch = _round_up(p.n, tile.columns if _is_narrow(p) else tile.vector.lanes) * p.real.itemsize
    fits = k <= CHUNK and max(k, 1) * b_pitch <= device.l1_bytes // 2
    is_shallow = k <= SHALLOW and p.m <= 2 * SMALL_ROWS and p.b.has_dense_rows
    if p.packed or not (fits or is_shallow) or not p.c.has_dense_rows:
        return None
    tile_n = p.n if fits else SHALLOW_PANELS * tile.columns
    parts = max(_parts_wanted(p, threads), _parts_for_ctrl_c(p.m, p.n, k, tile))
    a_pitch, converts_a = _round_up(max(k, 1), tile.columns) * p.real.itemsize, p.a.dtype != p.real
    if converts_a:
        parts = max(parts, ceil_div(p.m * a_pitch, device.l1_bytes // 2))
    tile_m = min(_share(p.m, parts, SMALL_ROWS), p.m) if fits else p.m
    b_bytes = k * b_pitch + tile.panel_row_bytes  # padding is that wide
    buffers = {"a": converts_a * tile_m * a_pitch, "b": 0 if p.b.has_dense_rows else b_bytes}
    return Tiles(
        "small", "b stays in L1", tile_m, tile_n, buffers, a_pitch=a_pitch, b_pitch=b_pitch
    )


def _stream(
    p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int
) -> Tiles | None:
    itemsize, lanes, by_row = p.real.itemsize, tile.vector.lanes, p.b.has_dense_rows
    piece = Microkernel(tile.vector, tile.vectors if by_row else 1, p.b.dtype, STREAM_STEPS)
    width = piece.columns
    most = STREAM_ROWS[device.vector_registers] if by_row else STREAM_ROWS_TRANSPOSED
    if p.packed or p.m > most or p.n < width or not k:
        return None
    if not by_row and not p.b.transposed.has_dense_rows:
        return None
    widest = max(1, device.l1_bytes // 2 // (p.m * width * itemsize)) * width
    # Along rows, a tile is as wide as can be: that is how far b is read without a jump.
    parts = _parts_wanted(p, threads)
    if by_row:
        parts = min(parts, threads // math.gcd(threads, p.batch))
    least = max(ceil_div(p.n, widest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_n = _share(p.n, _round_up(least, parts), width)
    pitch = odd_lines(tile_n * itemsize)
    span = CHUNK if by_row else min(STREAM_SPAN, _round_up(k, CHUNK))
    a_pitch = span * itemsize + CACHE_LINE
    buffers = {
        "a": p.m * a_pitch,
        "partial": p.m * (pitch if by_row else span // CHUNK * tile.vector.nbytes),
        "sums": p.m * pitch,
    }
    strategy = "stream rows" if by_row else "stream columns"
    why = f"with {p.m} x {k} on the left, packing b would cost more than it saves"
    return Tiles(
        strategy,
        why,
        p.m,
        tile_n,
        buffers,
        a_pitch=a_pitch,
        sums_pitch=pitch,
        span=span,
        registers=piece,
        is_paired=by_row and _is_paired(p, device) and p.k % (2 * lanes) == 0,
    )


def _is_narrow(p: MatmulSettings) -> bool:
    is_tall = p.m > max(p.n, NARROW_ROWS - 1)
    return is_tall and p.n <= NARROW_COLUMNS and p.k >= LONG_DEPTH and p.a.has_dense_rows


def narrow_tiles(full: Microkernel) -> list[Microkernel]:
    """Widest last. A narrower one has more rows, to keep enough sums under way."""
    sums, widths = ROWS * full.vectors, range(1, full.vectors + 1)
    tiles = [replace(full, vectors=v, rows=min(2 * ROWS, sums // v)) for v in widths]
    return [replace(tiles[0], woven=2), *tiles]


def _narrow_tile(n: int, full: Microkernel) -> Microkernel:
    return next((each for each in narrow_tiles(full) if each.woven * n <= each.columns), full)


def narrow_pays(p: MatmulSettings, full: Microkernel) -> bool:
    """Whether it is worth transposing a product for. Else too many lanes would be idle."""
    tile = _narrow_tile(p.n, full)
    return _is_narrow(p) and p.n >= NARROW_FILL * _round_up(p.n, tile.columns // tile.woven)


def _narrow(
    p: MatmulSettings, k: int, full: Microkernel, device: Device, threads: int
) -> Tiles | None:
    if p.packed or not _is_narrow(p):
        return None
    tile = _narrow_tile(p.n, full)
    row_bytes = _round_up(p.n, tile.columns) * p.real.itemsize
    span = min(max(1, device.l2_bytes // 2 // (CHUNK * row_bytes)) * CHUNK, _round_up(k, CHUNK))
    tallest = device.l2_bytes // 4 // row_bytes
    least = max(ceil_div(p.m, tallest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_m = _share(p.m, _round_up(least, threads // math.gcd(threads, p.batch)), NARROW_ROWS)
    b_pitch = odd_lines(span * tile.panel_row_bytes + full.panel_row_bytes)  # padding is that wide
    buffers = {
        "a": tile.rows * tile.row_pitch,
        "b": ceil_div(p.n, tile.columns) * b_pitch,
        "sums": tile_m * row_bytes // tile.woven,
    }
    return Tiles(
        "narrow",
        f"b has only {p.n} columns, so a is read once, along its rows",
        tile_m,
        p.n,
        buffers,
        b_pitch=b_pitch,
        sums_pitch=row_bytes // tile.woven,
        span=span,
        registers=tile,
        is_paired=_is_paired(p, device) and p.k % 2 == 0,
    )


def _blocked(p: MatmulSettings, k: int, tile: Microkernel, device: Device, threads: int) -> Tiles:
    itemsize, depth = p.real.itemsize, min(max(k, 1), CHUNK)
    rows, budget = _round_up(p.m, ROWS), tile_budget(device)
    tile_m, tile_n = _blocked_sides(p.batch, rows, p.n, k, tile, budget, threads)
    paired = _is_paired(p, device)
    pairs_bytes = ceil_div(depth, 2) * tile.columns * itemsize
    panel_pitch = odd_lines(max(depth * tile.panel_row_bytes, paired * pairs_bytes))
    widest = max(1, device.l2_bytes // 2 // (CHUNK * tile.panel_row_bytes)) * tile.columns
    block_n = _share(tile_n, ceil_div(tile_n, widest), tile.columns)
    sums_pitch = odd_lines(tile_n * itemsize)
    keeps_a = block_n < tile_n or not p.a.has_dense_rows or paired
    buffers = {
        "a": (tile_m if keeps_a else ROWS) * tile.row_pitch,
        "b": 0 if p.packed and not paired else block_n // tile.columns * panel_pitch,
        "sums": (tile_m if k > CHUNK else ROWS) * sums_pitch,
    }
    why = "b is packed already" if p.packed else "b is used often enough to be worth packing"
    return Tiles(
        "paired" if paired else "blocked",
        "this CPU adds two bfloat16 products at once" if paired else why,
        tile_m,
        tile_n,
        buffers,
        block_n,
        keeps_a * tile.row_pitch,
        panel_pitch,
        sums_pitch,
        is_paired=paired,
    )


def tile_budget(device: Device) -> int:
    """For a thread's rows of a and its sums together: its share of the outer caches."""
    return min(max(device.l2_bytes, device.l3_bytes // (2 * device.cores)), MAX_SUMS_BYTES)


@opaque
@functools.lru_cache(1024)
def _blocked_sides(
    batch: int, m: int, n: int, k: int, tile: Microkernel, budget: int, threads: int
) -> tuple[int, int]:
    """Of the tiles within the budget, those with which the last thread should finish first."""
    itemsize = tile.vector.itemsize
    tallest = budget // (tile.row_pitch + tile.columns * itemsize + 2 * CACHE_LINE) // ROWS * ROWS
    options = []
    least, most = ceil_div(m, tallest), ceil_div(m, ROWS)
    row_parts = {*range(least, least + threads + 2), *(least << shift for shift in range(5))}
    for parts_m in {min(parts, most) for parts in row_parts}:
        tile_m = _share(m, parts_m, ROWS)
        room = budget // tile_m - tile.row_pitch - 2 * CACHE_LINE
        widest = room // (tile.columns * itemsize) * tile.columns
        down = batch * ceil_div(m, tile_m)
        fewest = max(ceil_div(n, widest), _parts_for_ctrl_c(tile_m, n, k, tile))
        rounds = ceil_div(down * fewest, threads)
        for parts_n in {max(fewest, (rounds + more) * threads // down) for more in range(3)}:
            tile_n = _share(n, parts_n, tile.columns)
            turns = ceil_div(down * ceil_div(n, tile_n), threads) + STRAGGLER * (threads > 1)
            options.append((turns * estimate(tile_m, tile_n, k, tile), tile_m, tile_n))
    return min(options)[1:]
