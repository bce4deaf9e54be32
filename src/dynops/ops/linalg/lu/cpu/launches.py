"""The launches of the resident and blocked strategies, for any operator."""

from dynops.compiler.microkernel import microkernel, row_routines
from dynops.ops.linalg.batch.cpu.copying import ONE_RUN, Copier, pack_runs
from dynops.ops.linalg.batch.cpu.sharing import after_reset
from dynops.ops.linalg.lu.cpu.block_weights import weigh_columns
from dynops.ops.linalg.lu.cpu.blocked import blocked
from dynops.ops.linalg.lu.cpu.factor_block import factoring
from dynops.ops.linalg.lu.cpu.resident import BlockLu, resident
from dynops.ops.linalg.lu.cpu.retry import prepare_retry
from dynops.ops.linalg.lu.cpu.tiling import LuTiling
from dynops.runtime.cpu.pool import backoff
from dynops.runtime.cpu.steps import Launch

# The fields of `BlockLu` that the resident strategy leaves null.
FOR_SEVERAL_BLOCKS = "prepare_retry", "shuffled_reader", "multiply", "lower", "upper", "progress"


def block_launches(t: LuTiling, record: type[BlockLu], **own: object) -> list[Launch]:
    """Launch the LU. `own` has the operator's routines, and the fields that its record adds."""
    a, field, blocks = t.a, t.field, t.blocks
    lines = Copier(field, a.stored, measures=True), ONE_RUN, (a.n, a.column_stride, blocks.pitch)
    own |= {
        "parts": t.parts,
        "reader": pack_runs(*lines, a.row_stride),
        "factoring": factoring(t),
        "weigh": weigh_columns.compile(field=field),
        "size": blocks.size,
        "blocks": blocks.count,
        "width": blocks.width,
        "upper_pitch": blocks.upper_pitch,
        "counters": blocks.count + 1,
        "backoff": backoff() if t.threads_share else None,
    }
    if blocks.count == 1:
        own |= dict.fromkeys(FOR_SEVERAL_BLOCKS)
        return [t.launch(resident.compile(field=field), record, **own)]
    tile = microkernel(a.real, t.device)
    launch = t.launch(
        blocked.compile(field=field, tile=tile),
        record,
        prepare_retry=prepare_retry.compile(field=field, stored=a.stored),
        shuffled_reader=pack_runs(*lines, None),
        multiply=row_routines(tile),
        **own,
    )
    return after_reset(launch, t.threads_share)
