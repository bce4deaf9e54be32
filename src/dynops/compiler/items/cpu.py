"""A stage as a CPU kernel, with an item in each lane of a vector.

A tile is a run of items. The kernel takes them a group of bundles at a time: it has each operand
transposed into the scratch, computes the bundles, and has the results transposed back. The routines
that transpose are compiled apart from it, so an operand's strides need no other kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from llvmlite import ir

from dynops.compiler import Bytes, Pointer, Value, backend, simd
from dynops.compiler.flow import Index, loop, only_if
from dynops.compiler.items.graph import Axis, Graph, Node
from dynops.compiler.items.kernels import BundleCode, Tapes, note_failure
from dynops.compiler.items.lowering import Steps
from dynops.compiler.items.operations import Operations, cost_of, unrolling_limit
from dynops.compiler.items.stages import NOT_WATCHED, Arguments, Notes, Stage, Transfer
from dynops.compiler.items.storage import Memory, Scratch, places
from dynops.compiler.items.sums import SUM_CHUNK
from dynops.compiler.kernel import Trace
from dynops.compiler.pointers import ADDRESS, WORD, parse_kind, symbol
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.compiler.values import INT32, INT64, WORD_TYPE, emit, emitting_to, lift
from dynops.core.spec import ceil_div
from dynops.core.target import Target

MOST_UNROLLED, BUDGET = 150, 6000  # instructions in one node, and in all
GROUP_BYTES = CHUNK_BYTES = 8 << 10  # of all the operands' transposed copies; a part of L1
MOST_BUNDLES, LEAST_STEPS = 32, 8
MOST_PREFETCHED = 128 << 10  # bytes in a bundle; more would not stay in L2


def _power_of_two_within(nbytes: int, each: int, least: int, most: int) -> int:
    """The greatest power of two of things that fit in so many bytes, within limits."""
    return max(least, min(most, 1 << (nbytes // max(each, 1)).bit_length() >> 1))


@dataclass
class Operand:
    """An input or output of the kernel, at its current items. It is `Steps` for the lowering."""

    transfer: Transfer
    start: Bytes
    node: Node
    scratch: Scratch
    steps: int  # in a whole chunk
    first_item: Index = 0
    items: Index = 0

    @property
    def nbytes(self) -> int:
        """The size of a bundle, or of one of its steps."""
        return self.node.size * self.node.dtype.itemsize * self.scratch.lanes

    def copy(self, layout: Bytes, start: Bytes, buffer: Memory) -> None:
        """Transpose the current items to or from a buffer."""
        call(self.transfer.routine, layout, start, self.first_item, self.items, buffer.start)

    def _copy_steps(self, buffer: Memory, first: Index, count: Index) -> None:
        own = self.transfer
        is_whole = lift(count, INT64) == self.steps
        layout = emit().select(is_whole.ir, own.layout.ir, own.last_layout.ir)
        self.copy(Pointer(layout, own.layout.element), self.start + first * own.step_stride, buffer)

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        buffer = self.scratch.new((self.steps, *self.node.shape), self.node.dtype)
        if is_read:
            self._copy_steps(buffer, first, count)
        return buffer

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        self._copy_steps(chunk, first, count)


class Prefetcher:
    """Fetches a later bundle's operands while this one is computed, a part before each node."""

    def __init__(self, own: Graph, operands: Sequence[Operand], first_item: Index) -> None:
        self._work = sum(cost_of(node) for node in own.nodes if not node.axis)
        self._spans = [(x.start + first_item * x.transfer.item_stride, x.nbytes) for x in operands]
        self._lines = sum(ceil_div(nbytes, CACHE_LINE) for _, nbytes in self._spans)
        if self._lines * CACHE_LINE > MOST_PREFETCHED:
            self._lines = 0

    def before(self, node: Node) -> None:
        """Prefetch the share of the remaining lines that a node has of the remaining work."""
        if not (self._lines and (cost := cost_of(node))):
            return
        lines = min(self._lines, ceil_div(self._lines * cost, self._work))
        self._lines, self._work = self._lines - lines, self._work - cost
        while lines:
            start, nbytes = self._spans.pop(0)
            now = min(lines, ceil_div(nbytes, CACHE_LINE))
            for (line,), (more,) in places((now,), False):
                prefetch(start + (line + more) * CACHE_LINE)
            if nbytes > now * CACHE_LINE:
                self._spans.insert(0, (start + now * CACHE_LINE, nbytes - now * CACHE_LINE))
            lines -= now


def _store_sums(code: BundleCode, target: Bytes) -> None:
    """Add up each sum's lanes, and store the results one after another."""
    for flat, length in code.flat_sums():
        for index in loop(0, length):
            total = simd.fold(flat.at([index], [0]), Value.__add__)
            simd.store(target + index * WORD, total)
        target += length * WORD


def _return_if_abandoned(workspace: Bytes, offset: int) -> None:
    """Leave the kernel if its call is watched, and the caller has been interrupted."""
    with only_if(offset != NOT_WATCHED, is_rare=True):
        counter = emit().load_atomic((workspace + offset).ir, "monotonic", WORD, typ=WORD_TYPE)
        with emit().if_then((Value(counter, INT64) != 0).ir):
            emit().ret_void()


def _group_and_chunk(stage: Stage, lanes: int) -> tuple[int, int]:
    """How many bundles are copied together, and how many steps, so that the copies stay in L1."""

    def bundle_bytes(node: Node) -> int:
        return lanes * node.size * node.dtype.itemsize

    whole = sum(bundle_bytes(node) for node, axis in stage.moved if not axis)
    step = sum(bundle_bytes(node) for node, axis in stage.moved if axis)
    step = max([step, *(bundle_bytes(node) for node in stage.graph.nodes if node.axis)])
    return (
        _power_of_two_within(GROUP_BYTES, whole, 1, MOST_BUNDLES),
        _power_of_two_within(CHUNK_BYTES, step, LEAST_STEPS, SUM_CHUNK),
    )


def _emit_kernel(
    stage: Stage,
    lanes: int,
    g: Arguments,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    memory: Bytes,
) -> Notes:
    """Emit the work on the tiles from `first` to `stop`. `memory` is the thread's own."""
    scratch, workspace, own = Scratch(memory + g.arrays, lanes), operands[g.workspace], stage.graph
    moved, inputs = stage.moved, len(stage.operands)
    bundles, steps = _group_and_chunk(stage, lanes)
    lengths = {Axis(name): g.lengths[n] for n, name in enumerate(stage.dynamic_axes)}
    tapes = Tapes(memory + g.tapes, lanes, lengths)
    operations = Operations(scratch, unrolling_limit(own, MOST_UNROLLED, BUDGET))
    poll = partial(_return_if_abandoned, workspace, g.abandon)
    code = BundleCode(stage, operations, tapes, steps, poll)
    transfers = [g.transfers[n] for n in range(len(moved))]
    arrays = [
        Operand(transfer, operands[transfer.operand] + transfer.offset, node, scratch, steps)
        for transfer, (node, _) in zip(transfers, moved, strict=True)
    ]
    # An operand with a dynamic axis has no buffer, since each pass copies its own chunks of it.
    buffers = [None if axis else scratch.new((bundles, *x.shape), x.dtype) for x, axis in moved]
    shared = [workspace + g.shared[n] for n in range(stage.shared)]

    def copy_group(numbers: range, first_item: Index, items: Index) -> None:
        for array, buffer in ((arrays[n], buffers[n]) for n in numbers):
            if buffer and array.node.size:
                array.first_item, array.items = first_item, items
                array.copy(array.transfer.layout, array.start, buffer)

    for tile in loop(first, stop):
        code.clear_sums()
        tile_stop = simd.minimum((tile + 1) * g.tile_items, g.count)
        for group in loop(tile * g.tile_items, tile_stop, bundles * lanes):
            poll()
            items = simd.minimum(tile_stop - group, bundles * lanes)
            copy_group(range(inputs), group, items)
            for bundle in loop(0, (items + lanes - 1) // lanes if bundles > 1 else 1):
                start, count = group + bundle * lanes, simd.minimum(items - bundle * lanes, lanes)
                for array in arrays:
                    array.first_item, array.items = start, count
                views: list[Memory | Steps] = [
                    buffer.part(bundle) if buffer else array
                    for array, buffer in zip(arrays, buffers, strict=True)
                ]
                is_item = simd.VectorType(INT32, lanes).counting() < count.astype(INT32)
                targets = dict(zip(stage.unsummed, views[inputs:], strict=True))
                whole = [x for x, buffer in zip(arrays, buffers, strict=True) if buffer]
                ahead = Prefetcher(own, whole, start + bundles * lanes)
                codes = code.emit(
                    views[:inputs], shared, g.constants, targets, is_item, ahead.before
                )
                if codes is not None:
                    note_failure(workspace + g.failure, start, codes)
            copy_group(range(inputs, len(moved)), group, items)
        _store_sums(code, workspace + (g.sums + tile * g.sums_pitch))
    return Notes(bundles, steps, scratch.nbytes, tapes.sizes)


def trace_stage(stage: Stage, target: Target) -> Trace:
    """The kernel's LLVM IR, with what its tiling must know."""
    entry = backend.new_entry([ADDRESS, ADDRESS, WORD_TYPE, WORD_TYPE, ADDRESS], ir.VoidType())
    kinds = map(parse_kind, (Arguments, Pointer[Bytes], int, int, Bytes))
    with emitting_to(entry, target):
        notes = _emit_kernel(stage, stage.lanes(target), *map(symbol, entry.args, kinds))
        emit().ret_void()
    return Trace(str(entry.module), notes)
