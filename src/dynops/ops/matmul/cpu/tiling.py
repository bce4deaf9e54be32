"""The tiling of a product: its steps and its workspace, for the way that was chosen."""

from dataclasses import dataclass

from dynops.core.device import Device, with_scaled_caches
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.core.workspace import Region
from dynops.ops.matmul.cpu.choice import STRATEGIES, Way, arrange, fastest, threads_for
from dynops.ops.matmul.cpu.costs import count_tiles
from dynops.ops.matmul.cpu.sizing.tiles import Job, Tiles
from dynops.ops.matmul.settings import B, MatmulSettings, resolve
from dynops.runtime.cpu.tiling import CpuTiling, Step

CHOICES = {"l2_scale": (1, 0.125, 0.25, 0.5, 1.5), "l3_scale": (1, 0.125, 0.25)}


@dataclass(frozen=True)
class MatmulTiling(CpuTiling):
    job: Job
    tiles: Tiles


def tile(
    call: Call, outputs: tuple[Spec, ...], device: Device, l2_scale: float = 1, l3_scale: float = 1
) -> MatmulTiling:
    device = with_scaled_caches(device, 1, l2_scale, l3_scale)
    p = resolve(call, outputs[0])
    strategy, is_transposed, is_split, nanoseconds = fastest(p, device)
    return tile_by(Way(int(strategy), bool(is_transposed), bool(is_split)), p, device, nanoseconds)


def tile_by(way: Way, given: MatmulSettings, device: Device, nanoseconds: float) -> MatmulTiling:
    """Tile a product in a way that can compute it, and that takes about so long on one thread."""
    job = arrange(way, given, device, threads_for(given, device))
    whole, p, chunks, depth, full, _, threads = job
    tiles = STRATEGIES[way.strategy](job)
    assert tiles
    sides, count = f"{tiles.tile_m} x {tiles.tile_n} x {depth}", count_tiles(job, tiles)
    if tiles.strategy == "lanes":
        sides = f"{full.columns} of {sides}"
    stages = [f"{p.dtype} sums, over K in chunks of {p.chunk}"]
    stages += ["computed as the transpose of b.T times a.T"] * (p.a.operand == B)
    stages += ["two bfloat16 products in each instruction"] * tiles.registers.paired
    steps = [Step("multiply", sides, count, nanoseconds / count, threads, tuple(stages))]
    regions = [Region(name, nbytes, per_thread=True) for name, nbytes in tiles.buffers.items()]
    strategy, why = tiles.strategy, tiles.why
    if way.is_split:
        row_time = chunks * ceil_div(p.c.row_stride, full.vector.nbytes)
        steps.append(Step("add chunks", "1 row", whole.batch * p.m, row_time, threads))
        regions.insert(0, Region("chunk sums", p.batch * p.m * p.c.row_stride))
        strategy, why = f"split-K, {strategy}", f"the result is small beside K, and {why}"
    return MatmulTiling(strategy, why, tuple(steps), tuple(regions), job, tiles)
