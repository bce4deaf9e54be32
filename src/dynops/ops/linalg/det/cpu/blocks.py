"""x"""

from dynops.compiler import Bytes, Pointer, kernel
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.items import find_item
from dynops.ops.linalg.det.cpu.results import outcome_of, write_results
from dynops.ops.linalg.lu.cpu.pivot_product import negated_if
from dynops.ops.linalg.lu.cpu.resident import BlockLu, determinant_of, is_spoilt, retry_of


class BlockDeterminants(BlockLu):
    operator: int
    rook_fallback: int


@kernel
def conclude(
    g: BlockDeterminants, operands: Pointer[Bytes], item: int, state: Bytes, *, field: Field
) -> None:
    one, whole, retry = field.single, determinant_of(g, field, state), retry_of(g, state)[0]
    if retry.is_on:
        whole = negated_if(one, retry.is_odd != 0, whole)
        whole = whole._replace(exponent=whole.exponent + retry.exponent)
    _, first, second = find_item(g, operands, item)
    write_results(g.operator, one, one.vector.dtype, outcome_of(one, whole), first, second)
    at_risk = is_spoilt(g, field, whole, state)
    call(g.rook_fallback, g, operands, item, g.operator, state + g.matrix, at_risk)
