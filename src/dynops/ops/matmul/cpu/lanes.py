"""The lanes strategy, for results too small to fill vectors: one product in each lane.

The order of the sums allows no vectors along K. But the items of a batch are independent, and so
are the chunks of a split K. A bundle of items, as many as a panel has columns, is copied so that
each number of `a`, `b` and the sums becomes a row of vectors. The product is then three plain
loops.
"""

from dynops.compiler import (
    Bytes,
    Offset,
    Packed,
    Pointer,
    Record,
    inline,
    kernel,
    pack_record,
    simd,
)
from dynops.compiler.microkernel import CHUNK, Microkernel, Sums, load_vectors, store_vectors
from dynops.compiler.pointers import address_of
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.dots import Dots, dots_for
from dynops.ops.matmul.cpu.epilogue import Epilogue, epilogue, results_at, write_results
from dynops.ops.matmul.cpu.grid import Grid, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_panels
from dynops.ops.matmul.cpu.strategies import bundles
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import Matrix
from dynops.runtime.cpu.steps import Launch


class Lines(Record):
    """The rows of `a` or the columns of `b`. They are copied as runs, with an item in each lane."""

    copier: Copier
    runs: int  # one for each line, or one for all if they are interleaved
    run_stride: int  # bytes between runs, in the operand
    per_step: int  # a run's numbers for each step along K
    buffer: int  # the offset of the copies in the scratch
    line_pitch: int  # bytes between lines, in that buffer


class LanesProduct(Grid):
    items: int  # how many lie along the innermost batch axis
    whole_items: int  # those items without a last, shorter chunk, which gets a bundle of its own
    bundles: int  # how many those items make
    span: int  # how much of K the buffers hold
    left: Lines  # the rows of `a`
    right: Lines  # the columns of `b`
    dots: Dots  # null unless the lines can be read in place
    by_items: Epilogue  # writes one row of the results of many items
    partial: Offset  # the sums of the current chunk, in the scratch
    sums: Offset  # the sums of the earlier chunks, in the scratch


@inline
def copy_lines(lines: Lines, scratch: Bytes, source: Bytes, depth: int, items: int) -> None:
    for run in range(lines.runs):
        target = scratch + (lines.buffer + run * lines.line_pitch)
        start = source + run * lines.run_stride
        call(lines.copier.routine, lines.copier, target, start, depth * lines.per_step, items)


def load_bundle(tile: Microkernel, at: Bytes) -> Sums:
    return load_vectors(tile.vector, at, tile.vectors)


@inline
def multiply_lines(g: LanesProduct, tile: Microkernel, scratch: Bytes, depth: int) -> None:
    """Add `depth` steps of each copied row times each copied column to the chunk's sums."""
    size, at = tile.panel_row_bytes, scratch + g.partial
    for row in range(g.m):
        for column in range(g.n):
            a = scratch + (g.left.buffer + row * g.left.line_pitch)
            b = scratch + (g.right.buffer + column * g.right.line_pitch)
            sums = load_bundle(tile, at)
            for _ in range(depth):
                sums = tuple(map(simd.fma, load_bundle(tile, a), load_bundle(tile, b), sums))
                a += g.left.per_step * size
                b += g.right.per_step * size
            store_vectors(tile.vector, at, sums)
            at += size


@inline
def copy_and_multiply(
    g: LanesProduct, tile: Microkernel, scratch: Bytes, a: Bytes, b: Bytes, items: int, k: int
) -> None:
    """Compute a bundle's products in the scratch, a span of K at a time."""
    vector, partial, sums = tile.vector, scratch + g.partial, scratch + g.sums
    nbytes = g.m * g.n * tile.panel_row_bytes
    simd.fill(vector, partial, nbytes, 0.0)
    simd.fill(vector, sums, nbytes, -0.0)  # adding to it changes no bit
    for start in range(0, k, g.span):
        depth = min(g.span, k - start)
        copy_lines(g.left, scratch, a + start * g.a_column, depth, items)
        copy_lines(g.right, scratch, b + start * g.b_row, depth, items)
        multiply_lines(g, tile, scratch, depth)
        if start + depth == k or (start + depth) % CHUNK == 0:
            for at in range(0, nbytes, vector.nbytes):
                simd.store(sums + at, vector.load(sums + at) + vector.load(partial + at))
                simd.store(partial + at, vector.splat(0))


@kernel
def lanes(
    g: LanesProduct,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    sums, pitch = scratch + g.sums, g.n * tile.panel_row_bytes
    for number in range(first, stop):
        outer, bundle = divmod(number, g.bundles)
        item = min(bundle * tile.columns, g.whole_items)
        items = max(1, min(tile.columns, g.whole_items - item))
        a, b, c, _, m, n, k = find_tile(g, operands, outer * g.items + item)
        if address_of(g.dots) and items >= tile.vector.lanes:
            call(g.dots.routine, g.dots, sums, a, b, items, k)
        else:
            copy_and_multiply(g, tile, scratch, a, b, items, k)
        for row in range(m):
            # `by_items` takes the result's columns as its rows, and the items as its columns.
            write_results(
                g.by_items, sums + row * pitch, results_at(g.epilogue, c, row, 0), n, items
            )


def _lines(
    tiling: MatmulTiling, region: str, matrix: Matrix, count: int, item_stride: int
) -> Packed:
    """The record that copies the first `count` rows of `matrix`, for each item, into `region`."""
    tile, size = tiling.microkernel, matrix.dtype.itemsize
    is_interleaved = (matrix.row_stride, matrix.column_stride) == (size, count * size)
    run = matrix._replace(
        row_stride=size if is_interleaved else matrix.column_stride, column_stride=item_stride
    )
    return pack_record(
        Lines,
        copier=to_panels(run, tile, 0),  # a bundle is one panel, so it needs no panel pitch
        runs=1 if is_interleaved else count,
        run_stride=matrix.row_stride,
        per_step=count if is_interleaved else 1,
        buffer=tiling.offset(region),
        line_pitch=tile.panel_row_bytes * (1 if is_interleaved else tiling.tiles.span),
    )


def launch(tiling: MatmulTiling) -> Launch:
    p, tile = tiling.settings, tiling.microkernel
    items, (in_a, in_b, in_c, in_bias) = p.axes[-1]
    whole_items, count = bundles(p, tiling.depth, tile)
    results = p.c._replace(row_stride=p.c.column_stride, column_stride=in_c)
    bias = p.bias and p.bias._replace(row_stride=p.bias.column_stride, column_stride=in_bias)
    arguments = pack_grid(
        tiling,
        LanesProduct,
        items=items,
        whole_items=whole_items,
        bundles=count,
        span=tiling.tiles.span,
        left=_lines(tiling, "a buffer", p.a, p.m, in_a),
        right=_lines(tiling, "b buffer", p.b.transposed, p.n, in_b),
        dots=dots_for(p, tile.vector),
        by_items=epilogue(results, bias, tile.vector, tile.panel_row_bytes),
    )
    return Launch(lanes.compile(tile=tile), arguments)
