"""The kernels that walk over blocks: they find a block's samples, run its stages, and store.

A *row* holds a block in the scratch. Complex samples are split: all their real parts come first,
and then all their imaginary parts. A real block is read where it lies in the signal, unless it
needs zeros at an end, gathering or a cast.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, inline, kernel, simd
from dynops.compiler.pointers import address_of, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import DType, part_dtype, parts
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening, copy_samples
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, run_stages
from dynops.runtime.cpu.batches import Axis, locate

SIGNAL, KERNEL = 0, 1  # their indices among the operands


class Block(FrameTile):
    """A tile of one block. Its `weights` are the kernel's row, or that row's spectrum."""

    low: int  # the first of the block's results that is wanted
    high: int  # the one after the last
    phase: int  # by how many `up`-ths of a sample its first result's time was rounded down


class Walk(Record):
    """The arguments of both kernels. Strides are in bytes, and the sizes are those of `Blocks`."""

    axes: Pointer[Axis]  # the batch's, with their strides in the signal, the output and the kernel
    length: int  # of the signal
    stride: int
    origin: int  # the number of its first sample
    taps: int  # the kernel's length
    tap_stride: int
    kernel_width: int  # its length with the zeros that follow it in a row
    kernel_stages: Pointer[Stage]  # which transform that row; null for direct sums
    first: int  # the number of the output's first result
    count: int
    output: int  # the output's index among the operands. The workspace follows it
    out_stride: int
    first_block: int
    blocks: int  # for each signal
    width: int
    lead: int
    hop: int
    advance: int  # a block starts `advance + slip / up` samples after the one before it
    slip: int
    up: int
    stages: Pointer[Stage]
    scale: float
    write_step: int  # bytes of results to prefetch for each point that a stage handles
    read_step: int  # the same for the next block's samples
    has_one_kernel: int  # if so, the weights are in the workspace, and else in a thread's scratch
    weights: int  # their offset there
    row: Offset  # in a thread's scratch
    results: int  # the offset there of the real part of a block's first result
    part_pitch: int  # bytes from that to its imaginary part


@inline
def fill_row(
    vector: VectorType,
    stored: DType,
    row_parts: int,
    row: Bytes,
    width: int,
    source: Bytes,
    stride: int,
    start: int,
    length: int,
) -> None:
    """Copy `width` samples from number `start` on into a row, with zeros outside the signal."""
    low = min(max(-start, 0), width)
    high = max(min(length - start, width), low)
    samples = SampleFormat(part_dtype(stored), vector, Widening.NONE)
    # `fill` writes whole vectors, so the row is written in order, and has a vector to spare.
    for part in range(row_parts):
        target, end = row + part * width * vector.itemsize, high if part < parts(stored) else low
        simd.fill(vector, target, low * vector.itemsize, 0)
        first = source + ((start + low) * stride + part * samples.stored.itemsize)
        copy_samples(samples, target + low * vector.itemsize, first, stride, end - low, None)
        simd.fill(vector, target + end * vector.itemsize, (width - end) * vector.itemsize, 0)


@inline
def store_results(
    vector: VectorType, target: Bytes, stride: int, source: Bytes, count: int, scale: float
) -> None:
    """Scale `count` adjacent numbers, and store them `stride` bytes apart."""
    if stride == vector.itemsize and count >= vector.lanes:
        last = (count - vector.lanes) * vector.itemsize
        for at in range(0, last, vector.nbytes):
            simd.store(target + at, vector.load(source + at) * scale)
        simd.store(target + last, vector.load(source + last) * scale)
    else:
        for index in range(count):
            number = vector.with_lanes(1).load(source + index * vector.itemsize)
            simd.store(target + index * stride, number * scale)


@inline
def prepare_weights(
    g: Walk,
    vector: VectorType,
    stored: DType,
    row_parts: int,
    weights: Bytes,
    taps: Bytes,
    scratch: Bytes,
) -> None:
    """Turn a kernel into the weights of a block's stages."""
    is_direct = address_of(g.kernel_stages) == 0
    row = weights if is_direct else scratch + g.row
    fill_row(vector, stored, row_parts, row, g.kernel_width, taps, g.tap_stride, 0, g.taps)
    if not is_direct:
        tile, sources = local_record(FrameTile), local_pointers(1)
        sources[0] = row
        tile.frames, tile.sources, tile.scratch = 1, sources, weights
        tile.next_write, tile.write_step = weights, 0
        run_stages(g.kernel_stages, tile)


@kernel
def prepare_kernel(
    g: Walk,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
    kernel_dtype: DType,
    row_parts: int,
) -> None:
    """Prepare the one kernel that all signals share."""
    weights = operands[g.output + 1] + g.weights
    prepare_weights(g, vector, kernel_dtype, row_parts, weights, operands[KERNEL], scratch)


@kernel
def filter_blocks(
    g: Walk,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
    dtype: DType,
    kernel_dtype: DType | None,
    row_parts: int,
) -> None:
    """Filter blocks `first` to `stop` of the batch. With no `kernel_dtype`, there is no kernel."""
    tile, sources, targets = local_record(Block), local_pointers(1), local_pointers(1)
    row, size = scratch + g.row, vector.itemsize
    weights = (operands[g.output + 1] if g.has_one_kernel else scratch) + g.weights
    targets[0] = row
    tile.frames, tile.sources, tile.targets = 1, sources, targets
    tile.weights, tile.scratch, tile.read_step = weights, scratch, g.read_step
    is_readable = dtype == vector.dtype and row_parts == 1 and g.stride == size
    is_readable = is_readable and address_of(g.stages[0]) != 0  # a copy goes through the row

    (index, number), prepared = divmod(first, g.blocks), 0
    in_signal, in_output, in_kernel = locate(g.axes, index)
    for turn in range(first, stop):
        if number == g.blocks:
            index, number = index + 1, 0
            in_signal, in_output, in_kernel = locate(g.axes, index)
        if kernel_dtype is not None:  # noqa: SIM102, since this test is made while compiling
            if not g.has_one_kernel and (turn == first or in_kernel != prepared):
                taps, prepared = operands[KERNEL] + in_kernel, in_kernel
                prepare_weights(g, vector, kernel_dtype, row_parts, weights, taps, scratch)

        block, signal = g.first_block + number, operands[SIGNAL] + in_signal
        slipped, tile.phase = divmod(block * g.slip, g.up)
        start = block * g.advance + slipped - g.lead - g.origin
        if is_readable and start >= 0 and start + g.width <= g.length:
            sources[0] = signal + start * size
        else:
            sources[0] = row
            fill_row(vector, dtype, row_parts, row, g.width, signal, g.stride, start, g.length)

        skipped = g.first - block * g.hop
        low, high = max(skipped, 0), min(skipped + g.count, g.hop)
        out = operands[g.output] + (in_output + (low - skipped) * g.out_stride)
        tile.low, tile.high = low, high
        tile.next_write, tile.write_step = out, g.write_step
        tile.next_read = signal + (start + g.width) * g.stride
        run_stages(g.stages, tile)
        for part in range(row_parts):
            results = scratch + (g.results + part * g.part_pitch + low * size)
            store_results(vector, out + part * size, g.out_stride, results, high - low, g.scale)
        number += 1
