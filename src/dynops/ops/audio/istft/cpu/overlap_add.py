"""The inverse STFT's kernel.

A thread takes a run of frames in order. Its accumulator holds the samples that the current frame
covers; adding a frame also moves it on by one hop, and the hop at its front is then complete. A run
begins with the earlier frames that reach into it, so each sample is the same sum in the same order
however the frames are shared out.

Lengths here count real numbers: a complex sample is two.
"""

from dynops.compiler import Bytes, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.ops.audio.framing.cpu.batch import ALL_ALIKE
from dynops.ops.audio.framing.cpu.samples import SampleFormat, copy_samples
from dynops.ops.audio.istft.cpu.mirroring import SpectrumForm, conjugate, mirror, tangle
from dynops.ops.fourier.cpu.complexes import load_interleaved
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.runtime.cpu.batches import Axis, locate

SPECTRA = 0  # its place among the operands


class Synthesis(Record):
    axes: Pointer[Axis]
    total: int  # frames in the batch
    frames: int  # in one signal
    output: int  # its place among the operands. The workspace follows it
    lengths: int  # where in the workspace each signal's own is; or else ALL_ALIKE
    covered: int  # the samples that give one frame
    tile_frames: int
    bins: int
    bin_stride: int
    frame_stride: int
    points: int  # of the FFT
    twiddles: Bytes
    ones: Bytes  # the FFT's weights
    stages: Pointer[Stage]
    group: int  # how many frames they take at once
    write_step: int
    read_step: int
    width: int  # of a frame
    hop: int
    halo: int  # how many earlier frames reach into one
    start: int
    length: int
    sample_stride: int  # in the output
    part_bits: int  # 1 if its samples are complex
    step: int  # between the numbers that are written: 2 keeps the real parts alone
    is_adjoint: int  # the envelope is then 1
    scale: float  # what the FFT multiplies by
    window: int  # in the workspace, with zeros up to a whole vector
    staging: int  # in the scratch, as are the rest
    points_in: int
    points_out: int
    pitch: int  # of those two
    sums: int
    envelope: int


def weighed_sum(
    vector: VectorType, kind: SpectrumForm, row: Bytes, window: Bytes, before: Value, at: int
) -> Value:
    """The FFT has left the conjugates, so each imaginary part changes sign."""
    if kind.is_mirrored:
        return simd.fma(load_interleaved(vector, row + 2 * at).re, vector.load(window + at), before)
    if kind.has_complex_window:  # the window's conjugate times the point's
        (a, b), (c, d) = (simd.deinterleave(vector.load(each + at)) for each in (row, window))
        return before + simd.interleave(simd.fma(a, c, -b * d), -simd.fma(a, d, b * c))
    return simd.fma(
        vector.load(row + at), vector.load(window + at) * vector.repeating(1, -1), before
    )


@inline
def add_frame(
    g: Synthesis, vector: VectorType, kind: SpectrumForm, sums: Bytes, row: Bytes, window: Bytes
) -> None:
    older = sums + g.hop * vector.itemsize
    for at in range(0, g.width * vector.itemsize, vector.nbytes):
        simd.store(sums + at, weighed_sum(vector, kind, row, window, vector.load(older + at), at))


def plus_squares(kind: SpectrumForm, weights: Value, before: Value) -> Value:
    if kind.has_complex_window:
        real, imaginary = simd.deinterleave(weights)
        squares = simd.fma(real, real, imaginary * imaginary)
        return before + simd.interleave(squares, squares)
    return simd.fma(weights, weights, before)


@inline
def add_window(
    g: Synthesis, vector: VectorType, kind: SpectrumForm, envelope: Bytes, window: Bytes
) -> None:
    older = envelope + g.hop * vector.itemsize
    for at in range(0, g.width * vector.itemsize, vector.nbytes):
        total = plus_squares(kind, vector.load(window + at), vector.load(older + at))
        simd.store(envelope + at, total)


def quotient(g: Synthesis, vector: VectorType, scratch: Bytes, index: int) -> Value:
    at = scratch + index * vector.itemsize
    return vector.load(at + g.sums) / (vector.load(at + g.envelope) * g.scale)


@inline
def place(g: Synthesis, vector: VectorType, signal: Bytes, index: int) -> Bytes:
    return signal + (
        (index >> g.part_bits) * g.sample_stride + (index & g.part_bits) * vector.itemsize
    )


@inline
def write(
    g: Synthesis, vector: VectorType, signal: Bytes, scratch: Bytes, origin: int, count: int
) -> None:
    """The accumulator's first numbers, which belong in the signal from `origin` on."""
    first, stop, lanes = max(0, -origin), count, vector.lanes
    if g.sample_stride == vector.itemsize << g.part_bits and g.step == 1 and stop - first >= lanes:
        for start in range(first, stop, lanes):
            index = min(start, stop - lanes)  # a ragged end overlaps the vector before
            simd.store(
                signal + (origin + index) * vector.itemsize, quotient(g, vector, scratch, index)
            )
    else:
        for index in range(first, stop, g.step):
            value = quotient(g, vector.with_lanes(1), scratch, index)
            simd.store(place(g, vector, signal, origin + index), value)


@inline
def find_end(g: Synthesis, operands: Pointer[Bytes], row: int) -> tuple[int, int]:
    """A signal's own frames, and its length."""
    if g.lengths == ALL_ALIKE:
        return g.frames, g.length
    samples = as_int64(operands[g.output + 1] + g.lengths)[row]
    frames = max(0, (samples - g.covered) // (g.hop >> g.part_bits) + 1) if samples else 0
    return min(frames, g.frames), samples << g.part_bits


@inline
def clear_rest(g: Synthesis, vector: VectorType, signal: Bytes, start: int) -> None:
    if g.sample_stride == vector.itemsize << g.part_bits and g.step == 1:
        while start + vector.lanes <= g.length:
            simd.store(signal + start * vector.itemsize, vector.splat(0))
            start += vector.lanes
    for index in range(start, g.length, g.step):
        simd.store(place(g, vector, signal, index), vector.with_lanes(1).splat(0))


@inline
def load_frame(
    g: Synthesis, samples: SampleFormat, kind: SpectrumForm, row: Bytes, bins: Bytes, scratch: Bytes
) -> None:
    vector = samples.vector
    if not samples.unchanged or g.bin_stride != samples.nbytes:
        copy_samples(samples, scratch + g.staging, bins, g.bin_stride, g.bins, None)
        bins = scratch + g.staging
    if kind.is_tangled:
        tangle(vector, row, bins, g.twiddles, g.points, 1 + g.is_adjoint)
    elif kind.is_mirrored:
        mirror(vector, row, bins, g.points, 1 + g.is_adjoint)
    else:
        conjugate(vector, row, bins, g.points)


@kernel
def overlap_add(
    g: Synthesis,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    samples: SampleFormat,
    kind: SpectrumForm,
) -> None:
    vector, window = samples.vector, operands[g.output + 1] + g.window
    tile, sources = local_record(FrameTile), local_pointers(MAX_FRAMES)
    targets = local_pointers(MAX_FRAMES)
    tile.sources, tile.targets, tile.weights, tile.scratch = sources, targets, g.ones, scratch
    tile.write_step, tile.read_step = g.write_step, g.read_step
    for lane in range(g.group):
        targets[lane] = scratch + (g.points_out + lane * g.pitch)
        ragged_end = targets[lane] + g.points * samples.nbytes
        simd.fill(vector, ragged_end, 2 * vector.nbytes, 0)

    begin, end = first * g.tile_frames, min(stop * g.tile_frames, g.total)
    row, frame = divmod(begin, g.frames)
    warm_up = min(frame, g.halo)
    frame -= warm_up
    in_spectra, in_signal, _ = locate(g.axes, row)
    live, length = find_end(g, operands, row)
    read_row, read_frame, read_live, added = row, frame, live, 0
    for number in range(begin - warm_up, end, g.group):
        tile.frames, is_any_live = min(g.group, end - number), False
        for lane in range(g.group):  # spare lanes repeat a frame
            sources[lane] = scratch + (g.points_in + (lane if lane < tile.frames else 0) * g.pitch)
        for lane in range(tile.frames):
            if read_frame == g.frames:
                read_row, read_frame = read_row + 1, 0
                in_spectra, read_live = (
                    locate(g.axes, read_row)[0],
                    find_end(g, operands, read_row)[0],
                )
            if read_frame < read_live:
                bins = operands[SPECTRA] + (in_spectra + read_frame * g.frame_stride)
                load_frame(g, samples, kind, sources[lane], bins, scratch)
                is_any_live = True
            read_frame += 1
        # The roles are the reverse of the STFT's: here the spectra are the bulk to prefetch.
        tile.next_write = operands[SPECTRA] + (in_spectra + read_frame * g.frame_stride)
        tile.next_read = place(g, vector, operands[g.output] + in_signal, frame * g.hop - g.start)
        if is_any_live:
            run_stages(g.stages, tile)

        for lane in range(tile.frames):
            if frame == g.frames:
                row, frame, added = row + 1, 0, 0
                in_signal = locate(g.axes, row)[1]
                live, length = find_end(g, operands, row)
            signal, origin = operands[g.output] + in_signal, frame * g.hop - g.start
            frame += 1
            if frame > live:
                if frame == 1 and number + lane >= begin:
                    clear_rest(g, vector, signal, 0)
                continue
            if not added:
                nbytes = (g.width + g.hop + vector.lanes) * vector.itemsize
                simd.fill(vector, scratch + g.sums, nbytes, 0)
                simd.fill(vector, scratch + g.envelope, nbytes, g.is_adjoint)
            add_frame(g, vector, kind, scratch + g.sums, targets[lane], window)
            if added <= g.halo and not g.is_adjoint:  # after that, the envelope stays as it is
                add_window(g, vector, kind, scratch + g.envelope, window)

            added += 1
            if number + lane >= begin:
                count = min(g.width if frame == live else g.hop, length - origin)
                write(g, vector, signal, scratch, origin, count)
                if frame == live:
                    clear_rest(g, vector, signal, origin + count)
