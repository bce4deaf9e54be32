"""The launches of the resident and blocked strategies, for any operator and for `det`."""

from dynops.compiler import Bytes, Pointer, kernel, pack_record
from dynops.compiler.microkernel import row_routines
from dynops.compiler.system import call
from dynops.ops.linalg.logdet.cpu import lanes
from dynops.ops.linalg.logdet.cpu.block import factoring
from dynops.ops.linalg.logdet.cpu.block_weights import weigh_columns
from dynops.ops.linalg.logdet.cpu.blocked import blocked, reset
from dynops.ops.linalg.logdet.cpu.copying import ONE_RUN, reader
from dynops.ops.linalg.logdet.cpu.determinant import (
    batch_fields,
    find_item,
    negated_if,
    outcome_of,
    write_results,
)
from dynops.ops.linalg.logdet.cpu.field import Field
from dynops.ops.linalg.logdet.cpu.resident import (
    BlockLu,
    determinant_of,
    is_spoilt,
    resident,
    retry_of,
)
from dynops.ops.linalg.logdet.cpu.retry import prepare_retry
from dynops.ops.linalg.logdet.cpu.rook_pivoting import result_fields
from dynops.ops.linalg.logdet.cpu.tiling import LuTiling
from dynops.runtime.cpu.pool import backoff
from dynops.runtime.cpu.steps import Launch

REGIONS = "matrix", "pivots", "exponents", "weights", "row_sizes", "swaps", "retry"
FOR_SEVERAL_BLOCKS = "lower", "upper", "progress"


def block_launches(tiling: LuTiling, record: type[BlockLu], **own: object) -> list[Launch]:
    """`own` has the operator's routines, and the fields that its record adds."""
    p, field, blocks, tile = tiling.settings, tiling.field, tiling.blocks, tiling.microkernel
    line, is_blocked = (p.n, p.column_stride, blocks.pitch), blocks.count > 1
    arguments = pack_record(
        record,
        **batch_fields(p, tiling.is_watched),
        **own,
        **{name: tiling.offset(name) for name in REGIONS},
        **{name: tiling.offset(name) if is_blocked else 0 for name in FOR_SEVERAL_BLOCKS},
        parts=tiling.parts,
        reader=reader(field, p.stored, ONE_RUN, line, p.row_stride, measures=True),
        factoring=factoring(tiling),
        weigh=weigh_columns.compile(field=field),
        size=blocks.size,
        blocks=blocks.count,
        width=blocks.width,
        prepare_retry=prepare_retry.compile(field=field, stored=p.stored) if is_blocked else None,
        shuffled_reader=reader(field, p.stored, ONE_RUN, line, None, measures=True)
        if is_blocked
        else None,
        multiply=row_routines(tile) if is_blocked else None,
        upper_pitch=blocks.upper_pitch,
        backoff=backoff() if tiling.is_team else None,
    )
    if not is_blocked:
        return [Launch(resident.compile(field=field), arguments)]
    # Both are compiled, so that no batch size needs another kernel.
    routines = reset.compile(), blocked.compile(field=field, tile=tile)
    return [Launch(routine, arguments) for routine in routines[not tiling.is_team :]]


class Determinants(BlockLu):
    operator: int
    rook_fallback: int


@kernel
def conclude(
    g: Determinants, operands: Pointer[Bytes], item: int, state: Bytes, *, field: Field
) -> None:
    one, whole, retry = field.single, determinant_of(g, field, state), retry_of(g, state)[0]
    if retry.is_on:
        whole = negated_if(one, retry.is_odd != 0, whole)
        whole = whole._replace(exponent=whole.exponent + retry.exponent)
    _, first, second = find_item(g, operands, item)
    write_results(g.operator, one, one.vector.dtype, outcome_of(one, whole), first, second)
    at_risk = is_spoilt(g, field, whole, state)
    call(g.rook_fallback, g, operands, item, g.operator, state + g.matrix, at_risk)


def kernels(tiling: LuTiling) -> list[Launch]:
    if tiling.strategy == "lanes":
        return [lanes.launch(tiling)]
    routines = {"conclude": conclude.compile(field=tiling.field), "finish": None}
    return block_launches(tiling, Determinants, **routines, **result_fields(tiling.settings))
