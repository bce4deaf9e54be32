"""Vector code for assignments and copies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dynops.compiler import simd
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.flow import either, loop, nest
from dynops.compiler.tiles.operands import Number, lesser, where
from dynops.compiler.tiles.vector_loop import (
    Prefetcher,
    VectorSlice,
    element,
    is_dense,
    vector_loop,
    views_in,
)
from dynops.compiler.tiles.views import View
from dynops.compiler.values import Value
from dynops.core.dtypes import part_dtype

UNROLL = 2  # vectors in a turn, so that a long chain of operations has another beside it


def assign(pairs: Sequence[tuple[View, Any]], lanes: int, ahead: Prefetcher) -> None:
    target, source = pairs[0]
    ahead.note(target, source)
    is_copy = len(pairs) == 1 and isinstance(source, View) and source.ndim == target.ndim
    if not target.ndim:
        _assign_vector(element(), pairs)
    elif is_copy and target.ndim > 1 and not any(side is None for side in source.sides):
        _copy(target, source, lanes)
    else:
        _by_rows(pairs, lanes, ahead)


def _assign_vector(part: VectorSlice, pairs: Sequence[tuple[View, object]]) -> None:
    known: dict[int, Value] = {}
    results = [
        [part.bits_for(part_dtype(target.dtype), each, known) for each in _each_part(source)]
        for target, source in pairs
    ]
    for (target, _), bits in zip(pairs, results, strict=True):
        part.store_parts(target, *bits) if len(bits) == 2 else part.store_bits(target, *bits)


def _each_part(source: object) -> Sequence[object]:
    return source if isinstance(source, Parts) else [source]


def _by_rows(
    pairs: Sequence[tuple[View, object]], lanes: int, ahead: Prefetcher | None = None
) -> None:
    *rows, length = pairs[0][0].shape
    views = views_in(*(item for pair in pairs for item in pair))
    for row in nest(rows):
        for part in vector_loop(row, length, views, lanes, UNROLL if ahead else 1):
            if ahead:
                ahead.keep_pace(*pairs[0], part.lanes)
            _assign_vector(part, pairs)


def _copy(target: View, source: View, lanes: int) -> None:
    """Rows run the way the target does. If the source runs the other way, squares are turned."""
    is_by_column = is_dense(target, -2) & (is_dense(target) ^ True)
    if is_dense(target) is not True:
        target, source = (_swapped_if(is_by_column, view) for view in (target, source))
    *batch, rows, columns = target.shape
    is_turned = is_dense(source) is not True and (
        is_dense(source, -2) & is_dense(target) & (rows >= lanes) & (columns >= lanes)
    )
    for turn in either(is_turned):
        if not turn:
            _by_rows([(target, source)], lanes)
            continue
        for matrix in nest(batch):
            for column in loop(0, columns, lanes):
                for row in loop(0, rows, lanes):  # a ragged end overlaps the square before
                    corner = lesser(row, rows - lanes), lesser(column, columns - lanes)
                    _turn_square(target, source, matrix, *corner, lanes)


def _swapped_if(condition: object, view: View) -> View:
    def arranged(items: tuple[Any, ...]) -> tuple[Any, ...]:
        *rest, a, b = items
        return (*rest, where(condition, b, a), where(condition, a, b))

    return replace(view, sides=arranged(view.shape), strides=arranged(view.strides))


def _turn_square(
    target: View, source: View, matrix: tuple[Number, ...], row: int, column: int, lanes: int
) -> None:
    def part(*index: int) -> VectorSlice:
        return VectorSlice((*matrix, *index), lanes, lanes, "whole")

    turned = _swapped_if(True, source)
    columns = [part(column + lane, row).bits_for(target.dtype, turned) for lane in range(lanes)]
    for lane, bits in enumerate(simd.transpose(columns)):
        part(row + lane, column).store_bits(target, bits)
