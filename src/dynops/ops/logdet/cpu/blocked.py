"""The strategy for large matrices: blocks of columns, updated on matmul's microkernel.

Stage 0 reads each block, and stage s updates every later block with block s - 1. A block is
factored as soon as it has had its last update, so in a team that overlaps the rest of the stage.
A thread working alone does the same tasks in the same order.
"""

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import Microkernel, next_rows, row_routines
from dynops.compiler.pointers import WORD, address_of, as_int64
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.logdet.cpu import resident
from dynops.ops.logdet.cpu.determinant import find_item
from dynops.ops.logdet.cpu.field import Field, Number
from dynops.ops.logdet.cpu.panel import load_square, solve
from dynops.ops.logdet.cpu.resident import Resident, conclude, read_block
from dynops.ops.logdet.cpu.rook_pivoting import swap
from dynops.ops.logdet.cpu.tiling import LOWER_COPIES, LogdetTiling
from dynops.runtime.cpu.dispatch import Backoff, announce, wait_for
from dynops.runtime.cpu.pool import backoff
from dynops.runtime.cpu.steps import Launch

ROWS_AHEAD = 6


class BlockedLu(Resident):
    blocks: int
    width: int  # of each block but the first, which has what is left
    multiply: Pointer[int]
    lower: int  # factored blocks, as the microkernel's left operand
    upper: int  # the multipliers of one block, negated, as its right operand; in the scratch
    upper_pitch: int
    progress: int  # for each block, how many stages it has had, over all the matrices so far
    backoff: Backoff  # null if each thread has its own matrix


@inline
def start_of(g: BlockedLu, block: int) -> int:
    return max(0, g.size - (g.blocks - block) * g.width)


@inline
def data_of(g: BlockedLu, state: Bytes, block: int) -> Bytes:
    """From the top row on."""
    return state + (g.matrix + block * g.size * g.factoring.pitch)


@inline
def lower_of(g: BlockedLu, tile: Microkernel, state: Bytes, block: int) -> Bytes:
    """From the block's own first row on."""
    return state + (g.lower + block % LOWER_COPIES * g.size * tile.row_pitch)


def store_negated(
    field: Field, tile: Microkernel, square: tuple[Number, ...], upper: Bytes, pitch: int, v: int
) -> None:
    """A complex product becomes a real one twice as deep: imaginary parts get rows of their own."""
    per_panel = tile.columns // field.lanes
    for k, number in enumerate(square):
        negated = tuple(-part for part in number)
        rows = [negated, (number[-1], negated[0])][: field.parts]
        for block, row in enumerate(rows):
            for index, part in enumerate(row):
                column = v * field.parts + index
                panel, within = column >> per_panel.bit_length() - 1, column & per_panel - 1
                start = upper + (block * field.lanes + k) * tile.panel_row_bytes
                simd.store(start + panel * pitch + within * field.vector.nbytes, part)


@inline
def subtract_products(
    g: BlockedLu,
    field: Field,
    tile: Microkernel,
    lower: Bytes,
    upper: Bytes,
    depth: int,
    target: Bytes,
    rows: int,
) -> None:
    row, pitch, panels = 0, g.factoring.pitch, g.width * field.parts // tile.columns
    while row < rows:
        height, left = next_rows(rows - row), lower + row * tile.row_pitch
        multiply, at = g.multiply[height - 1], target + row * pitch
        call(multiply, left, upper, g.upper_pitch, panels, depth * field.parts, at, pitch, 1)
        row += height


@inline
def update(
    g: BlockedLu,
    field: Field,
    tile: Microkernel,
    done: int,
    block: int,
    state: Bytes,
    scratch: Bytes,
) -> None:
    top, pitch, vectors = start_of(g, done), g.factoring.pitch, g.width // field.lanes
    depth, swaps = start_of(g, done + 1) - top, as_int64(state + g.swaps) + top
    rows, lower = data_of(g, state, block) + top * pitch, lower_of(g, tile, state, done)
    for k in range(depth):
        later = min(k + ROWS_AHEAD, depth - 1)
        for offset in range(0, vectors * field.nbytes, CACHE_LINE):
            prefetch(rows + ((later + swaps[later]) * pitch + offset), True)
        swap(field, rows + k * pitch, rows + (k + swaps[k]) * pitch, vectors, field.nbytes)

    upper = scratch + g.upper
    for k in range(0, depth, field.lanes):
        left, target = lower + k * tile.row_pitch, rows + k * pitch
        offset = k // field.lanes * field.nbytes
        if k:
            subtract_products(g, field, tile, left, upper, k, target, field.lanes)
        pivots = field.at(state + g.pivots, top + k)
        for v in range(vectors):
            square = load_square(field, target + v * field.nbytes, pitch)
            square = solve(field, square, left + offset, tile.row_pitch, pivots)
            place = upper + k * field.parts * tile.panel_row_bytes
            store_negated(field, tile, square, place, g.upper_pitch, v)
    left, target = lower + depth * tile.row_pitch, rows + depth * pitch
    subtract_products(g, field, tile, left, upper, depth, target, g.size - top - depth)


@inline
def factor(g: BlockedLu, field: Field, block: int, state: Bytes, scratch: Bytes) -> None:
    f, top = g.factoring, start_of(g, block)
    rows, width = data_of(g, state, block) + top * f.pitch, start_of(g, block + 1) - top
    swaps, pivots = state + (g.swaps + top * WORD), field.at(state + g.pivots, top)
    lead = g.size - g.n if block == 0 else 0
    call(f.routine, f, rows, g.size - top, width, lead, swaps, pivots, scratch, rows)


@inline
def publish(
    g: BlockedLu, field: Field, tile: Microkernel, block: int, state: Bytes, scratch: Bytes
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
def wait(g: BlockedLu, state: Bytes, item: int, first: int, stop: int, stages: int) -> None:
    """Until each of these blocks has had that many stages of this matrix."""
    for block in range(first, stop if address_of(g.backoff) else first):
        wait_for(g.backoff, state + g.progress, block, item * g.blocks + stages)


@kernel
def blocked(
    g: BlockedLu,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
    tile: Microkernel,
) -> None:
    """A tile is one task in a team, and else all the tasks of a matrix."""
    tasks, last, state = g.blocks * (g.blocks + 1) // 2, g.blocks - 1, scratch
    if address_of(g.backoff):
        state = operands[2 + g.is_signed]
    else:
        first, stop = first * tasks, stop * tasks
    for number in range(first, stop):
        (item, block), stage = divmod(number, tasks), 0
        while block > last:
            stage += 1
            block -= g.blocks - stage

        if stage == 0:
            wait(g, state, item, last, last + 1, 0)  # the previous matrix is finished
            matrix, data = find_item(g, operands, item)[0], data_of(g, state, block)
            read_block(g, field, matrix, start_of(g, block), start_of(g, block + 1), data, state)
        else:
            wait(g, state, item, stage - 1, stage, stage)
            wait(g, state, item, block, block + 1, stage)
            update(g, field, tile, stage - 1, block, state, scratch)
        if block == stage:
            factor(g, field, block, state, scratch)
            if block == last:
                conclude(g, field, operands, item, state)
            else:
                reader = stage + 1 - LOWER_COPIES  # the last stage to read this copy
                wait(g, state, item, reader, g.blocks if reader > 0 else reader, reader + 1)
                publish(g, field, tile, block, state, scratch)
        announce(state + g.progress, block, item * g.blocks + stage + 1)


@kernel
def reset(g: BlockedLu, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes) -> None:
    for block in range(g.blocks):
        announce(operands[2 + g.is_signed] + g.progress, block, 0)


def launch(tiling: LogdetTiling) -> list[Launch]:
    blocks, tile = tiling.blocks, tiling.microkernel
    arguments = pack_record(
        BlockedLu,
        **resident.fields(tiling),
        **{name: tiling.offset(name) for name in ("lower", "upper", "progress")},
        blocks=blocks.count,
        width=blocks.width,
        multiply=row_routines(tile),
        upper_pitch=blocks.upper_pitch,
        backoff=backoff() if tiling.is_team else None,
    )
    # Both are compiled, so that no batch size needs another kernel.
    routines = reset.compile(), blocked.compile(field=tiling.field, tile=tile)
    return [Launch(routine, arguments) for routine in routines[not tiling.is_team :]]
