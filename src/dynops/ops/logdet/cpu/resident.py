"""The strategy for matrices that fit a core's cache, and the steps that it shares with blocked.py.

Each line is scaled by a power of two as it is read. That changes no pivot choice and no rounding,
but keeps matrices of any scale on the fast path.
"""

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record, simd
from dynops.compiler.pointers import as_int64, local_pointers
from dynops.compiler.system import call
from dynops.ops.logdet.cpu.block import Factoring, factoring
from dynops.ops.logdet.cpu.determinant import (
    Batch,
    across_lanes,
    find_item,
    is_at_risk,
    negated_if,
    of_pivot,
    product,
    sign_and_log,
    write_results,
)
from dynops.ops.logdet.cpu.field import Field
from dynops.ops.logdet.cpu.reading import Reader, reader
from dynops.ops.logdet.cpu.rook_pivoting import batch_fields
from dynops.ops.logdet.cpu.tiling import LogdetTiling
from dynops.runtime.cpu.steps import Launch

LARGEST_ENTRY = 2.0  # after scaling


class Resident(Batch):
    reader: Reader
    factoring: Factoring
    size: int  # n, rounded up to whole vectors
    matrix: int  # places in the buffer that holds one matrix's state
    pivots: int
    exponents: int
    swaps: int


@inline
def read_block(
    g: Resident, field: Field, matrix: Bytes, start: int, stop: int, block: Bytes, state: Bytes
) -> None:
    """Lines `start` to `stop`, counting the zero ones in front."""
    lead, pitch, sources = g.size - g.n, g.factoring.pitch, local_pointers(field.lanes)
    for top in range(start, stop, field.lanes):
        column = block + (top - start) // field.lanes * field.nbytes
        exponents = state + (g.exponents + top * field.vector.itemsize)
        for lane in range(field.lanes):
            sources[lane] = matrix + max(top + lane - lead, 0) * g.row_stride
        call(g.reader.routine, g.reader, sources, column + lead * pitch, exponents)
        is_real = field.integers.counting() >= lead - top
        exponent = simd.select(is_real, field.exponent(field.integers.load(exponents)), 0)
        simd.store(exponents, exponent)
        factor = simd.select(is_real, field.power(-exponent), 0)
        for row in range(lead):
            field.store(column + row * pitch, field.constant(0))
        for row in range(lead, g.size):
            at = column + row * pitch
            field.store(at, field.scaled(field.load(at), factor))


@inline
def conclude(g: Resident, field: Field, operands: Pointer[Bytes], item: int, state: Bytes) -> None:
    one, swaps, is_odd = field.single, as_int64(state + g.swaps), False
    lanewise = of_pivot(field, field.constant(1), 0)
    for v in range(g.size // field.lanes):
        pivots = field.load(state + (g.pivots + v * field.nbytes))
        exponents = field.integers.load(state + (g.exponents + v * field.vector.nbytes))
        lanewise = product(field, lanewise, of_pivot(field, pivots, exponents))
    for position in range(g.size):
        is_odd ^= swaps[position] != 0
    whole = negated_if(one, is_odd, across_lanes(field, lanewise))

    matrix, first, second = find_item(g, operands, item)
    sign, log = sign_and_log(one, whole)
    write_results(g.is_signed, one.vector.dtype, sign, log, first, second)
    at_risk = is_at_risk(one, whole, one.magnitude(one.constant(LARGEST_ENTRY)), g.n)
    call(
        g.rook_fallback,
        g,
        operands,
        matrix,
        first,
        second,
        state + g.matrix,
        simd.lane_bits(at_risk),
    )


@kernel
def resident(
    g: Resident, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, field: Field
) -> None:
    f, block, size = g.factoring, scratch + g.matrix, g.size
    swaps, pivots = scratch + g.swaps, scratch + g.pivots
    for item in range(first, stop):
        read_block(g, field, find_item(g, operands, item)[0], 0, size, block, scratch)
        ahead = find_item(g, operands, min(item + 1, g.count - 1))[0]
        call(f.routine, f, block, size, size, size - g.n, swaps, pivots, scratch, ahead)
        conclude(g, field, operands, item, scratch)


def fields(tiling: LogdetTiling) -> dict[str, object]:
    p, blocks = tiling.settings, tiling.blocks
    line = (p.n, p.column_stride, blocks.pitch)
    return batch_fields(p, tiling.is_watched) | {
        "reader": reader(p, tiling.field, (1, 0, 0), line, p.row_stride),
        "factoring": factoring(tiling),
        "size": blocks.size,
        **{name: tiling.offset(name) for name in ("matrix", "pivots", "exponents", "swaps")},
    }


def launch(tiling: LogdetTiling) -> Launch:
    return Launch(resident.compile(field=tiling.field), pack_record(Resident, **fields(tiling)))
