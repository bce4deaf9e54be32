"""Determinants of larger matrices: what follows the resident or blocked LU."""

from dynops.compiler import Bytes, Pointer, kernel
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.det.cpu.results import outcome_of, write_results
from dynops.ops.linalg.lu.cpu.pivot_product import negated_if
from dynops.ops.linalg.lu.cpu.resident import BlockLu, determinant_of, needs_fallback, retry_of


class BlockDeterminants(BlockLu):
    operator: int  # its index in OPERATORS
    rook_fallback: int  # the routine of `fallback.py`


@kernel
def conclude(
    g: BlockDeterminants, operands: Pointer[Bytes], item: int, state: Bytes, *, field: Field
) -> None:
    """Write a factored matrix's results, and let the fallback replace them if it must."""
    scalar, det, retry = field.single, determinant_of(g, field, state), retry_of(g, state)[0]
    if retry.is_on:  # undo the shuffle and the scaling of `lu/cpu/retry.py`
        det = negated_if(scalar, retry.is_odd != 0, det)
        det = det._replace(exponent=det.exponent + retry.exponent)
    _, first, second = find_item(g, operands, item)
    write_results(g.operator, scalar, scalar.vector.dtype, outcome_of(scalar, det), first, second)
    is_flagged = needs_fallback(g, field, det, state)
    # It is called even without the flag, because it also replaces an upper triangle's results.
    call(g.rook_fallback, g, operands, item, g.operator, state + g.matrix, is_flagged)
