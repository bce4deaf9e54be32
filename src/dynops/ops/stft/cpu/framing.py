"""The STFT's own kernels: preparing the window, and finding each tile's frames for the FFT."""

from dynops.compiler import Bytes, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import address_of, as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.ops.stft.cpu.samples import SampleFormat, clear_samples, copy_samples
from dynops.ops.stft.settings import PAD_MODES
from dynops.runtime.cpu.batches import Axis, locate

REFLECT, CONSTANT, REPLICATE, CIRCULAR = range(len(PAD_MODES))
ALL_ALIKE = -1
SIGNAL, WINDOW, LENGTHS = range(3)  # the first operands; the workspace follows the output

# A normalised window would push tiny samples deep into the subnormal numbers. So a frame with none
# above the least normal number times this is done again, with weights that are this much larger.
BOOST = 2.0**24
NO_BOOST = -1


class Window(Record):
    table: Bytes  # a named window; null if the caller gives one
    stride: int
    length: int
    start: int  # in the frame
    n_fft: int
    scale: float
    workspace: int  # its place among the operands
    weights: int  # where in it the result goes
    boosted: int  # and where the larger weights go; or else NO_BOOST


@kernel
def prepare_window(
    w: Window,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
) -> None:
    source = w.table if address_of(w.table) else operands[WINDOW]
    end = w.start + w.length
    for is_boosted in range(1 if w.boosted == NO_BOOST else 2):
        weights = operands[w.workspace] + (w.boosted if is_boosted else w.weights)
        scale = w.scale * BOOST if is_boosted else w.scale
        clear_samples(samples, weights, w.start)
        copy_samples(samples, weights + w.start * samples.nbytes, source, w.stride, w.length, scale)
        clear_samples(samples, weights + end * samples.nbytes, w.n_fft - end)


class Blank(Record):
    """A frame of zeros in the output."""

    entries: int
    stride: int
    imag_offset: int  # 0 if the entries are real


class Framing(Record):
    """Frames are numbered through the whole batch, so short signals still fill the lanes."""

    axes: Pointer[Axis]
    total: int  # frames in the batch
    frames: int  # in one signal
    length: int
    lengths: int  # where in the workspace each signal's own is; or else ALL_ALIKE
    covered: int  # the samples that give one frame
    stride: int  # between samples
    n_fft: int
    hop: int
    pad: int
    pad_mode: int
    output: int  # its place among the operands
    frame_stride: int  # in the output
    blank: Blank
    weights: int  # in the workspace
    boosted: int  # likewise; or else NO_BOOST
    tiny: float  # the bound on the samples of a frame that needs them
    staging: int  # in the scratch
    stages: Pointer[Stage]
    frames_per_tile: int
    write_step: int
    read_step: int


@inline
def locate_row(f: Framing, operands: Pointer[Bytes], row: int) -> tuple[Bytes, Bytes, int, int]:
    """A signal, its spectra, its length, and how many frames that gives."""
    in_signal, in_spectra, _ = locate(f.axes, row)
    length, frames = f.length, f.frames
    if f.lengths != ALL_ALIKE:
        length = as_int64(operands[f.output + 1] + f.lengths)[row]
        frames = count_frames(length, f.covered, f.hop)
    return operands[SIGNAL] + in_signal, operands[f.output] + in_spectra, length, frames


@inline
def count_frames(length: int, covered: int, hop: int) -> int:
    return max(0, (length - covered) // hop + 1) if length else 0


@inline
def clear_frames(f: Framing, single: VectorType, target: Bytes, count: int) -> None:
    blank = f.blank
    for frame in range(count):
        for entry in range(blank.entries):
            at = target + (frame * f.frame_stride + entry * blank.stride)
            simd.store(at, single.splat(0))
            simd.store(at + blank.imag_offset, single.splat(0))


@inline
def stage_samples(
    f: Framing,
    samples: SampleFormat,
    target: Bytes,
    signal: Bytes,
    length: int,
    start: int,
    stop: int,
) -> None:
    """Copy samples `start` to `stop` of the padded signal, in runs: before, inside and after it."""
    while start < stop:
        source, step, end = start, 1, min(stop, length)
        is_padding = start < 0 or start >= length
        if is_padding:
            edge, end = (0, min(stop, 0)) if start < 0 else (length - 1, stop)
            if f.pad_mode == REFLECT:
                source, step = 2 * edge - start, -1
            elif f.pad_mode == CIRCULAR:
                source = start + length if start < 0 else start - length
            else:
                source, step = edge, 0
        if is_padding and f.pad_mode == CONSTANT:
            clear_samples(samples, target, end - start)
        else:
            run = signal + source * f.stride
            copy_samples(samples, target, run, step * f.stride, end - start, None)
        target += (end - start) * samples.nbytes
        start = end


@inline
def is_tiny(f: Framing, samples: SampleFormat, frame: Bytes) -> bool:
    """Silence is not. Any usual frame is settled by its first numbers."""
    single, nbytes, found = samples.vector.with_lanes(1), f.n_fft * samples.nbytes, 0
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
    """Which lanes are above the bound, and which are not zero."""
    return simd.lane_bits(abs(numbers) > bound), simd.lane_bits(numbers != 0)


@inline
def redo_tiny_frames(f: Framing, samples: SampleFormat, tile: FrameTile, boosted: Bytes) -> None:
    single, blank, usual = samples.vector.with_lanes(1), f.blank, tile.weights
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
        for entry in range(blank.entries):
            at = targets[lane] + entry * blank.stride
            real, imaginary = single.load(at), single.load(at + blank.imag_offset)
            simd.store(at, real * (1 / BOOST))
            simd.store(at + blank.imag_offset, imaginary * (1 / BOOST))


@kernel
def transform_frames(
    f: Framing,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
) -> None:
    tile = local_record(FrameTile)
    sources, targets = local_pointers(MAX_FRAMES), local_pointers(MAX_FRAMES)
    tile.sources, tile.targets = sources, targets
    tile.weights, tile.scratch = operands[f.output + 1] + f.weights, scratch
    tile.write_step, tile.read_step = f.write_step, f.read_step
    lanes, single = f.frames_per_tile, samples.vector.with_lanes(1)
    readable = samples.unchanged and f.stride == samples.nbytes

    row, frame = divmod(first * lanes, f.frames)
    signal, spectra, length, frames = locate_row(f, operands, row)
    for number in range(first, stop):
        lane, left = 0, min(lanes, f.total - number * lanes)
        while left:
            if frame == f.frames:
                row, frame = row + 1, 0
                signal, spectra, length, frames = locate_row(f, operands, row)

            if frame >= frames:  # past the end of a shorter signal
                count = min(left, f.frames - frame)
                clear_frames(f, single, spectra + frame * f.frame_stride, count)
                left, frame = left - count, frame + count
                continue

            # Overlapping frames of one signal are taken together: their samples are staged once.
            count = min(left, frames - frame) if f.hop <= f.n_fft else 1
            start = frame * f.hop - f.pad
            end = start + (count - 1) * f.hop + f.n_fft
            if readable and start >= 0 and end <= length:
                source = signal + start * samples.nbytes
            else:
                source = scratch + (f.staging + lane * f.n_fft * samples.nbytes)
                stage_samples(f, samples, source, signal, length, start, end)
            for index in range(count):
                sources[lane + index] = source + index * f.hop * samples.nbytes
                targets[lane + index] = spectra + (frame + index) * f.frame_stride
            lane, left, frame = lane + count, left - count, frame + count
        if not lane:
            continue

        for spare in range(lane, lanes):  # they repeat a frame, and store the same bits again
            sources[spare], targets[spare] = sources[0], targets[0]
        tile.frames, tile.next_write = lane, targets[0]
        tile.next_read = signal + ((frame - 1) * f.hop - f.pad + f.n_fft) * f.stride
        run_stages(f.stages, tile)
        if f.boosted != NO_BOOST:
            redo_tiny_frames(f, samples, tile, operands[f.output + 1] + f.boosted)
