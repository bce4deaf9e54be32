"""The resident strategy, for matrices that fit a core's cache. `blocked.py` shares its steps.

A matrix is read transposed into blocks of columns, of which this strategy has only one, and
factored by `factor_block`. All the buffers that belong to one matrix are called its state. Two
routines of the operator's, `conclude` and `finish`, then use the factors.

A line is a row of the caller's matrix, and so a column of a block. Each line is scaled by a power
of two as it is read. That changes no pivot choice and no rounding, but keeps matrices of any scale
on the fast path.
"""

from dynops.compiler import Bytes, Mutable, Offset, Pointer, inline, kernel, simd
from dynops.compiler.pointers import address_of, as_int64, fields, local_pointers, record_at
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.copying import Runs, copy
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.batch.cpu.sharing import SharedBatch
from dynops.ops.linalg.lu.cpu.factor_block import BlockBuffers
from dynops.ops.linalg.lu.cpu.pivot_product import (
    Determinant,
    across_lanes,
    from_constant,
    from_pivot,
    has_grown,
    is_out_of_range,
    negated_if,
    product,
)
from dynops.ops.linalg.lu.cpu.weights import weighted

LARGEST_ENTRY = 2.0  # after scaling


class BlockLu(SharedBatch):
    """The arguments of both block strategies. Each operator adds what its routines need.

    Each block has a progress counter, of the stages that it has had over all the matrices so far.

    The state lies in the workspace if threads share each matrix, and otherwise in the thread's
    scratch.
    """

    conclude: int  # runs once a matrix is factored, as `conclude(g, operands, item, state)`
    finish: int  # then for each part, as `finish(g, operands, item, part, state, scratch)`
    parts: int  # how many times `finish` runs for each matrix; 0 for a determinant
    reader: Runs  # copies a vector of lines from the caller's matrix
    factoring: BlockBuffers
    weigh: int  # runs once a matrix is read, as `weigh(g, state, is_retry)`
    size: int  # n, rounded up to whole vectors
    blocks: int  # how many a matrix has
    width: int  # the columns in each block but the first, which has what is left
    matrix: Offset  # this buffer and the next six are in the matrix's state
    pivots: Offset  # the pivots' values
    exponents: Offset  # of the powers of two that the lines were divided by
    weights: Offset  # of the caller's columns, exchanged along with them; see `weights.py`
    row_sizes: Offset  # each line's largest weighted magnitude, or a bound on it
    swaps: Offset  # for each position, how far below it the pivot was
    retry: Offset  # a `Retry`, and then the two tables of `retry_of`
    # Only the blocked strategy uses the rest.
    prepare_retry: int  # the routine of `retry.py`, which runs after the first attempt
    shuffled_reader: Runs  # a `reader` for lines that are not evenly spaced
    multiply: Pointer[int]  # the microkernel, for each number of rows
    lower: Offset  # factored blocks, as the microkernel's left operand; in the state
    upper: Offset  # the multipliers of one block, negated, as its right operand; in the scratch
    upper_pitch: int  # bytes between the panels of `upper`


class Retry(Mutable):
    """The header of a matrix's second attempt, which `retry.py` prepares."""

    is_on: int  # whether the second attempt runs
    is_odd: int  # whether the lines' permutation is odd
    exponent: int  # the sum of the shifts, the exponents that scale the caller's columns


def retry_of(g: BlockLu, state: Bytes) -> tuple[Retry, Pointer[int], Pointer[int]]:
    """Return the second attempt's header, each line's row in `a`, and each column's shift."""
    rows = as_int64(state + g.retry) + len(fields(Retry))
    return record_at(Retry, address_of(state + g.retry)), rows, rows + g.n


@inline
def start_of(g: BlockLu, block: int) -> int:
    """The first column of a block. Only block 0 can be narrower than the others."""
    return max(0, g.size - (g.blocks - block) * g.width)


@inline
def data_of(g: BlockLu, state: Bytes, block: int) -> Bytes:
    """The address of a block's top row."""
    return state + (g.matrix + block * g.size * g.factoring.pitch)


@inline
def read_block(
    g: BlockLu, field: Field, matrix: Bytes, block: int, state: Bytes, is_retry: int
) -> None:
    """Copy a block's lines from the caller's matrix, scale them, and store their exponents."""
    padding, pitch, sources = g.size - g.n, g.factoring.pitch, local_pointers(field.lanes)
    start, (_, rows, shifts) = start_of(g, block), retry_of(g, state)
    for top in range(start, start_of(g, block + 1), field.lanes):
        column = data_of(g, state, block) + (top - start) // field.lanes * field.nbytes
        for lane in range(field.lanes):
            line = max(top + lane - padding, 0)
            sources[lane] = matrix + (rows[line] if is_retry else line) * g.row_stride
        reader = g.shuffled_reader if is_retry else g.reader
        largest = copy(reader, field, sources, column + padding * pitch)
        is_real = field.integers.counting() >= padding - top  # the lanes that are not padding
        exponent = simd.select(is_real, field.exponent(largest), 0)
        simd.store(state + (g.exponents + top * field.vector.itemsize), exponent)
        factor = simd.select(is_real, field.power(-exponent), 0)
        for row in range(padding):
            field.store(column + row * pitch, field.constant(0))
        for row in range(padding, g.size):
            number = field.load(column + row * pitch)
            if is_retry:
                number = field.shifted(number, -exponent - shifts[row - padding])
                number = field.select(is_real, number, field.constant(0))
            else:
                number = field.scaled(number, factor)
            field.store(column + row * pitch, number)


@inline
def determinant_of(g: BlockLu, field: Field, state: Bytes) -> Determinant:
    """Multiply the pivots into the determinant of the matrix as it was read.

    Its least and greatest pivots are those after scaling.
    """
    swaps, is_odd = as_int64(state + g.swaps), False
    lanewise = from_constant(field, 1)
    for v in range(g.size // field.lanes):
        pivots = field.load(state + (g.pivots + v * field.nbytes))
        exponents = field.integers.load(state + (g.exponents + v * field.vector.nbytes))
        lanewise = product(field, lanewise, from_pivot(field, pivots, exponents))
    for position in range(g.size):
        is_odd ^= swaps[position] != 0
    return negated_if(field.single, is_odd, across_lanes(field, lanewise))


@inline
def clear_weights(g: BlockLu, field: Field, state: Bytes) -> None:
    """Give every column a weight of 1."""
    nbytes = g.size * field.vector.itemsize
    simd.fill(field.vector, state + g.weights, nbytes, 1.0)
    simd.fill(field.vector, state + g.row_sizes, nbytes, LARGEST_ENTRY)


@inline
def needs_fallback(g: BlockLu, field: Field, det: Determinant, state: Bytes) -> int:
    """Whether range or pivot growth may have cost the factors their accuracy."""
    flagged = simd.lane_bits(is_out_of_range(field.single, det))
    for v in range(g.size // field.lanes):
        size = field.magnitude(field.load(state + (g.pivots + v * field.nbytes)))
        tables = state + v * field.vector.nbytes
        pivot = weighted(field, size, field.vector.load(tables + g.weights))
        largest = field.integers.load(tables + g.row_sizes)
        flagged |= simd.lane_bits(has_grown(field, pivot, largest, g.n))
    return flagged


@kernel
def resident(
    g: BlockLu, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, field: Field
) -> None:
    """Factor matrices, and run the operator's routines on them.

    A unit of work is one part of an item's `finish`. Threads that get parts of the same item each
    factor it.
    """
    f, block, size, parts = g.factoring, scratch + g.matrix, g.size, max(g.parts, 1)
    tables = scratch + g.swaps, scratch + g.pivots, scratch + g.weights
    retry_of(g, scratch)[0].is_on = is_retry = 0  # only the blocked strategy has second attempts
    for number in range(first, stop):
        item, part = divmod(number, parts)
        if number == first or part == 0:
            read_block(g, field, find_item(g, operands, item)[0], 0, scratch, is_retry)
            call(g.weigh, g, scratch, is_retry)
            ahead = find_item(g, operands, min(item + 1, g.count - 1))[0]
            call(f.routine, f, block, size, size, size - g.n, *tables, scratch, ahead)
            call(g.conclude, g, operands, item, scratch)
        if g.parts:
            # The scratch is passed twice, because it also holds the state.
            call(g.finish, g, operands, item, part, scratch, scratch)
