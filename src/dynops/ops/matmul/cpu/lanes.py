"""The lanes strategy, for results too small to fill vectors: one product in each lane.

The order of the sums allows no vectors along K. But the items of a batch are independent, and so
are the chunks of a split K. A bundle of items, as many as a panel has columns, is copied so that
each number of `a`, `b` and the sums becomes a row of vectors. The product is then three plain
loops.
"""

from dataclasses import replace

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
from dynops.compiler.microkernel import (
    Microkernel,
    Sums,
    end_sums,
    load_vectors,
    store_vectors,
    zeros,
)
from dynops.compiler.pointers import address_of
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.complexes import combined
from dynops.ops.matmul.cpu.dots import Dots, dots_for
from dynops.ops.matmul.cpu.epilogue import Epilogue, epilogue, results_at, write_results
from dynops.ops.matmul.cpu.grid import Grid, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_panels
from dynops.ops.matmul.cpu.sizing.lanes import are_interleaved, bundles, result_runs
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import Matrix
from dynops.runtime.cpu.steps import Launch


class Lines(Record):
    """The rows of `a` or the columns of `b`. They are copied as runs, with an item in each lane."""

    copier: Copier
    runs: int  # one for each line, or one for all if they are adjacent or interleaved
    run_stride: int  # bytes between runs, in the operand
    per_run: int  # how many lines a run holds
    buffer: int  # the offset of the copies in the scratch
    line_pitch: int  # bytes between lines, in that buffer
    step_pitch: int  # bytes between a line's steps along K, there


class LanesProduct(Grid):
    """The kernel's arguments. Its grid has one tile for each item."""

    items: int  # how many lie along the innermost batch axis
    whole_items: int  # those items without a last, shorter chunk, which gets a bundle of its own
    bundles: int  # how many those items make
    span: int  # how much of K the buffers hold
    left: Lines  # the rows of `a`
    right: Lines  # the columns of `b`
    dots: Dots  # null unless the lines can be read in place
    by_items: Epilogue  # writes one run of the results of many items
    result_runs: int  # one for each row of the result, or one for all if they are adjacent
    partial: Offset  # the sums of the current chunk, in the scratch
    sums: Offset  # the sums of the earlier chunks, in the scratch


@inline
def copy_lines(lines: Lines, scratch: Bytes, source: Bytes, depth: int, items: int) -> None:
    for run in range(lines.runs):
        target = scratch + (lines.buffer + run * lines.line_pitch)
        start = source + run * lines.run_stride
        call(lines.copier.routine, lines.copier, target, start, depth * lines.per_run, items)


def add_step(tile: Microkernel, sums: Sums, a: Bytes, b: Bytes) -> Sums:
    """Add each item's entry at `a` times its entry at `b`."""
    lefts, rights = (load_vectors(tile.vector, at, tile.vectors) for at in (a, b))
    if tile.parts == 2:
        lefts = tuple(simd.pick_in_pairs(left, part, part) for part in (0, 1) for left in lefts)
    return tuple(map(simd.fma, lefts, rights * tile.parts, sums))


@inline
def multiply_lines(
    g: LanesProduct, tile: Microkernel, scratch: Bytes, start: int, depth: int, k: int
) -> None:
    """Add `depth` steps, from `start` on, of each copied row times each copied column."""
    vector, count, size = tile.vector, tile.parts * tile.vectors, tile.sums_row_bytes
    partial, finished, one_row = scratch + g.partial, scratch + g.sums, replace(tile, rows=1)
    suspends = start + depth < k and (start + depth) % tile.chunk != 0
    for row in range(g.m):
        for column in range(g.n):
            a = scratch + (g.left.buffer + row * g.left.line_pitch)
            b = scratch + (g.right.buffer + column * g.right.line_pitch)
            resumes = start % tile.chunk
            sums = load_vectors(vector, partial, count) if resumes else zeros(vector, count)
            for _ in range(depth):
                sums = add_step(tile, sums, a, b)
                a, b = a + g.left.step_pitch, b + g.right.step_pitch
            if suspends:
                store_vectors(vector, partial, sums)
            else:
                results = combined(one_row, vector, sums, g.signs)
                end_sums(one_row, results, finished, 0, start >= tile.chunk)
            partial, finished = partial + tile.parts * size, finished + size


@inline
def copy_and_multiply(
    g: LanesProduct, tile: Microkernel, scratch: Bytes, a: Bytes, b: Bytes, items: int, k: int
) -> None:
    """Compute a bundle's products in the scratch, a span of K at a time."""
    for start in range(0, k, g.span):
        depth = min(g.span, k - start)
        copy_lines(g.left, scratch, a + start * g.a_column, depth, items)
        copy_lines(g.right, scratch, b + start * g.b_row, depth, items)
        multiply_lines(g, tile, scratch, start, depth, k)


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
    """Compute products. A unit of work is one bundle."""
    sums, run = scratch + g.sums, g.m * g.n // g.result_runs
    for number in range(first, stop):
        outer, bundle = divmod(number, g.bundles)
        item = min(bundle * tile.columns, g.whole_items)
        items = max(1, min(tile.columns, g.whole_items - item))
        a, b, c, _, _, _, k = find_tile(g, operands, outer * g.items + item)
        if address_of(g.dots) and items >= tile.vector.lanes:
            call(g.dots.routine, g.dots, sums, a, b, items, k)
        else:
            copy_and_multiply(g, tile, scratch, a, b, items, k)
        for row in range(g.result_runs):
            # `by_items` takes a run's entries as its rows, and the items as its columns.
            source = sums + row * run * tile.sums_row_bytes
            write_results(g.by_items, source, results_at(g.epilogue, c, row, 0), run, items)


def _lines(
    tiling: MatmulTiling, region: str, matrix: Matrix, count: int, item_stride: int
) -> Packed:
    """The record that copies the first `count` rows of `matrix`, for each item, into `region`."""
    tile, size, span = tiling.job.full, matrix.dtype.itemsize, tiling.tiles.span
    strides, k = (matrix.row_stride, matrix.column_stride), tiling.job.settings.k
    is_interleaved = are_interleaved(matrix, count)
    is_one_run = is_interleaved or (k == span and strides == (k * size, size))
    step = size if is_one_run else matrix.column_stride
    run = matrix._replace(row_stride=step, column_stride=item_stride)
    return pack_record(
        Lines,
        copier=to_panels(run, tile, tile.sums_row_bytes, panel_pitch=0),  # a bundle is one panel
        runs=1 if is_one_run else count,
        run_stride=matrix.row_stride,
        per_run=count if is_one_run else 1,
        buffer=tiling.offset(region),
        line_pitch=tile.panel_row_bytes * (1 if is_interleaved else span),
        step_pitch=tile.panel_row_bytes * (count if is_interleaved else 1),
    )


def launch(tiling: MatmulTiling) -> Launch:
    p, tile = tiling.job.settings, tiling.job.full
    items, (in_a, in_b, in_c, in_bias) = p.axes[-1]
    whole_items, count = bundles(tiling.job)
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
        by_items=epilogue(results, bias, tile, tile.panel_row_bytes),
        result_runs=result_runs(p),
    )
    return Launch(lanes.compile(tile=tile), arguments)
