"""The blocked strategy: right-looking LU with look-ahead, for matrices too large for a cache.

The matrix is stored transposed, as blocks of columns, so that each block comes from consecutive
rows of the caller's. Rows and columns here are those of the transpose. A step of the LU subtracts
multiples of the pivot's column from later columns, so the multipliers form the upper factor, and
the pivots stay in the lower.

A task is one stage of one block. Stage 0 reads the blocks, and then finds the weights by which
candidate pivots are compared in a badly scaled matrix (`weights.py`). Stage s updates every later
block with block s - 1, on the microkernel of `compiler/microkernel.py`, whose shape is the argument
`tile`. A block is factored as soon as it has had its last update, so if threads share the matrix,
that overlaps the rest of the stage. A thread working alone does the same tasks in the same order.

Each matrix has tasks for two attempts. The second is skipped unless the first one's pivots grew too
much or left the safe range. It is the same LU, of the matrix rescaled and perhaps shuffled
(`retry.py`). If that fails too, the operator's `conclude` turns to rook pivoting. Last comes the
follow-up, which is the operator's use of the factors, with a task for each part. In `solve`, a part
is some of the right-hand sides.
"""

from dynops.compiler import Bytes, Pointer, inline, kernel, simd
from dynops.compiler.microkernel import Microkernel, next_rows
from dynops.compiler.pointers import WORD, address_of, as_int64
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.linalg.batch.cpu.field import Field, Numbers, negated, swap
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.lu.cpu.panel import later_multipliers
from dynops.ops.linalg.lu.cpu.resident import BlockLu, data_of, read_block, retry_of, start_of
from dynops.ops.linalg.lu.cpu.tiling import ATTEMPTS, LOWER_COPIES
from dynops.runtime.cpu.dispatch import announce, count_up, wait_for

ROWS_AHEAD = 6  # how far ahead the rows to exchange are prefetched
ACCUMULATE = 1  # makes the microkernel add to its target


@inline
def lower_of(g: BlockLu, tile: Microkernel, state: Bytes, block: int) -> Bytes:
    """The address of a factored block's copy, which starts at the block's first pivot row."""
    return state + (g.lower + block % LOWER_COPIES * g.size * tile.row_pitch)


def store_negated(
    field: Field, tile: Microkernel, square: Numbers, upper: Bytes, pitch: int, v: int
) -> None:
    """Pack a square of multipliers, negated, as the microkernel's right operand.

    The square is vector `v` of `field.lanes` pivot rows. A complex product becomes a real one twice
    as deep, in which a multiplier m fills a row in each of two halves. The first holds -m, and
    meets the left operand's real parts. The second holds -i m, and meets its imaginary parts.
    """
    per_panel = tile.columns // field.lanes  # vectors, and a power of two
    panel_bits = per_panel.bit_length() - 1
    for k, number in enumerate(square):
        minus = negated(number)
        rows = [minus, (number[-1], minus[0])][: field.parts]
        for half, row in enumerate(rows):
            for index, part in enumerate(row):
                column = v * field.parts + index
                panel, within = column >> panel_bits, column & (per_panel - 1)
                start = upper + (half * field.lanes + k) * tile.panel_row_bytes
                simd.store(start + panel * pitch + within * field.vector.nbytes, part)


@inline
def subtract_products(
    g: BlockLu,
    field: Field,
    tile: Microkernel,
    lower: Bytes,
    upper: Bytes,
    depth: int,
    target: Bytes,
    rows: int,
) -> None:
    """Subtract from so many rows of a block, by adding `lower` times the negated `upper`."""
    row, pitch, panels = 0, g.factoring.pitch, g.width * field.parts // tile.columns
    while row < rows:
        height, left = next_rows(rows - row), lower + row * tile.row_pitch
        multiply, at = g.multiply[height - 1], target + row * pitch
        steps = depth * field.parts
        call(multiply, left, upper, g.upper_pitch, panels, steps, at, pitch, ACCUMULATE)
        row += height


@inline
def update(
    g: BlockLu,
    field: Field,
    tile: Microkernel,
    done: int,
    block: int,
    state: Bytes,
    scratch: Bytes,
) -> None:
    """Apply the factored block `done` to a later block.

    The rows are exchanged, the pivot rows are solved for multipliers, and their products are
    subtracted from the rows below.
    """
    top, pitch, vectors = start_of(g, done), g.factoring.pitch, g.width // field.lanes
    depth, swaps = start_of(g, done + 1) - top, as_int64(state + g.swaps) + top
    rows, lower = data_of(g, state, block) + top * pitch, lower_of(g, tile, state, done)
    # The pivot of row k lay `swaps[k]` rows below it.
    for k in range(depth):
        later = min(k + ROWS_AHEAD, depth - 1)
        for offset in range(0, vectors * field.nbytes, CACHE_LINE):
            prefetch(rows + ((later + swaps[later]) * pitch + offset), for_writing=True)
        swap(field, rows + k * pitch, rows + (k + swaps[k]) * pitch, vectors, field.nbytes)

    upper = scratch + g.upper
    for k in range(0, depth, field.lanes):
        left, target = lower + k * tile.row_pitch, rows + k * pitch
        offset = k // field.lanes * field.nbytes
        if k:
            subtract_products(g, field, tile, left, upper, k, target, field.lanes)
        pivots = field.at(state + g.pivots, top + k)  # their values, not their positions
        for v in range(vectors):
            square = field.load_spaced(target + v * field.nbytes, pitch, field.lanes)
            square = later_multipliers(field, square, left + offset, tile.row_pitch, pivots)
            field.store_spaced(target + v * field.nbytes, pitch, square)
            own = upper + k * field.parts * tile.panel_row_bytes
            store_negated(field, tile, square, own, g.upper_pitch, v)
    left, target = lower + depth * tile.row_pitch, rows + depth * pitch
    subtract_products(g, field, tile, left, upper, depth, target, g.size - top - depth)


@inline
def factor_own_block(g: BlockLu, field: Field, block: int, state: Bytes, scratch: Bytes) -> None:
    """Factor a block from its diagonal down, once it has had all its updates."""
    f, top = g.factoring, start_of(g, block)
    rows, width = data_of(g, state, block) + top * f.pitch, start_of(g, block + 1) - top
    swaps, pivots = state + (g.swaps + top * WORD), field.at(state + g.pivots, top)
    weights = state + (g.weights + top * field.vector.itemsize)
    padding = g.size - g.n if block == 0 else 0  # zeros in front fill n up to whole vectors
    # The last argument is where to prefetch from, for which the block itself will do.
    call(f.routine, f, rows, g.size - top, width, padding, swaps, pivots, weights, scratch, rows)


@inline
def publish(
    g: BlockLu, field: Field, tile: Microkernel, block: int, state: Bytes, scratch: Bytes
) -> None:
    """Copy a factored block's rows, in their new order, to where later updates read them."""
    f, top = g.factoring, start_of(g, block)
    rows, order = data_of(g, state, block) + top * f.pitch, as_int64(scratch + f.order)
    lower = lower_of(g, tile, state, block)
    nbytes = (start_of(g, block + 1) - top) // field.lanes * field.nbytes
    for position in range(g.size - top):
        source, target = rows + order[position] * f.pitch, lower + position * tile.row_pitch
        for offset in range(0, nbytes, field.nbytes):
            field.store(target + offset, field.load(source + offset))


@inline
def wait(g: BlockLu, state: Bytes, attempt: int, first: int, stop: int, stages: int) -> None:
    """Wait until each of the blocks from `first` to `stop` has had so many stages of an attempt.

    Attempts are numbered over all the matrices, and the counters run on from one to the next. So
    waiting for 0 stages of the last block is waiting for the end of the attempt before.
    """
    # `backoff` is null unless threads share the matrix. A thread alone waits for nothing.
    for block in range(first, stop if address_of(g.backoff) else first):
        wait_for(g.backoff, state + g.progress, block, attempt * g.blocks + stages)


@inline
def run_task(
    g: BlockLu,
    field: Field,
    tile: Microkernel,
    operands: Pointer[Bytes],
    attempt: int,
    task: int,
    state: Bytes,
    scratch: Bytes,
) -> None:
    """Run one stage of one block, once the tasks that it depends on have finished."""
    item, is_retry = divmod(attempt, ATTEMPTS)
    block, stage, last = task, 0, g.blocks - 1
    while block > last:  # each stage has one task fewer than the stage before
        stage += 1
        block -= g.blocks - stage
    if stage == 0:
        # Block 0 is read last, because its task goes on to weigh the whole matrix, and a task may
        # wait only for those that started before it.
        block = last - block
        wait(g, state, attempt, last, last + 1, 0)  # the attempt before is finished
        # So are earlier matrices' follow-ups, whose parts the counter after the last block counts.
        wait(g, state, 0, g.blocks, g.blocks + 1, item * g.parts)
    else:
        wait(g, state, attempt, stage - 1, stage, stage)  # the block to apply is factored
        wait(g, state, attempt, block, block + 1, stage)  # this one has had its earlier stages

    if not is_retry or retry_of(g, state)[0].is_on:
        if stage == 0:
            read_block(g, field, find_item(g, operands, item)[0], block, state, is_retry)
            if block == 0:
                wait(g, state, attempt, 1, g.blocks, 1)
                call(g.weigh, g, state, is_retry)
        else:
            update(g, field, tile, stage - 1, block, state, scratch)
        if block == stage:
            factor_own_block(g, field, block, state, scratch)
            if block < last:
                # `publish` overwrites an older block's copy, which stage `reader` must have
                # finished with. The first blocks overwrite none, so their range is empty.
                reader = stage + 1 - LOWER_COPIES
                wait(g, state, attempt, reader, g.blocks if reader > 0 else reader, reader + 1)
                publish(g, field, tile, block, state, scratch)
            elif not is_retry:
                call(g.prepare_retry, g, operands, item, state)
    if is_retry and stage == last:  # even if the second attempt was skipped
        call(g.conclude, g, operands, item, state)
    announce(state + g.progress, block, attempt * g.blocks + stage + 1)


@kernel
def blocked(
    g: BlockLu,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
    tile: Microkernel,
) -> None:
    """Run the units of work from `first` to `stop`, in order.

    A unit is one task if threads share a matrix, and otherwise all the tasks of one matrix.
    """
    tasks, state = g.blocks * (g.blocks + 1) // 2, scratch
    each = ATTEMPTS * tasks + g.parts
    if address_of(g.backoff):  # threads share each matrix
        state = operands[g.workspace]
    else:
        first, stop = first * each, stop * each
    for number in range(first, stop):
        item, task = divmod(number, each)
        if task < ATTEMPTS * tasks:
            attempt = ATTEMPTS * item + task // tasks
            run_task(g, field, tile, operands, attempt, task % tasks, state, scratch)
        else:
            # Wait for the end of this matrix's second attempt.
            wait(g, state, ATTEMPTS * (item + 1), g.blocks - 1, g.blocks, 0)
            call(g.finish, g, operands, item, task - ATTEMPTS * tasks, state, scratch)
            count_up(state + g.progress, g.blocks)  # the last counter counts finished parts
