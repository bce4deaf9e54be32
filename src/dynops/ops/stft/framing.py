"""The STFT's own kernels: preparing the window, and finding each tile's frames for the FFT."""

from dynops.lang import Bytes, Pointer, Record, inline, kernel
from dynops.lang.pointers import address_of, local_pointers, local_record
from dynops.ops.batches import Axis, locate
from dynops.ops.fourier.stages import MAX_FRAMES, Stage, Tile, run_stages
from dynops.ops.stft.samples import Samples, clear_samples, copy_samples

PAD_MODES = ("reflect", "constant", "replicate", "circular")
REFLECT, CONSTANT, REPLICATE, CIRCULAR = range(len(PAD_MODES))


class Operands(Record):
    signal: Bytes
    window: Bytes
    spectra: Bytes
    workspace: Bytes


class Window(Record):
    table: Bytes  # a named window; null if the caller gives one
    stride: int
    length: int
    start: int  # in the frame
    n_fft: int
    scale: float
    weights: int  # where the result goes, in the workspace


@kernel
def prepare_window(
    w: Window, operands: Operands, first: int, stop: int, scratch: Bytes, *, samples: Samples
) -> None:
    source = w.table if address_of(w.table) else operands.window
    weights, end = operands.workspace + w.weights, w.start + w.length
    clear_samples(samples, weights, w.start)
    copy_samples(samples, weights + w.start * samples.nbytes, source, w.stride, w.length, w.scale)
    clear_samples(samples, weights + end * samples.nbytes, w.n_fft - end)


class Framing(Record):
    """Frames are numbered through the whole batch, so short signals still fill the lanes."""

    axes: Pointer[Axis]
    total: int  # frames in the batch
    frames: int  # in one signal
    length: int
    stride: int  # between samples
    n_fft: int
    hop: int
    pad: int
    pad_mode: int
    frame_stride: int  # in the output
    weights: int  # in the workspace
    staging: int  # in the scratch
    stages: Pointer[Stage]
    frames_per_tile: int
    write_step: int
    read_step: int


@inline
def locate_row(f: Framing, operands: Operands, row: int) -> tuple[Bytes, Bytes]:
    in_signal, in_spectra, _ = locate(f.axes, row)
    return operands.signal + in_signal, operands.spectra + in_spectra


@inline
def stage_samples(
    f: Framing, samples: Samples, target: Bytes, signal: Bytes, start: int, stop: int
) -> None:
    """Copy samples `start` to `stop` of the padded signal, in runs: before, inside and after it."""
    while start < stop:
        source, step, end = start, 1, min(stop, f.length)
        is_padding = start < 0 or start >= f.length
        if is_padding:
            edge, end = (0, min(stop, 0)) if start < 0 else (f.length - 1, stop)
            if f.pad_mode == REFLECT:
                source, step = 2 * edge - start, -1
            elif f.pad_mode == CIRCULAR:
                source = start + f.length if start < 0 else start - f.length
            else:
                source, step = edge, 0
        if is_padding and f.pad_mode == CONSTANT:
            clear_samples(samples, target, end - start)
        else:
            run = signal + source * f.stride
            copy_samples(samples, target, run, step * f.stride, end - start, None)
        target += (end - start) * samples.nbytes
        start = end


@kernel
def transform_frames(
    f: Framing,
    operands: Operands,
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: Samples,
) -> None:
    tile = local_record(Tile)
    sources, targets = local_pointers(MAX_FRAMES), local_pointers(MAX_FRAMES)
    tile.sources, tile.targets = sources, targets
    tile.weights, tile.scratch = operands.workspace + f.weights, scratch
    tile.write_step, tile.read_step = f.write_step, f.read_step
    lanes = f.frames_per_tile
    readable = samples.unchanged and f.stride == samples.nbytes

    row, frame = divmod(first * lanes, f.frames)
    signal, spectra = locate_row(f, operands, row)
    for number in range(first, stop):
        lane, live = 0, min(lanes, f.total - number * lanes)
        while lane < live:
            if frame == f.frames:
                row, frame = row + 1, 0
                signal, spectra = locate_row(f, operands, row)

            # Overlapping frames of one signal are taken together: their samples are staged once.
            count = min(live - lane, f.frames - frame) if f.hop <= f.n_fft else 1
            start = frame * f.hop - f.pad
            end = start + (count - 1) * f.hop + f.n_fft
            if readable and start >= 0 and end <= f.length:
                source = signal + start * samples.nbytes
            else:
                source = scratch + (f.staging + lane * f.n_fft * samples.nbytes)
                stage_samples(f, samples, source, signal, start, end)
            for index in range(count):
                sources[lane + index] = source + index * f.hop * samples.nbytes
                targets[lane + index] = spectra + (frame + index) * f.frame_stride
            lane += count
            frame += count

        for spare in range(live, lanes):  # they repeat a frame, and store the same bits again
            sources[spare], targets[spare] = sources[0], targets[0]
        tile.frames, tile.next_write = live, targets[0]
        tile.next_read = signal + ((frame - 1) * f.hop - f.pad + f.n_fft) * f.stride
        run_stages(f.stages, tile)
