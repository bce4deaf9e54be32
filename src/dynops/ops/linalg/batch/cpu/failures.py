"""Finding the first matrix that fails, whichever thread meets it."""

from dynops.compiler import Bytes, Pointer, inline
from dynops.compiler.pointers import address_of, record_at
from dynops.compiler.system import atomic_load, compare_and_swap
from dynops.ops.linalg.batch.cpu.matrices import Batch
from dynops.runtime.cpu.dispatch import Counter

UNCHECKED = -1  # in place of the region's offset


@inline
def note_failure(g: Batch, operands: Pointer[Bytes], item: int) -> None:
    """Record that an item failed, unless an earlier one already has."""
    first = record_at(Counter, address_of(operands[g.workspace] + g.failure))
    # The condition never changes: it skips an unchecked call, and otherwise retries the swap.
    while g.failure != UNCHECKED:
        known = atomic_load(first, "value")
        if known <= item or compare_and_swap(first, "value", known, item):
            return
