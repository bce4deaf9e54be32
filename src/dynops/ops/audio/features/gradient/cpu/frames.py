"""The backward pass's two kernels: one for frames, and one for the ends of each clip.

`pull_back_frames` takes tiles of frames as the forward pass does. Its first stages leave a gradient
for their levels, and its second ones invert that, a group of frames at a time. The overlap-add is
that of `istft`: an accumulator moves on by a hop for each frame, and a run of frames begins with
the earlier ones that reach into it, so that no sum depends on how the frames are shared out.

Only a frame's *support* is added: the samples between the zeros around a short window. Lengths and
positions count samples, and the padding before a signal has negative positions.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.ops.audio.features.gradient.cpu.spectra import Group
from dynops.ops.audio.framing.cpu.batch import Clip, find_clip, find_frame
from dynops.ops.audio.framing.cpu.frames import (
    Framing,
    find_run,
    list_frames,
    new_tile,
    share_of_frames,
)
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening, clear_samples, copy_samples
from dynops.ops.fourier.cpu.complexes import load_interleaved
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, Stage, run_stages


class Backward(Record):
    """The arguments of both kernels."""

    framing: Framing  # its results are the given gradient, and its stages the first ones
    tile_frames: int  # the least run of frames that a thread can take
    stages: Pointer[Stage]  # the second stages
    group: int  # how many frames they take at once
    read_step: int  # bytes of the output to prefetch for each point that the last stage handles
    start: int  # the sample of a frame at which its support starts
    support: int
    hop: int  # a single frame has no use for its hop, so this is no longer than all frames are
    halo: int  # how many earlier frames overlap a frame's support
    output: int  # its index among the operands. It is in C order
    ends: Offset  # in the workspace: for each clip, the gradient for its padding
    before: int  # samples of padding before a clip
    after: int
    points_in: Offset  # in the scratch: the inverse FFT's input, with a row for each frame
    points_out: Offset  # its output, likewise
    pitch: int  # bytes from one such row to the next
    overlap: Offset  # in the scratch: the accumulator


def plain(vector: VectorType) -> SampleFormat:
    """The format of samples that need no conversion."""
    return SampleFormat(vector.dtype, vector, Widening.NONE)


@inline
def place_of(
    g: Backward, size: int, operands: Pointer[Bytes], row: int, length: int, at: int, stop: int
) -> tuple[Bytes, int]:
    """The address of position `at` in the padded gradient of clip `row`, and where its run ends."""
    b = g.framing.batch
    if 0 <= at < length:
        return operands[g.output] + (row * b.length + at) * size, min(stop, length)
    ends = operands[b.workspace] + (g.ends + (row * (g.before + g.after) + g.before) * size)
    return (ends + at * size, min(stop, 0)) if at < 0 else (ends + (at - length) * size, stop)


def term(
    samples: SampleFormat, form: SpectrumForm | None, row: Bytes, window: Bytes, at: int
) -> Value:
    """A vector of a frame's windowed samples, from byte `at` on. With no form they are ready."""
    vector = samples.vector
    if form is None:
        return vector.load(row + at)
    if form is SpectrumForm.PACKED:  # the FFT has left the conjugates of pairs of samples
        weights = vector.load(window + at) * vector.repeating(1, -1)
        return simd.Product(vector.load(row + at), weights)
    is_real = samples.widening is Widening.NONE  # otherwise each weight is there twice
    weights = vector.load(window + at) if is_real else load_interleaved(vector, window + 2 * at).re
    return simd.Product(load_interleaved(vector, row + 2 * at).re, weights)


@inline
def add_frame(
    g: Backward, samples: SampleFormat, form: SpectrumForm | None, group: Group, lane: int
) -> None:
    """Move the accumulator on by one hop, and add a frame's windowed support to it."""
    vector, sums, row = samples.vector, group.scratch + g.overlap, group.targets[lane]
    older, start, window = sums + g.hop * vector.itemsize, g.start * vector.itemsize, group.weights
    for at in range(0, g.support * vector.itemsize, vector.nbytes):
        windowed = term(samples, form, row, window, start + at)
        simd.store(sums + at, windowed + vector.load(older + at))
    simd.store(sums + g.support * vector.itemsize, vector.splat(0))  # the last vector ran over


@kernel
def pull_back_frames(
    g: Backward,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
    emphasises: bool,
    form: SpectrumForm | None,
) -> None:
    """Store the part of the padded signal's gradient that tiles `first` to `stop` complete."""
    f, b, vector, size = g.framing, g.framing.batch, samples.vector, samples.vector.itemsize
    begin, end = share_of_frames(f, operands, first, stop, g.tile_frames)
    if begin >= end:
        return
    tile, group, sums = new_tile(f, operands, scratch), local_record(Group), scratch + g.overlap
    group.sources, group.targets = local_pointers(MAX_FRAMES), local_pointers(MAX_FRAMES)
    group.weights, group.scratch = tile.weights, scratch
    group.next_write, group.write_step, group.read_step = scratch, 0, g.read_step
    for lane in range(g.group):
        group.targets[lane] = scratch + (g.points_out + lane * g.pitch)

    row, frame = find_frame(b, operands, begin)
    # The earlier frames that reach into this run are added up, but store nothing.
    warm_up = min(frame, g.halo)
    clip, frame, is_fresh = find_clip(b, operands, row), frame - warm_up, True
    # Reading runs a tile ahead of adding, so it has its own position.
    read_clip, read_row, read_frame = clip, row, frame
    for number in range(begin - warm_up, end, f.frames_per_tile):
        tile.frames = min(f.frames_per_tile, end - number)
        read_clip, read_row, read_frame = list_frames(
            f, samples, emphasises, operands, tile, read_clip, read_row, read_frame
        )
        run_stages(f.stages, tile)
        for lead in range(0, tile.frames, g.group):
            group.frames, group.first = min(g.group, tile.frames - lead), lead
            group.by_levels = tile.targets + lead
            group.next_read = operands[g.output] + (row * b.length + frame * g.hop - f.pad) * size
            for lane in range(g.group):  # spare lanes repeat a frame
                place = lane if lane < group.frames else 0
                group.sources[lane] = scratch + (g.points_in + place * g.pitch)
            run_stages(g.stages, group)

            for lane in range(group.frames):
                while frame >= clip.live:
                    row, frame, is_fresh = row + 1, 0, True
                    clip = find_clip(b, operands, row)
                if is_fresh:
                    simd.fill(vector, sums, (g.support + g.hop + vector.lanes) * size, 0)
                add_frame(g, samples, form, group, lane)
                origin = frame * g.hop - f.pad + g.start
                frame, is_fresh = frame + 1, False
                # A frame completes one hop, but a clip's last frame completes all its support.
                count = g.support if frame == clip.live else g.hop
                at, last = origin, origin + (count if number + lead + lane >= begin else 0)
                while at < last:
                    target, until = place_of(g, size, operands, row, clip.length, at, last)
                    source = sums + (at - origin) * size
                    copy_samples(plain(vector), target, source, size, until - at, None)
                    at = until


@inline
def fold_end(
    g: Backward, single: VectorType, by_x: Bytes, by_end: Bytes, clip: Clip, start: int, stop: int
) -> None:
    """Add the gradient for the padding from `start` to `stop` to the samples that it copied."""
    while start < stop:
        source, step, end = find_run(g.framing, clip.length, start, stop)
        for index in range(end - start if source < clip.length else 0):  # zeros copied nothing
            at = by_x + (source + index * step) * single.itemsize
            simd.store(at, single.load(at) + single.load(by_end + index * single.itemsize))
        by_end += (end - start) * single.itemsize
        start = end


@kernel
def finish_clips(
    g: Backward,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    """Clear what no frame covers, fold the ends in, and undo any pre-emphasis. A tile is a clip."""
    f, b, samples, size = g.framing, g.framing.batch, plain(vector), vector.itemsize
    for row in range(first, stop):
        clip, by_x = find_clip(b, operands, row), operands[g.output] + row * b.length * size
        # The frames have written the positions from `low` to `high`.
        low = g.start - f.pad if clip.live else 0
        high = low + (clip.live - 1) * g.hop + g.support if clip.live else 0
        clear_samples(samples, by_x, min(low, b.length))
        written = max(0, min(high, clip.length))
        clear_samples(samples, by_x + written * size, b.length - written)
        for side in range(2):
            start, end = (max(low, clip.length), high) if side else (low, min(high, 0))
            by_end = place_of(g, size, operands, row, clip.length, start, end)[0]
            fold_end(g, vector.with_lanes(1), by_x, by_end, clip, start, end)
        if f.preemphasis != 0 and clip.known:
            count = min(clip.known, clip.length - 1)
            copy_samples(samples, by_x, by_x + size, size, count, -f.preemphasis, True)
        clear_samples(samples, by_x + clip.known * size, clip.length - clip.known)
