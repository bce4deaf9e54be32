"""Vector code for assignments and copies.

An assignment walks its target row by row, and evaluates the source one vector at a time. A copy
between arrays that are dense along different axes transposes squares in registers.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dynops.compiler import simd
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.flow import either, loop, nest
from dynops.compiler.tiles.operands import Number, lesser, where
from dynops.compiler.tiles.prefetching import Prefetcher
from dynops.compiler.tiles.vector_loop import VectorSlice, element, is_dense, vector_loop, views_in
from dynops.compiler.tiles.views import View
from dynops.compiler.values import Value
from dynops.core.dtypes import part_dtype

UNROLL = 2  # vectors in an iteration, so that a long chain of operations has another beside it


def assign(pairs: Sequence[tuple[View, Any]], lanes: int, prefetcher: Prefetcher) -> None:
    """Emit the code for `Machine.assign`."""
    target, source = pairs[0]
    prefetcher.note(target, source)
    is_copy = len(pairs) == 1 and isinstance(source, View) and source.ndim == target.ndim
    if not target.ndim:
        _assign_vector(element(), pairs)
    elif is_copy and target.ndim > 1 and not any(side is None for side in source.sides):
        _copy(target, source, lanes)
    else:
        _by_rows(pairs, lanes, prefetcher)


def _assign_vector(part: VectorSlice, pairs: Sequence[tuple[View, object]]) -> None:
    """Assign one vector's worth of each pair."""
    known, stores = dict[int, Value](), []
    for target, source in pairs:
        parts = source if isinstance(source, Parts) else [source]
        stores.append((target, [part.bits_for(part_dtype(target.dtype), x, known) for x in parts]))
    for target, bits in stores:  # after all the reads
        part.store_parts(target, *bits) if len(bits) == 2 else part.store_bits(target, *bits)


def _by_rows(
    pairs: Sequence[tuple[View, object]], lanes: int, prefetcher: Prefetcher | None = None
) -> None:
    """Assign row by row. With a prefetcher, the loop is also unrolled."""
    *rows, length = pairs[0][0].shape
    views = views_in(*(item for pair in pairs for item in pair))
    for row in nest(rows):
        for part in vector_loop(row, length, views, lanes, UNROLL if prefetcher else 1):
            if prefetcher:
                prefetcher.keep_pace(*pairs[0], part.lanes)
            _assign_vector(part, pairs)


def _copy(target: View, source: View, lanes: int) -> None:
    """Copy along the target's dense axis. If the source's is the other one, transpose squares."""
    is_by_column = is_dense(target, -2) & (is_dense(target) ^ True)  # `^ True` is a run-time `not`
    if is_dense(target) is not True:  # unless it is known while compiling to be dense
        target, source = (_swapped_if(is_by_column, view) for view in (target, source))
    *batch, rows, columns = target.shape
    is_transposed = is_dense(source) is not True and (
        is_dense(source, -2) & is_dense(target) & (rows >= lanes) & (columns >= lanes)
    )
    for by_squares in either(is_transposed):
        if not by_squares:
            _by_rows([(target, source)], lanes)
            continue
        for matrix in nest(batch):
            for column in loop(0, columns, lanes):
                for row in loop(0, rows, lanes):  # a ragged end overlaps the square before
                    corner = lesser(row, rows - lanes), lesser(column, columns - lanes)
                    _transpose_square(target, source, matrix, *corner, lanes)


def _swapped_if(condition: object, view: View) -> View:
    """A view with its last two axes swapped, if a condition holds at run time."""

    def arranged(items: tuple[Any, ...]) -> tuple[Any, ...]:
        *rest, a, b = items
        return (*rest, where(condition, b, a), where(condition, a, b))

    return replace(view, sides=arranged(view.shape), strides=arranged(view.strides))


def _transpose_square(
    target: View, source: View, matrix: tuple[Number, ...], row: int, column: int, lanes: int
) -> None:
    """Copy a square of `lanes` x `lanes` elements: read its columns, and write its rows."""

    def part(*index: int) -> VectorSlice:
        return VectorSlice((*matrix, *index), lanes, lanes, "whole")

    swapped = _swapped_if(True, source)
    columns = [part(column + lane, row).bits_for(target.dtype, swapped) for lane in range(lanes)]
    for lane, bits in enumerate(simd.transpose(columns)):
        part(row + lane, column).store_bits(target, bits)
