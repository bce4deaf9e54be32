"""Dot products of dense vectors, one in each lane, for the lanes strategy.

Strips of both operands are transposed in registers and go straight into the sums, with no buffer.
"""

from dynops.compiler import Bytes, Packed, Record, kernel, pack_record, simd
from dynops.compiler.microkernel import CHUNK
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import Entries
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.matmul.cpu.sizing.lanes import are_dense_dots
from dynops.ops.matmul.settings import MatmulSettings

STREAMS = 2  # of prefetches, for each operand


class Dots(Record):
    """The kernel's record. It runs as `routine(dots, sums, a, b, items, k)`.

    There must be at least as many items as lanes.
    """

    routine: int
    a_item: int  # bytes from one item to the next
    b_item: int


def prefetch_next(entries: Entries, lines: Bytes, stride: int, step: int) -> None:
    """Prefetch as much of the next items as a strip holds of these, in rising streams."""
    items, size = max(1, entries.count // STREAMS), entries.stored.itemsize
    for first in range(entries.count, 2 * entries.count, items):
        start = lines + (first * stride + items * step * size)
        for line in range(0, items * entries.steps * size, CACHE_LINE):
            prefetch(start + line, to_l1=False)


@kernel
def dots(g: Dots, sums: Bytes, a: Bytes, b: Bytes, items: int, k: int, *, entries: Entries) -> None:
    """Store the dot products of so many items side by side in `sums`."""
    vector, steps, size = entries.vector, entries.steps, entries.stored.itemsize
    for next_item in range(0, items, vector.lanes):
        item = min(next_item, items - vector.lanes)  # a ragged end overlaps the items before it
        # The total starts at -0, because adding to that changes no bit.
        left, right, total = a + item * g.a_item, b + item * g.b_item, vector.splat(-0.0)
        for start in range(0, k, CHUNK):
            stop, partial = min(start + CHUNK, k), vector.splat(0)
            for step in range(start, stop - steps + 1, steps):
                prefetch_next(entries, left, g.a_item, step)
                prefetch_next(entries, right, g.b_item, step)
                lefts = entries.transposed(left + step * size, g.a_item)
                rights = entries.transposed(right + step * size, g.b_item)
                for factors in zip(lefts, rights, strict=True):
                    partial = simd.fma(*factors, partial)
            for step in range(stop - stop % steps, stop):
                x = entries.gather(left + step * size, g.a_item)
                y = entries.gather(right + step * size, g.b_item)
                partial = simd.fma(x, y, partial)
            total += partial
        simd.store(sums + item * vector.itemsize, total)


def dots_for(p: MatmulSettings, vector: VectorType) -> Packed | None:
    """The kernel's record, or None unless the products are dot products of dense, real vectors."""
    if not are_dense_dots(p):
        return None
    a_item, b_item, *_ = p.axes[-1].strides
    routine = dots.compile(entries=Entries(vector, p.a.dtype))
    return pack_record(Dots, routine=routine, a_item=a_item, b_item=b_item)
