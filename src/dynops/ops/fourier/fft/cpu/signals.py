"""The kernel that walks over a batch of signals, and runs lists of stages on each tile of them.

Each signal of a tile has a *slot*, with the rows that it passes through. If threads share a long
signal, the slots are in the workspace, and each stage is a step that is cut into *parts*.
"""

from dynops.compiler import Bytes, Pointer, Record, inline, kernel
from dynops.compiler.pointers import local_pointers, local_record
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.runtime.cpu.batches import Axis, locate

INPUT, OUTPUT, WORKSPACE = range(3)  # their indices among the operands


class Signals(FrameTile):
    """A tile. Its sources and targets are rows of the slots, or else its inputs and outputs."""

    inputs: Pointer[Bytes]
    outputs: Pointer[Bytes]
    slots: Bytes
    pitch: int  # bytes from slot to slot
    part: int
    parts: int


@inline
def share(count: int, tile: Signals) -> tuple[int, int]:
    """The tile's part of `count` things, as a start and a stop."""
    if tile.parts == 1:
        return 0, count
    return count * tile.part // tile.parts, count * (tile.part + 1) // tile.parts


class Walk(Record):
    """The record of `transform_signals`: where the signals are, and the stages that they pass."""

    axes: Pointer[Axis]  # the batch's, with their strides in the input and the output
    count: int  # signals in the batch
    inner: int  # the length of the innermost axis
    input_step: int  # its strides
    output_step: int
    per_tile: int  # signals
    group: int  # how many of them `stages` take at once
    parts: int
    is_shared: int  # whether the slots are in the workspace, and not in a thread's scratch
    slots: int  # their offset there
    pitch: int
    source: int  # the offset in a slot of the row that `stages` read, or OF_THE_TILE
    target: int  # likewise, of the row that they write
    weights: Bytes  # a window of ones for Rader's stages, which always take one; else null
    before: Pointer[Stage]
    stages: Pointer[Stage]
    after: Pointer[Stage]
    write_step: int  # this and the next are as in `FrameTile`
    read_step: int


@inline
def find_signals(g: Walk, operands: Pointer[Bytes], tile: Signals, start: int) -> None:
    """List the inputs and outputs of a tile. The last signal fills any lanes that are spare."""
    inputs, outputs, x, out = tile.inputs, tile.outputs, operands[INPUT], operands[OUTPUT]
    if (start if start < g.inner else start % g.inner) + g.per_tile <= g.inner:
        in_input, in_output, _ = locate(g.axes, start)
        for frame in range(g.per_tile):
            inputs[frame] = x + (in_input + frame * g.input_step)
            outputs[frame] = out + (in_output + frame * g.output_step)
    else:
        for frame in range(g.per_tile):
            in_input, in_output, _ = locate(g.axes, min(start + frame, g.count - 1))
            inputs[frame], outputs[frame] = x + in_input, out + in_output


@inline
def list_rows(g: Walk, rows: Pointer[Bytes], slots: Bytes, offset: int, frames: int) -> None:
    """Point `rows` at one row of each slot. With OF_THE_TILE they are the signals themselves."""
    if offset != OF_THE_TILE:
        for frame in range(g.per_tile):
            rows[frame] = slots + (min(frame, frames - 1) * g.pitch + offset)


@kernel
def transform_signals(
    g: Walk, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes
) -> None:
    """Run the three lists of stages on each tile, or part of one, from `first` to `stop`."""
    tile = local_record(Signals)
    inputs, outputs = local_pointers(MAX_FRAMES), local_pointers(MAX_FRAMES)
    sources = inputs if g.source == OF_THE_TILE else local_pointers(MAX_FRAMES)
    targets = outputs if g.target == OF_THE_TILE else local_pointers(MAX_FRAMES)
    tile.inputs, tile.outputs, tile.scratch, tile.weights = inputs, outputs, scratch, g.weights
    tile.pitch, tile.parts = g.pitch, g.parts
    tile.write_step, tile.read_step = g.write_step, g.read_step
    for turn in range(first, stop):
        number, tile.part = (turn, 0) if g.parts == 1 else divmod(turn, g.parts)
        start = number * g.per_tile
        frames = min(g.per_tile, g.count - start)
        slots = (operands[WORKSPACE] + start * g.pitch if g.is_shared else scratch) + g.slots
        find_signals(g, operands, tile, start)
        list_rows(g, sources, slots, g.source, frames)
        list_rows(g, targets, slots, g.target, frames)
        tile.next_write, tile.next_read = outputs[0], inputs[frames - 1] + g.input_step

        tile.frames, tile.slots = frames, slots
        run_stages(g.before, tile)
        for frame in range(0, frames, g.group):
            tile.frames, tile.slots = min(g.group, frames - frame), slots + frame * g.pitch
            tile.sources, tile.targets = sources + frame, targets + frame
            run_stages(g.stages, tile)
        tile.frames, tile.targets = frames, targets
        run_stages(g.after, tile)
