"""The tiling of a real product: whether it is transposed, whether K is split, and its steps."""

from dataclasses import dataclass

from dynops.compiler.microkernel import CHUNK, FMA_NANOSECONDS, ROWS, Microkernel, microkernel
from dynops.core.batches import BatchAxis
from dynops.core.device import Device, with_scaled_caches
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, round_up
from dynops.core.workspace import Region
from dynops.ops.matmul.cpu.strategies import (
    COPY_FMAS,
    TRANSPOSING_ROWS,
    Tiles,
    bundles,
    choose_tiles,
    estimate,
    is_paired,
    is_tiny,
    narrow_pays,
    tall_microkernel,
)
from dynops.ops.matmul.settings import WORKSPACE, B, MatmulSettings, Matrix, resolve
from dynops.runtime.cpu.tiling import CpuTiling, Step, threads_worth

SPLIT_K_SIDE = 64  # a thread's tile should be about this wide, or else K is shared out
MAX_SPLIT_K_BYTES = 8 << 20  # of chunk sums, for each thread

CHOICES = {"l2_scale": (1, 0.125, 0.25, 0.5, 1.5), "l3_scale": (1, 0.125, 0.25)}


@dataclass(frozen=True)
class MatmulTiling(CpuTiling):
    whole: MatmulSettings  # the whole product, transposed if that pays
    settings: MatmulSettings  # what the first step computes: the same, unless K is split
    chunks: int  # into how many K is split, or 1
    depth: int  # K, for one item of `settings`
    microkernel: Microkernel
    tiles: Tiles


def tile(
    call: Call, outputs: tuple[Spec, ...], device: Device, l2_scale: float = 1, l3_scale: float = 1
) -> MatmulTiling:
    device = with_scaled_caches(device, 1, l2_scale, l3_scale)
    whole = resolve(call, outputs[0])
    registers = microkernel(whole.real, device)
    whole = _orient(whole, registers, device)
    work = whole.batch * estimate(whole.m, whole.n, whole.k, registers)
    threads = int(min(device.cores, threads_worth(work)))
    if whole.packed:  # a row of it is all its panels, and its columns are found by panel
        width = tall_microkernel(registers).columns
        row_stride = round_up(whole.n, width) * whole.b.dtype.itemsize
        whole = whole._replace(b=whole.b._replace(row_stride=row_stride, column_stride=0))

    chunks = ceil_div(whole.k, CHUNK) if _splits_k(whole, registers, threads) else 1
    p = _by_chunk(whole, chunks) if chunks > 1 else whole
    depth = CHUNK if chunks > 1 else p.k
    tiles = choose_tiles(p, depth, registers, device, threads)

    steps = [_multiplying(p, depth, tiles, registers, threads)]
    regions = [Region(name, nbytes, per_thread=True) for name, nbytes in tiles.buffers.items()]
    strategy, why = tiles.strategy, tiles.why
    if chunks > 1:
        row_time = chunks * ceil_div(p.n, registers.vector.lanes)
        steps.append(Step("add chunks", "1 row", whole.batch * p.m, row_time, threads))
        regions.insert(0, Region("chunk sums", p.batch * p.m * p.c.row_stride))
        strategy, why = f"split-K, {strategy}", f"the result is too small to share out, and {why}"
    return MatmulTiling(
        strategy, why, tuple(steps), tuple(regions), whole, p, chunks, depth, registers, tiles
    )


def _orient(p: MatmulSettings, tile: Microkernel, device: Device) -> MatmulSettings:
    """Transpose the product if that suits the vectors, which run along the rows of `c`.

    It does if those rows are very short, if only `c.T` has dense ones, or if it makes `b` narrow.
    """
    if p.packed:
        return p
    is_thin = p.n <= TRANSPOSING_ROWS and p.m > SPLIT_K_SIDE and (p.n == 1 or p.k > SPLIT_K_SIDE)
    is_by_column = not p.c.has_dense_rows and p.c.transposed.has_dense_rows and p.m > 2 * ROWS
    if is_thin or is_by_column:
        p = p.transposed
    is_cheap = p.m <= TRANSPOSING_ROWS or p.b.has_dense_rows or is_paired(p, device)  # to read `b`
    return p if is_cheap or not narrow_pays(p.transposed, tile) else p.transposed


def _splits_k(p: MatmulSettings, tile: Microkernel, threads: int) -> bool:
    """Whether the results are too few to keep the lanes or the threads busy without split-K."""
    lanes = tile.vector.lanes
    if is_tiny(p, tile) and p.batch < lanes and p.k >= lanes * CHUNK:
        return True  # the chunks' sums are a small fraction of the operands
    squares = p.batch * ceil_div(p.m, SPLIT_K_SIDE) * ceil_div(p.n, SPLIT_K_SIDE)
    nbytes = p.batch * p.m * p.n * ceil_div(p.k, CHUNK) * p.real.itemsize
    return squares < threads and p.k > CHUNK and nbytes <= threads * MAX_SPLIT_K_BYTES


def _by_chunk(p: MatmulSettings, chunks: int) -> MatmulSettings:
    """Make each chunk of K one more item of the batch, with its sums in the workspace."""
    c = Matrix(WORKSPACE, p.real, p.n * p.real.itemsize, p.real.itemsize)
    step = p.m * c.row_stride
    axes = [BatchAxis(chunks, (CHUNK * p.a.column_stride, CHUNK * p.b.row_stride, step, 0))]
    for length, (in_a, in_b, *_) in reversed(p.axes):
        step *= axes[0].length
        axes.insert(0, BatchAxis(length, (in_a, in_b, step, 0)))
    return p._replace(c=c, bias=None, axes=tuple(axes))


def _multiplying(p: MatmulSettings, k: int, tiles: Tiles, tile: Microkernel, threads: int) -> Step:
    """The step that multiplies, with its count of tiles and their estimated time."""
    sides = f"{tiles.tile_m} x {tiles.tile_n} x {k}"
    if tiles.strategy == "lanes":
        sides = f"{tile.columns} of {sides}"
        count = p.batch // p.axes[-1].length * bundles(p, k, tile)[1]
        fmas = tile.vectors * k * (2 * p.m * p.n + COPY_FMAS * (p.m + p.n))
        nanoseconds = FMA_NANOSECONDS * fmas
    else:
        count = p.batch * ceil_div(p.m, tiles.tile_m) * ceil_div(p.n, tiles.tile_n)
        nanoseconds = estimate(tiles.tile_m, tiles.tile_n, k, tile)
    stages = [f"{p.real} sums, over K in chunks of {CHUNK}"]
    stages += ["computed as the transpose of b.T times a.T"] * (p.a.operand == B)
    stages += ["two bfloat16 products in each instruction"] * tiles.registers.paired
    return Step("multiply", sides, count, nanoseconds, threads, tuple(stages))
