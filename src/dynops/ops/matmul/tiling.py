"""Which strategy a product takes, and its tiles: a pure function of the shapes and the device."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from dynops.core.device import Device, with_scaled_caches
from dynops.core.dtypes import name_of
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.core.tiling import NANOSECONDS_PER_THREAD, Region, Step, Tiling, ceil_div, odd_lines
from dynops.lang.register_tile import CHUNK, ROWS, RegisterTile, register_tile
from dynops.lang.system import CACHE_LINE
from dynops.ops.batches import BatchAxis
from dynops.ops.matmul.settings import Matrix, Settings, resolve

SMALL_ROWS = 4  # of the small strategy's register tile
STREAM_STEPS = 4  # along K, in a piece of b
STREAM_ROWS = {16: 12, 32: 20}  # by the number of registers; above these, packing b pays
STREAM_ROWS_TRANSPOSED = 4
PAIRED_ROWS = 5  # from here, packing bfloat16 in pairs pays
STREAM_SPAN = 16 * CHUNK
NARROW_ROWS, NARROW_COLUMNS, NARROW_DEPTH = 4 * ROWS, 64, 64

# Estimates. They choose among tilings, and never change a result.
FMA_NANOSECONDS = 0.17  # for a vector
COPY_FMAS = 8  # copying a vector of a or b takes as long as this many
TILE_NANOSECONDS = 10
STRAGGLER = 0.03  # how much of a tile's time the last thread is expected to lag
MAX_TILE_NANOSECONDS = 300e6  # so that Ctrl-C is seen

MAX_SUMS_BYTES = 4 << 20  # larger tiles would save under 1% of the time
DEEP_SIDE = 64  # a thread's tile should be about this wide, or else K is shared out
MAX_DEEP_BYTES = 8 << 20  # of chunk sums, for each thread
WORKSPACE = 3  # its place among a kernel's operands

CHOICES = {"l2_scale": (1, 0.125, 0.25, 0.5, 1.5), "l3_scale": (1, 0.125, 0.25)}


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
    registers: RegisterTile | None = None  # where the strategy has several
    is_paired: bool = False


@dataclass(frozen=True)
class MatmulTiling(Tiling):
    whole: Settings
    settings: Settings  # what the first step computes: the same, unless it is deep
    chunks: int
    depth: int  # K, for one item of that problem
    register_tile: RegisterTile
    tiles: Tiles


def tile(
    call: Call, outputs: tuple[Spec, ...], device: Device, l2_scale: float = 1, l3_scale: float = 1
) -> MatmulTiling:
    device = with_scaled_caches(device, 1, l2_scale, l3_scale)
    whole = _orient(resolve(call, outputs[0]))
    registers = register_tile(whole.real, device, whole.b.dtype if whole.packed else None)
    work = whole.batch * _nanoseconds(whole.m, whole.n, whole.k, registers)
    threads = max(1, min(device.cores, int(work // NANOSECONDS_PER_THREAD)))
    if whole.packed:  # a row of it is all its panels, and its columns are found by panel
        row_stride = _round_up(whole.n, registers.columns) * whole.b.dtype.itemsize
        whole = whole._replace(b=whole.b._replace(row_stride=row_stride, column_stride=0))

    chunks = ceil_div(whole.k, CHUNK) if _is_deep(whole, threads) else 1
    p = _by_chunk(whole, chunks) if chunks > 1 else whole
    depth = CHUNK if chunks > 1 else p.k
    tiles = (
        _small(p, depth, registers, device, threads)
        or _stream(p, depth, registers, device, threads)
        or _narrow(p, depth, registers, device, threads)
        or _blocked(p, depth, registers, device, threads)
    )

    multiply = Step(
        "multiply",
        tile=f"{tiles.tile_m} x {tiles.tile_n} x {depth}",
        tiles=p.batch * ceil_div(p.m, tiles.tile_m) * ceil_div(p.n, tiles.tile_n),
        tile_nanoseconds=_nanoseconds(tiles.tile_m, tiles.tile_n, depth, registers),
        max_threads=threads,
        stages=(f"{p.real} sums, over K in chunks of {CHUNK}",)
        + ("computed as the transpose of b.T times a.T",) * (p.a.operand == 1),
    )
    steps = [multiply]
    regions = [Region(name, nbytes, per_thread=True) for name, nbytes in tiles.buffers.items()]
    regions.append(Region("least", tiles.is_paired * 2 * registers.vector.nbytes, per_thread=True))
    strategy, why = tiles.strategy, tiles.why
    if chunks > 1:
        row_time = chunks * ceil_div(p.n, registers.vector.lanes)
        steps.append(Step("add chunks", "1 row", whole.batch * p.m, row_time, threads))
        regions.insert(0, Region("chunk sums", p.batch * p.m * p.c.row_stride))
        strategy, why = f"deep, {strategy}", f"the result is too small to share out, and {why}"
    return MatmulTiling(
        strategy, why, tuple(steps), tuple(regions), whole, p, chunks, depth, registers, tiles
    )


def _round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def _share(count: int, parts: int, unit: int) -> int:
    """The size, in whole units, of each of that many nearly equal parts."""
    return _round_up(ceil_div(count, parts), unit)


def _nanoseconds(m: int, n: int, k: int, registers: RegisterTile) -> float:
    lanes = registers.vector.lanes
    vectors = ceil_div(n, lanes)
    fmas = m * vectors * k + COPY_FMAS * (k * (m / lanes + vectors) + m * vectors)
    return TILE_NANOSECONDS + FMA_NANOSECONDS * fmas


def _orient(p: Settings) -> Settings:
    """Vectors run along the rows of c: transpose if those are very short, or only c.T has any."""
    if p.packed:
        return p
    is_narrow = p.n <= STREAM_ROWS_TRANSPOSED and p.m > DEEP_SIDE and (p.n == 1 or p.k > DEEP_SIDE)
    is_by_column = not p.c.has_dense_rows and p.c.transposed.has_dense_rows and p.m > 2 * ROWS
    if is_narrow or is_by_column:
        p = p.transposed
    is_streamed = p.m <= STREAM_ROWS_TRANSPOSED
    return (
        p.transposed
        if not is_streamed and not p.b.has_dense_rows and _is_narrow(p.transposed)
        else p
    )


def _is_narrow(p: Settings) -> bool:
    is_tall = p.m > max(p.n, NARROW_ROWS - 1)
    return is_tall and p.n <= NARROW_COLUMNS and p.k >= NARROW_DEPTH and p.a.has_dense_rows


def _is_deep(p: Settings, threads: int) -> bool:
    squares = p.batch * ceil_div(p.m, DEEP_SIDE) * ceil_div(p.n, DEEP_SIDE)
    nbytes = p.batch * p.m * p.n * ceil_div(p.k, CHUNK) * p.real.itemsize
    return squares < threads and p.k > CHUNK and nbytes <= threads * MAX_DEEP_BYTES


def _by_chunk(p: Settings, chunks: int) -> Settings:
    """Each chunk as one more item of the batch, with its sums in the workspace."""
    c = Matrix(WORKSPACE, p.real, p.n * p.real.itemsize, p.real.itemsize)
    step = p.m * c.row_stride
    axes = [BatchAxis(chunks, (CHUNK * p.a.column_stride, CHUNK * p.b.row_stride, step))]
    for length, (in_a, in_b, _) in reversed(p.axes):
        step *= axes[0].length
        axes.insert(0, BatchAxis(length, (in_a, in_b, step)))
    return p._replace(c=c, axes=tuple(axes))


def _parts_wanted(p: Settings, threads: int) -> int:
    """Into how many parts to cut an item, when cutting costs next to nothing."""
    return 1 if threads == 1 else ceil_div(8 * threads, p.batch)


def _small(p: Settings, k: int, tile: RegisterTile, device: Device, threads: int) -> Tiles | None:
    b_pitch = _round_up(p.n, tile.columns) * p.real.itemsize
    fits = k <= CHUNK and max(k, 1) * b_pitch <= device.l1_bytes // 2
    if p.packed or not fits or not p.c.has_dense_rows:
        return None
    parts = max(_parts_wanted(p, threads), _parts_for_ctrl_c(p.m, p.n, k, tile))
    a_pitch, converts_a = _round_up(max(k, 1), tile.columns) * p.real.itemsize, p.a.dtype != p.real
    if converts_a:
        parts = max(parts, ceil_div(p.m * a_pitch, device.l1_bytes // 2))
    tile_m = min(_share(p.m, parts, SMALL_ROWS), p.m)
    buffers = {"a": converts_a * tile_m * a_pitch, "b": 0 if p.b.has_dense_rows else k * b_pitch}
    return Tiles("small", "b stays in L1", tile_m, p.n, buffers, a_pitch=a_pitch, b_pitch=b_pitch)


def _parts_for_ctrl_c(m: int, n: int, k: int, tile: RegisterTile) -> int:
    return 1 + int(_nanoseconds(m, n, k, tile) // MAX_TILE_NANOSECONDS)


def _stream(p: Settings, k: int, tile: RegisterTile, device: Device, threads: int) -> Tiles | None:
    itemsize, lanes, by_row = p.real.itemsize, tile.vector.lanes, p.b.has_dense_rows
    piece = RegisterTile(tile.vector, tile.vectors if by_row else 1, p.b.dtype, STREAM_STEPS)
    width, most = (
        piece.columns,
        STREAM_ROWS[device.vector_registers] if by_row else STREAM_ROWS_TRANSPOSED,
    )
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


def narrow_tiles(full: RegisterTile) -> list[RegisterTile]:
    """Widest last. A narrower one has more rows, to keep enough sums under way."""
    widths = [1 << n for n in range(full.vectors.bit_length())]
    tiles = [replace(full, vectors=v, rows=ROWS if v == full.vectors else 2 * ROWS) for v in widths]
    return [replace(tiles[0], woven=2), *tiles]


def _narrow(p: Settings, k: int, full: RegisterTile, device: Device, threads: int) -> Tiles | None:
    if p.packed or not _is_narrow(p):
        return None
    fitting = [
        t for t in reversed(narrow_tiles(full)) if t.woven == 1 or t.woven * p.n <= t.columns
    ]
    tile = min(fitting, key=lambda t: _round_up(p.n, t.columns // t.woven))
    row_bytes = _round_up(p.n, tile.columns) * p.real.itemsize
    span = min(max(1, device.l2_bytes // 2 // (CHUNK * row_bytes)) * CHUNK, _round_up(k, CHUNK))
    tallest = device.l2_bytes // 4 // row_bytes
    least = max(ceil_div(p.m, tallest), _parts_for_ctrl_c(p.m, p.n, k, tile))
    tile_m = _share(p.m, _round_up(least, threads // math.gcd(threads, p.batch)), NARROW_ROWS)
    b_pitch = odd_lines(span * tile.panel_row_bytes)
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


def _is_paired(p: Settings, device: Device) -> bool:
    both = all(name_of(m.dtype) == "bfloat16" and m.dtype.isnative for m in (p.a, p.b))
    return device.dots_bfloat16 and both and p.m >= PAIRED_ROWS and p.k > 0


def _blocked(p: Settings, k: int, tile: RegisterTile, device: Device, threads: int) -> Tiles:
    itemsize, depth = p.real.itemsize, min(max(k, 1), CHUNK)
    tile_m, tile_n = _blocked_sides(p, k, tile, device, threads)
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


def _blocked_sides(
    p: Settings, k: int, tile: RegisterTile, device: Device, threads: int
) -> tuple[int, int]:
    """Of the tiles within the budget, those with which the last thread should finish first."""
    budget, itemsize = tile_budget(device), p.real.itemsize
    tallest = budget // (tile.row_pitch + tile.columns * itemsize + 2 * CACHE_LINE) // ROWS * ROWS
    options = []
    least, most = ceil_div(p.m, tallest), ceil_div(p.m, ROWS)
    row_parts = {*range(least, least + threads + 2), *(least << n for n in range(5))}
    for parts_m in {min(parts, most) for parts in row_parts}:
        tile_m = _share(p.m, parts_m, ROWS)
        room = budget // tile_m - tile.row_pitch - 2 * CACHE_LINE
        widest = room // (tile.columns * itemsize) * tile.columns
        down = p.batch * ceil_div(p.m, tile_m)
        fewest = max(ceil_div(p.n, widest), _parts_for_ctrl_c(tile_m, p.n, k, tile))
        rounds = ceil_div(down * fewest, threads)
        for parts_n in {max(fewest, (rounds + more) * threads // down) for more in range(3)}:
            tile_n = _share(p.n, parts_n, tile.columns)
            turns = ceil_div(down * ceil_div(p.n, tile_n), threads) + STRAGGLER * (threads > 1)
            options.append((turns * _nanoseconds(tile_m, tile_n, k, tile), tile_m, tile_n))
    return min(options)[1:]
