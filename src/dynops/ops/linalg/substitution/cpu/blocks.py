"""What follows the resident or blocked LU: its factors are put in order, then solved with.

That LU exchanges columns, so `a P = L U` with a unit L, and `x = P inverse(U) inverse(L) b`.
"""

from dynops.compiler import Bytes, Offset, Pointer, inline, kernel, simd
from dynops.compiler.pointers import as_int64
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.field import Field, swap
from dynops.ops.linalg.batch.cpu.matrices import Matrix, find_item, is_triangle
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.lu.cpu.resident import (
    BlockLu,
    clear_weights,
    data_of,
    determinant_of,
    needs_fallback,
    read_block,
    retry_of,
    start_of,
)
from dynops.ops.linalg.substitution.cpu.factors import (
    PLAIN,
    ROOK,
    SCALED,
    Solver,
    factors_at,
    solve_part,
)


class BlockSystems(BlockLu):
    solver: Solver  # for the blocks' own factors
    rook_solver: Solver  # for the fallback's factors, in float64
    rook_factors: int  # the routine of that name in `factors.py`
    factors: Offset  # a `Factors`, in the matrix's state


@inline
def take_as_factored(g: BlockLu, field: Field, matrix: Bytes, state: Bytes) -> None:
    """Read an upper triangular matrix again as its own U, which pivoting would only harm."""
    scalar, padding = field.single, g.size - g.n
    clear_weights(g, field, state)
    for block in range(g.blocks):
        read_block(g, field, matrix, block, state, is_retry=False)
        start, data = start_of(g, block), data_of(g, state, block)
        for line in range(max(start, padding), start_of(g, block + 1)):
            pivot = scalar.load(scalar.at(data + line * g.factoring.pitch, line - start))
            scalar.store(scalar.at(state + g.pivots, line), pivot)
            as_int64(state + g.swaps)[line] = 0


@inline
def record_factors(g: BlockSystems, field: Field, state: Bytes) -> None:
    """Apply to each block the exchanges that it has not had, and fill in the `Factors`."""
    f, (retry, rows, shifts) = factors_at(state + g.factors, g.n), retry_of(g, state)
    padding, pitch, swaps = g.size - g.n, g.factoring.pitch, as_int64(state + g.swaps)
    exponent, is_tiny = field.single.integers, True
    for block in range(g.blocks):
        start, stop, data = start_of(g, block), start_of(g, block + 1), data_of(g, state, block)
        for position in range(start, g.size):
            row, vectors = data + position * pitch, (stop - start) // field.lanes
            swap(field, row, row + swaps[position] * pitch, vectors, field.nbytes)
        for line in range(max(start, padding), stop):
            k = line - padding
            f.rows[k] = block * g.size * pitch + field.offset(line - start)
            f.columns[k], f.targets[k] = line * pitch, k
            f.sources[k] = rows[k] if retry.is_on else k
            own = exponent.load(state + (g.exponents + line * exponent.nbytes))
            f.row_exponents[k] = simd.first_integer(own)
            is_tiny = is_tiny and f.row_exponents[k] < -(field.layout.bias // 2)
    f.header.kind, f.header.entries = SCALED if retry.is_on or is_tiny else PLAIN, state + g.matrix
    for k in range(g.n):
        other = k + swaps[padding + k]
        f.targets[k], f.targets[other] = f.targets[other], f.targets[k]
        f.column_exponents[k] = shifts[f.targets[k]] if retry.is_on else 0


@kernel
def conclude(
    g: BlockSystems,
    operands: Pointer[Bytes],
    item: int,
    state: Bytes,
    *,
    field: Field,
    stored: Stored,
) -> None:
    """Make a factored matrix ready to solve with, by the fallback if it needs that."""
    matrix = find_item(g, operands, item)[0]
    if is_triangle(Matrix(g, field.single, stored, matrix), upper=True):
        take_as_factored(g, field, matrix, state)
    if needs_fallback(g, field, determinant_of(g, field, state), state):
        call(g.rook_factors, g, operands, item, state + g.matrix, state + g.factors)
    else:
        record_factors(g, field, state)


@kernel
def finish(
    g: BlockSystems, operands: Pointer[Bytes], item: int, part: int, state: Bytes, scratch: Bytes
) -> None:
    """Solve for one part of the columns, with the solver that suits the factors."""
    factors = state + g.factors
    solver = g.rook_solver if factors_at(factors, g.n).header.kind == ROOK else g.solver
    solve_part(g, solver, operands, item, part, factors, scratch)
