"""The two kernels of the short-time Fourier transform: one for the window, and one for frames.

`prepare_window` leaves a frame's worth of weights in the workspace. `transform_frames` then takes
the batch's frames a tile at a time. It lists where each frame's samples and results lie, and runs a
list of stages on them: the FFT, and whatever follows it. Frames are read where they lie in the
signal, unless they need padding, gathering, a cast or a pre-emphasis. Those are first copied to the
scratch.

A tile is the group of frames that the stages take at once, and `lane` is a frame's place in it.
`batch.py` says which frames are live.
"""

import numpy as np

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, maths, simd
from dynops.compiler.pointers import address_of, as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.ops.audio.framing.cpu.batch import (
    ABSENT,
    Batch,
    Clip,
    count_live,
    find_clip,
    find_frame,
)
from dynops.ops.audio.framing.cpu.samples import SampleFormat, clear_samples, copy_samples
from dynops.ops.audio.framing.settings import PAD_MODES
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages

REFLECT, CONSTANT, REPLICATE, CIRCULAR, SYMMETRIC, REFLECT_TWICE = range(len(PAD_MODES) + 2)
DOUBLE = VectorType(np.dtype(np.float64), 1)
WINDOW = 1  # its index among the operands

# A normalised window would push tiny samples deep into the subnormal numbers. So a frame with none
# above the least normal number times this is transformed again, by a window this much larger.
BOOST = 2.0**24


class Window(Record):
    """The arguments of `prepare_window`."""

    table: Bytes  # a named window; null if the caller gives one
    stride: int  # bytes between the given weights
    length: int  # the number of given weights
    start: int  # the sample of the frame at which the window starts
    n_fft: int
    scale: float
    workspace: int  # the workspace's index among the operands
    window: Offset  # in the workspace: the prepared weights
    boosted_window: Offset  # in the workspace: those times BOOST; ABSENT if no frame is boosted


@inline
def root_of_energy(w: Window, samples: SampleFormat, source: Bytes) -> Value:
    """The Euclidean norm of a real window, summed in order in float64."""
    energy = DOUBLE.splat(0)
    for index in range(w.length):
        weight = DOUBLE.load_from(source + index * w.stride, samples.stored)
        energy += weight * weight
    return maths.sqrt(energy)[0]


@kernel
def prepare_window(
    w: Window,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
    is_unit: bool,
) -> None:
    """Cast and scale the window, and put zeros around it to the length of a frame.

    With `is_unit`, it is also divided by its Euclidean norm.
    """
    source = w.table if address_of(w.table) else operands[WINDOW]
    usual = w.scale / root_of_energy(w, samples, source) if is_unit else w.scale
    end = w.start + w.length
    for is_boosted in range(1 if w.boosted_window == ABSENT else 2):
        weights = operands[w.workspace] + (w.boosted_window if is_boosted else w.window)
        scale = usual * BOOST if is_boosted else usual
        clear_samples(samples, weights, w.start)
        copy_samples(samples, weights + w.start * samples.nbytes, source, w.stride, w.length, scale)
        clear_samples(samples, weights + end * samples.nbytes, w.n_fft - end)


class Framing(Record):
    """The arguments of `transform_frames`."""

    batch: Batch
    tiles: int  # how many tiles there would be if all frames were live
    stride: int  # bytes between the signal's samples
    width: int  # samples in a frame
    hop: int  # in samples
    pad: int  # samples of padding before the signal. If negative, so many samples are skipped
    pad_mode: int  # REFLECT, CONSTANT or another of the constants above
    preemphasis: float
    window: Offset  # in the workspace, as `prepare_window` left it
    boosted_window: Offset  # likewise; ABSENT if no frame is boosted
    tiny: float  # a frame with no sample above this needs the boosted window
    staging: Offset  # in a thread's scratch: the frames that cannot be read in place
    stages: Pointer[Stage]
    frames_per_tile: int
    write_step: int  # bytes of results to prefetch for each point that a stage handles
    read_step: int  # the same for the next tile's samples


@inline
def find_run_reflected_twice(f: Framing, last: int, start: int, stop: int) -> tuple[int, int, int]:
    """`find_run` for the padding of a signal that is reflected, and then reflected again."""
    inner = f.pad - f.width // 2
    if start < -2 * inner:
        return -2 * inner - start, -1, min(stop, -2 * inner)
    if start < -inner:
        return start + 2 * inner, 1, min(stop, -inner)
    if start < 0:
        return -start, -1, min(stop, 0)
    if start <= last + inner:
        return 2 * last - start, -1, min(stop, last + inner + 1)
    if start <= last + 2 * inner:
        return start - 2 * inner, 1, min(stop, last + 2 * inner + 1)
    return 2 * (last + inner) - start, -1, stop


@inline
def find_run(f: Framing, length: int, start: int, stop: int) -> tuple[int, int, int]:
    """Find the run of evenly spaced samples that begins at `start` in the padded signal.

    Returns the index of its first sample, the step to the next (1, -1 or 0), and where it ends. The
    index of a run of zeros is `length`.
    """
    if 0 <= start < length:
        return start, 1, min(stop, length)
    if f.pad_mode == SYMMETRIC:
        turns, within = divmod(start, length)
        end = min(stop, start - within + length)
        return (length - 1 - within, -1, end) if turns & 1 else (within, 1, end)
    if f.pad_mode == REFLECT_TWICE:
        return find_run_reflected_twice(f, length - 1, start, stop)
    edge, end = (0, min(stop, 0)) if start < 0 else (length - 1, stop)
    if f.pad_mode == REFLECT:
        return 2 * edge - start, -1, end
    if f.pad_mode == CIRCULAR:
        return start + length if start < 0 else start - length, 1, end
    return length if f.pad_mode == CONSTANT else edge, 0, end


@inline
def stage_samples(
    f: Framing, samples: SampleFormat, target: Bytes, clip: Clip, start: int, stop: int
) -> None:
    """Copy samples `start` to `stop` of the padded signal, with zeros from `clip.known` on."""
    while start < stop:
        source, step, end = find_run(f, clip.length, start, stop)
        if source >= clip.known:
            end = min(end, start + source + 1 - clip.known) if step < 0 else end
            clear_samples(samples, target, end - start)
        else:
            end = min(end, start + clip.known - source) if step > 0 else end
            run = clip.signal + source * f.stride
            copy_samples(samples, target, run, step * f.stride, end - start, None)
        target += (end - start) * samples.nbytes
        start = end


@inline
def emphasise_staged(
    f: Framing, samples: SampleFormat, target: Bytes, clip: Clip, start: int, stop: int
) -> None:
    """Subtract from each staged sample its share of the one that precedes it in the signal."""
    last = min(clip.known, clip.length - 1)  # samples 1 to `last` have such a neighbour
    while start < stop:
        source, step, end = find_run(f, clip.length, start, stop)
        if 0 < source <= last:
            end = min(end, start + (source if step < 0 else last + 1 - source)) if step else end
            run = clip.signal + (source - 1) * f.stride
            copy_samples(samples, target, run, step * f.stride, end - start, -f.preemphasis, True)
        elif step < 0 and source:
            end = min(end, start + source - last)
        elif step and not source:
            end = start + 1
        target += (end - start) * samples.nbytes
        start = end


@inline
def is_tiny(f: Framing, samples: SampleFormat, frame: Bytes) -> bool:
    """Whether a frame is so faint that a normalised window would make it subnormal.

    All zeros does not count. Any usual frame is settled by its first few numbers.
    """
    single, nbytes, found = samples.vector.with_lanes(1), f.width * samples.nbytes, 0
    vector, at = samples.vector, 0
    while at < nbytes:
        if at + vector.nbytes <= nbytes:
            large, nonzero = compare_sizes(vector.load(frame + at), f.tiny)
            at += vector.nbytes
        else:
            large, nonzero = compare_sizes(single.load(frame + at), f.tiny)
            at += single.itemsize
        if large:
            return False
        found |= nonzero
    return found != 0


def compare_sizes(numbers: Value, bound: float) -> tuple[int, int]:
    """Bit masks of the lanes whose magnitude is above the bound, and of those that are not 0."""
    return simd.lane_bits(abs(numbers) > bound), simd.lane_bits(numbers != 0)


@inline
def boost_tiny_frames(f: Framing, samples: SampleFormat, tile: FrameTile, boosted: Bytes) -> None:
    """Transform a tile's tiny frames again with the boosted window, and scale the results back."""
    single, b, usual = samples.vector.with_lanes(1), f.batch, tile.weights
    sources, targets, count = tile.sources, tile.targets, 0
    for lane in range(tile.frames):
        if is_tiny(f, samples, sources[lane]):
            sources[count], targets[count] = sources[lane], targets[lane]
            count += 1
    if not count:
        return
    for spare in range(count, f.frames_per_tile):
        sources[spare], targets[spare] = sources[0], targets[0]
    tile.frames, tile.weights = count, boosted
    run_stages(f.stages, tile)
    tile.weights = usual
    for lane in range(count):
        for entry in range(b.rows):
            at = targets[lane] + entry * b.row_stride
            # Both are loaded first: a real result's `imag_offset` is 0, and it must be scaled once.
            real, imaginary = single.load(at), single.load(at + b.imag_offset)
            simd.store(at, real * (1 / BOOST))
            simd.store(at + b.imag_offset, imaginary * (1 / BOOST))


@inline
def list_frames(
    f: Framing,
    samples: SampleFormat,
    emphasises: bool,
    operands: Pointer[Bytes],
    tile: FrameTile,
    clip: Clip,
    row: int,
    frame: int,
) -> tuple[Clip, int, int]:
    """Point a tile at its live frames, from `frame` of `clip` on, whose number is `row`.

    Returns those three for the next tile.
    """
    b, lane, scratch = f.batch, 0, tile.scratch
    sources, targets, numbers = tile.sources, tile.targets, tile.numbers
    readable = samples.unchanged and not emphasises and f.stride == samples.nbytes
    while lane < tile.frames:
        while frame >= clip.live:
            row, frame = row + 1, frame - clip.live
            clip = find_clip(b, operands, row)

        # Overlapping frames of one signal are taken together: their samples are staged once.
        count = min(tile.frames - lane, clip.live - frame) if f.hop <= f.width else 1
        start = frame * f.hop - f.pad
        end = start + (count - 1) * f.hop + f.width
        if readable and start >= 0 and end <= clip.known:
            source = clip.signal + start * samples.nbytes
        else:
            source = scratch + (f.staging + lane * f.width * samples.nbytes)
            stage_samples(f, samples, source, clip, start, end)
            if emphasises:
                emphasise_staged(f, samples, source, clip, start, end)
        for index in range(count):
            sources[lane + index] = source + index * f.hop * samples.nbytes
            targets[lane + index] = clip.results + (frame + index) * b.frame_stride
            numbers[lane + index] = frame + index
        lane, frame = lane + count, frame + count

    for spare in range(lane, f.frames_per_tile):  # They repeat a frame, and store its bits again.
        sources[spare], targets[spare] = sources[0], targets[0]
    tile.next_write = targets[0]
    tile.next_read = clip.signal + ((frame - 1) * f.hop - f.pad + f.width) * f.stride
    return clip, row, frame


def new_tile(f: Framing, operands: Pointer[Bytes], scratch: Bytes) -> FrameTile:
    """A tile on the kernel's stack, for `list_frames` to fill."""
    tile = local_record(FrameTile)
    tile.sources, tile.targets = local_pointers(MAX_FRAMES), local_pointers(MAX_FRAMES)
    tile.numbers = as_int64(local_pointers(MAX_FRAMES))
    tile.weights, tile.scratch = operands[f.batch.workspace] + f.window, scratch
    tile.write_step, tile.read_step = f.write_step, f.read_step
    return tile


@inline
def share_of_frames(
    f: Framing, operands: Pointer[Bytes], first: int, stop: int, per_tile: int
) -> tuple[int, int]:
    """The range of the batch's live frames that falls to tiles `first` to `stop`."""
    total = count_live(f.batch, operands)
    tiles = (total + per_tile - 1) // per_tile
    if tiles < f.tiles:  # Some frames are not live. Each thread keeps its share of the rest.
        first, stop = first * tiles // f.tiles, stop * tiles // f.tiles
    return first * per_tile, min(stop * per_tile, total)


@kernel
def transform_frames(
    f: Framing,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
    emphasises: bool,
) -> None:
    """Find the frames of tiles `first` to `stop`, and run the stages on each tile."""
    begin, end = share_of_frames(f, operands, first, stop, f.frames_per_tile)
    if begin >= end:
        return
    tile = new_tile(f, operands, scratch)
    row, frame = find_frame(f.batch, operands, begin)
    clip = find_clip(f.batch, operands, row)
    for number in range(begin, end, f.frames_per_tile):
        tile.frames = min(f.frames_per_tile, end - number)
        clip, row, frame = list_frames(f, samples, emphasises, operands, tile, clip, row, frame)
        run_stages(f.stages, tile)
        if f.boosted_window != ABSENT:
            boost_tiny_frames(f, samples, tile, operands[f.batch.workspace] + f.boosted_window)
