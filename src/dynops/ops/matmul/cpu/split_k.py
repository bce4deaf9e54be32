"""The reduction of split-K: the chunks of K were multiplied apart, and their sums are now added.

The sums start the workspace, as dense rows by item, chunk and row. They are added in K's order.
"""

from dataclasses import replace

from dynops.compiler import Bytes, Pointer, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.matmul.cpu.epilogue import write_results
from dynops.ops.matmul.cpu.grid import Grid, find_tile, pack_grid
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import WORKSPACE
from dynops.runtime.cpu.steps import Launch


@kernel
def add_chunks(
    g: Grid, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    """Finish rows of the result, one for each tile. A row is summed in its first chunk's place."""
    pitch, single = g.epilogue.store.row_pitch, vector.with_lanes(1)
    whole = pitch - pitch % vector.nbytes
    for number in range(first, stop):
        item, row = divmod(number, g.m)
        sums = operands[WORKSPACE] + (item * g.chunks * g.m + row) * pitch
        for chunk in range(1, g.chunks):
            more = sums + chunk * g.m * pitch
            for at in range(0, whole, vector.nbytes):
                simd.store(sums + at, vector.load(sums + at) + vector.load(more + at))
            for at in range(whole, pitch, vector.itemsize):
                simd.store(sums + at, single.load(sums + at) + single.load(more + at))
        write_results(g.epilogue, sums, find_tile(g, operands, number).c, 1, g.n)


def launch(tiling: MatmulTiling) -> Launch:
    p, pitch = tiling.job.whole, tiling.job.settings.c.row_stride
    rows = tiling.tiles._replace(tile_m=1, tile_n=p.n, sums_pitch=pitch)
    arguments = pack_grid(replace(tiling, job=tiling.job._replace(settings=p), tiles=rows), Grid)
    return Launch(add_chunks.compile(vector=tiling.job.full.vector), arguments)
