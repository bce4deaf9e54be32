"""The bundles of the lanes strategy, and the rules that its kernels and the cost model share."""

from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.sizing.tiles import Job, Tiles
from dynops.ops.matmul.settings import MatmulSettings, Matrix

LEAST_SPAN = 32
MOST_RESULTS = 64  # entries in one item's result


def bundles(job: Job) -> tuple[int, int]:
    """Along the innermost batch axis, the number of items of full depth and of all the bundles."""
    p = job.settings
    is_ragged = job.chunks > 1 and p.k % p.chunk != 0
    whole = p.axes[-1].length - is_ragged
    return whole, ceil_div(whole, job.full.columns) + is_ragged


def are_dense_dots(p: MatmulSettings) -> bool:
    """Whether the products are dot products of dense, real vectors, which need no buffer."""
    is_dense = p.a.has_dense_rows and p.b.transposed.has_dense_rows
    return p.m == p.n == 1 and p.a.dtype == p.b.dtype and is_dense and p.dtype.kind != "c"


def are_interleaved(x: Matrix, rows: int) -> bool:
    """Whether a matrix with so many rows is one dense run, column after column."""
    return (x.row_stride, x.column_stride) == (x.dtype.itemsize, rows * x.dtype.itemsize)


def result_runs(p: MatmulSettings) -> int:
    """Count the runs in which a result is written: one for each row, or one if rows adjoin."""
    return 1 if all(x.row_stride == p.n * x.column_stride for x in (p.c, p.bias) if x) else p.m


def size_lanes(job: Job) -> Tiles | None:
    p, tile = job.settings, job.full
    if p.packed or not (p.axes and job.depth) or p.m * p.n > MOST_RESULTS:
        return None
    size, span = tile.sums_row_bytes, p.chunk  # a bundle holds `size` bytes of each entry
    while span > LEAST_SPAN and (p.m + p.n) * span * size > job.device.l2_bytes // 2:
        span //= 2
    span = min(span, job.depth)
    buffers = {"a buffer": p.m * span * size, "b buffer": p.n * span * size}
    buffers |= {"partial": tile.parts * p.m * p.n * size, "sums": p.m * p.n * size}
    why = "one result would not fill the vectors"
    return Tiles("lanes", why, tile, p.m, p.n, buffers, span=span)
