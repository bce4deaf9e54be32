"""Choosing how to compute a product. All the ways give the same bits, so only time decides.

A way is a strategy, whether the product is transposed, and whether K is split into separate items.
`costs.py` estimates each. That takes some hundred microseconds, so similar products share a choice.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dynops.compiler.microkernel import microkernel
from dynops.core.batches import BatchAxis
from dynops.core.device import Device
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, round_up
from dynops.ops.matmul.cpu.costs import Cost, cost_of
from dynops.ops.matmul.cpu.sizing.blocked import size_blocked, size_stream, tall_microkernel
from dynops.ops.matmul.cpu.sizing.direct import size_direct
from dynops.ops.matmul.cpu.sizing.lanes import size_lanes
from dynops.ops.matmul.cpu.sizing.narrow import size_narrow
from dynops.ops.matmul.cpu.sizing.tiles import MAX_TILE_NANOSECONDS, Job, Tiles, rough_nanoseconds
from dynops.ops.matmul.settings import WORKSPACE, MatmulSettings, Matrix
from dynops.runtime.cpu.tiling import threads_worth

SPLIT_K_SIDE = 64  # with more squares of this side than threads, a result needs no split
MAX_SPLIT_K_BYTES = 8 << 20  # of chunk sums, for each thread
TINY_RESULT, TINY_BATCH = 16, 16  # only K can be cut, so it may be split past that limit
EXACT_LENGTH, EXACT_STRIDE = 64, 512  # larger ones are rounded up for the choice
ROUNDED_BITS = 4

STRATEGIES: tuple[Callable[[Job], Tiles | None], ...] = (
    size_direct,
    size_lanes,
    size_narrow,
    functools.partial(size_stream, in_place=True),
    functools.partial(size_stream, in_place=False),
    size_blocked,
)


class Way(NamedTuple):
    strategy: int  # its index in `STRATEGIES`
    is_transposed: bool
    is_split: bool


def threads_for(p: MatmulSettings, device: Device) -> int:
    work = p.batch * rough_nanoseconds(p.m, p.n, p.k, microkernel(p.dtype, device))
    return int(min(device.cores, threads_worth(work)))


def arrange(way: Way, p: MatmulSettings, device: Device, threads: int) -> Job:
    """Transpose a product and split its K, as far as a way says so."""
    whole, full = p.transposed if way.is_transposed else p, microkernel(p.dtype, device)
    if p.packed:  # a row of it is all its panels, and its columns are found by panel
        row_stride = round_up(p.n, tall_microkernel(full).columns) * p.b.dtype.itemsize
        whole = p._replace(b=p.b._replace(row_stride=row_stride, column_stride=0))
    if not way.is_split:
        return Job(whole, whole, 1, p.k, full, device, threads)
    chunks = ceil_div(p.k, p.chunk)
    return Job(whole, _by_chunk(whole, chunks), chunks, p.chunk, full, device, threads)


def _by_chunk(p: MatmulSettings, chunks: int) -> MatmulSettings:
    """Make each chunk of K one more item of the batch, with its sums in the workspace."""
    c = Matrix(WORKSPACE, p.dtype, p.n * p.dtype.itemsize, p.dtype.itemsize)
    step = p.m * c.row_stride
    axes = [BatchAxis(chunks, (p.chunk * p.a.column_stride, p.chunk * p.b.row_stride, step, 0))]
    for length, (in_a, in_b, *_) in reversed(p.axes):
        step *= axes[0].length
        axes.insert(0, BatchAxis(length, (in_a, in_b, step, 0)))
    return p._replace(c=c, bias=None, axes=tuple(axes))


def _may_split(p: MatmulSettings, threads: int) -> bool:
    """Whether the results may be too few to keep the lanes or the threads busy."""
    squares = ceil_div(p.m, SPLIT_K_SIDE) * ceil_div(p.n, SPLIT_K_SIDE)
    nbytes = p.batch * p.m * p.n * ceil_div(p.k, p.chunk) * p.dtype.itemsize
    # A tiny result's sums are few, beside its operands.
    is_tiny = p.m * p.n <= TINY_RESULT and p.batch < TINY_BATCH
    fits = is_tiny or nbytes <= threads * MAX_SPLIT_K_BYTES
    return p.k > p.chunk and squares <= threads and fits


def ways(p: MatmulSettings, device: Device) -> Iterator[tuple[Way, Cost]]:
    """Every way that can compute a product, with its estimated time."""
    threads = threads_for(p, device)
    turns = (False,) if p.packed else (False, True)
    splits = (False, True) if _may_split(p, threads) else (False,)
    for way in itertools.starmap(Way, itertools.product(range(len(STRATEGIES)), turns, splits)):
        job = arrange(way, p, device, threads)
        if tiles := STRATEGIES[way.strategy](job):
            yield way, cost_of(job, tiles)


def _rounded_up(number: int) -> int:
    return round_up(number, 1 << max(0, number.bit_length() - ROUNDED_BITS))


def _coarse_length(length: int) -> int:
    return length if length <= EXACT_LENGTH else _rounded_up(length)


def _coarse_stride(stride: int) -> int:
    return stride if abs(stride) <= EXACT_STRIDE else _rounded_up(abs(stride))


def _coarse(x: Matrix) -> Matrix:
    return Matrix(x.operand, x.dtype, _coarse_stride(x.row_stride), _coarse_stride(x.column_stride))


@functools.lru_cache(4096)
def _fastest(p: MatmulSettings, device: Device) -> tuple[int, bool, bool, float]:
    def rank(found: tuple[Way, Cost]) -> tuple[float, float]:
        """First come the ways whose tiles do not keep Ctrl-C waiting."""
        cost = found[1]
        return max(cost.work / cost.tiles, 2 * MAX_TILE_NANOSECONDS), cost.elapsed

    way, cost = min(ways(p, device), key=rank)
    return *way, cost.work


def _coarsened(p: MatmulSettings, device: Device) -> MatmulSettings:
    """The product that stands for all those like this one.

    Lengths are only rounded up, and never past a power of two, so a strategy that can compute the
    rounded product can compute the real one.
    """
    m, n, k = map(_coarse_length, (p.m, p.n, p.k))
    k -= (k - p.k) % 2 * device.dots_bfloat16  # pairs of bfloat16 want an even K
    axes = tuple([BatchAxis(_coarse_length(length), (0,) * 4) for length, _ in p.axes])
    matrices = _coarse(p.a), _coarse(p.b), _coarse(p.c), p.bias and _coarse(p.bias)
    return MatmulSettings(m, n, k, *matrices, axes, p.dtype, p.packed)


@opaque
def fastest(p: MatmulSettings, device: Device) -> tuple[int, bool, bool, float]:
    """The fields of the fastest `Way`, and then its nanoseconds on one thread."""
    return _fastest(_coarsened(p, device), device)
