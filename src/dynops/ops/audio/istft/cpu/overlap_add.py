"""The inverse STFT's kernel: weighted overlap-add.

Each frame is transformed back, windowed and added to its neighbours. The sum is divided by the
envelope, which is the overlap-add of the window's squares. The STFT's adjoint, which gives its
gradient, is the same sum with an envelope of 1.

There is only a forward FFT. The unscaled inverse of X is `conj(fft(conj(X)))`, so the bins are
conjugated on the way in, and the FFT's output as it is windowed. A `SpectrumForm` says how that
output holds a real frame: if PACKED, two samples in each complex point; if MIRRORED, one in each
real part.

A thread takes a run of frames in order. Its accumulator holds the samples that the current frame
covers; adding a frame also moves it on by one hop, and the hop at its front is then complete. A run
begins with the earlier frames that reach into it, so each sample is the same sum in the same order
however the frames are shared out.

A tile is the least run of frames that a thread can take. The FFT takes a smaller or equal *group*
at once, which a `FrameTile` describes, and `lane` is a frame's place in its group. A frame is
*live* unless it lies past the end of its clip.

Lengths and positions count real numbers, unless they name another unit: a complex sample is two.
Strides and offsets are in bytes.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import as_int64, local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.ops.audio.framing.cpu.batch import ABSENT
from dynops.ops.audio.framing.cpu.samples import SampleFormat, copy_samples
from dynops.ops.fourier.cpu.complexes import load_interleaved
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm, conjugate, mirror, preprocess
from dynops.ops.fourier.cpu.stages import MAX_FRAMES, FrameTile, Stage, run_stages
from dynops.runtime.cpu.batches import Axis, locate

SPECTRA = 0  # its index among the operands


class Synthesis(Record):
    """The arguments of `overlap_add`."""

    axes: Pointer[Axis]  # the batch's axes, with their strides in the spectra and in the output
    total: int  # frames in the batch
    frames: int  # frames in one clip's spectra
    output: int  # the output's index among the operands. The workspace follows it
    lengths: Offset  # in the workspace: each clip's length in samples; ABSENT if none were given
    covered: int  # the samples that give `stft` one frame; each hop more gives another
    tile_frames: int  # frames in a tile
    bins: int  # bins that are read from each frame
    bin_stride: int
    frame_stride: int
    points: int  # complex points in one FFT
    twiddles: Bytes  # the table for `preprocess`; null unless the form is PACKED
    stages: Pointer[Stage]  # the forward FFT
    group: int  # how many frames the stages take at once
    write_step: int  # bytes of the next spectra to prefetch for each point that a stage handles
    read_step: int  # the same for the output. `overlap_add` says why the names look swapped
    width: int  # the length of a frame
    hop: int
    halo: int  # how many earlier frames overlap a frame
    start: int  # how much of the first frame precedes the output: the padding of `center`
    length: int  # the length of each signal in the output
    sample_stride: int  # in the output
    part_bits: int  # 1 if frames are complex, else 0: the shift from samples to real numbers
    step: int  # between the numbers that are written: 2 keeps the real parts alone
    is_adjoint: int  # 1 for the STFT's adjoint, else 0. It is also used as a number
    scale: float  # the FFT's gain, which is divided out
    window: Offset  # in the workspace: the window, with zeros up to a whole vector
    # The remaining offsets are into a thread's scratch.
    staging: Offset  # a frame's bins, if they need gathering or a cast
    points_in: Offset  # the FFT's input, with a row for each frame of a group
    points_out: Offset  # the FFT's output, likewise
    pitch: int  # bytes from one such row to the next
    overlap: Offset  # the accumulator
    envelope: Offset  # the sums of the window's squares, which move with the accumulator


def plus_windowed(
    vector: VectorType, form: SpectrumForm, row: Bytes, window: Bytes, before: Value, at: int
) -> Value:
    """`before` plus a vector of a frame's windowed samples, from byte `at` on.

    The FFT has left their conjugates, so each imaginary part changes sign.
    """
    if form is SpectrumForm.MIRRORED:  # only the real parts are samples
        return simd.fma(load_interleaved(vector, row + 2 * at).re, vector.load(window + at), before)
    if form is SpectrumForm.COMPLEX_WINDOW:  # the window's conjugate times the point's
        (a, b), (c, d) = (simd.deinterleave(vector.load(each + at)) for each in (row, window))
        return before + simd.interleave(simd.fma(a, c, -b * d), -simd.fma(a, d, b * c))
    weights = vector.load(window + at) * vector.repeating(1, -1)
    return simd.fma(vector.load(row + at), weights, before)


@inline
def add_frame(
    g: Synthesis, vector: VectorType, form: SpectrumForm, sums: Bytes, row: Bytes, window: Bytes
) -> None:
    """Move the accumulator on by one hop, and add a windowed frame to it."""
    older = sums + g.hop * vector.itemsize
    for at in range(0, g.width * vector.itemsize, vector.nbytes):
        simd.store(sums + at, plus_windowed(vector, form, row, window, vector.load(older + at), at))


def plus_squares(form: SpectrumForm, weights: Value, before: Value) -> Value:
    """`before` plus the squared magnitudes of a vector of weights."""
    if form is SpectrumForm.COMPLEX_WINDOW:
        real, imaginary = simd.deinterleave(weights)
        squares = simd.fma(real, real, imaginary * imaginary)
        return before + simd.interleave(squares, squares)
    return simd.fma(weights, weights, before)


@inline
def add_window(
    g: Synthesis, vector: VectorType, form: SpectrumForm, envelope: Bytes, window: Bytes
) -> None:
    """Move the envelope on by one hop, and add the window's squares to it."""
    older = envelope + g.hop * vector.itemsize
    for at in range(0, g.width * vector.itemsize, vector.nbytes):
        total = plus_squares(form, vector.load(window + at), vector.load(older + at))
        simd.store(envelope + at, total)


def quotient(g: Synthesis, vector: VectorType, scratch: Bytes, index: int) -> Value:
    """A vector of finished samples: the accumulator over the envelope and the FFT's gain."""
    at = scratch + index * vector.itemsize
    return vector.load(at + g.overlap) / (vector.load(at + g.envelope) * g.scale)


@inline
def address_in(g: Synthesis, vector: VectorType, signal: Bytes, index: int) -> Bytes:
    """The address of a signal's real number `index`."""
    sample, part = index >> g.part_bits, index & g.part_bits
    return signal + (sample * g.sample_stride + part * vector.itemsize)


@inline
def write(
    g: Synthesis, vector: VectorType, signal: Bytes, scratch: Bytes, origin: int, stop: int
) -> None:
    """Finish the accumulator's first `stop` numbers, and store them from `origin` on.

    `origin` is negative where a frame starts before the output. Those numbers are dropped.
    """
    first, lanes = max(0, -origin), vector.lanes
    if g.sample_stride == vector.itemsize << g.part_bits and g.step == 1 and stop - first >= lanes:
        for start in range(first, stop, lanes):
            index = min(start, stop - lanes)  # a ragged end overlaps the vector before
            value = quotient(g, vector, scratch, index)
            simd.store(signal + (origin + index) * vector.itemsize, value)
    else:
        for index in range(first, stop, g.step):
            number = quotient(g, vector.with_lanes(1), scratch, index)
            simd.store(address_in(g, vector, signal, origin + index), number)


@inline
def find_end(g: Synthesis, operands: Pointer[Bytes], row: int) -> tuple[int, int]:
    """The number of live frames in clip number `row`, and the clip's length."""
    if g.lengths == ABSENT:
        return g.frames, g.length
    samples = as_int64(operands[g.output + 1] + g.lengths)[row]
    frames = max(0, (samples - g.covered) // (g.hop >> g.part_bits) + 1) if samples else 0
    return min(frames, g.frames), samples << g.part_bits


@inline
def clear_rest(g: Synthesis, vector: VectorType, signal: Bytes, start: int) -> None:
    """Write zeros from a signal's number `start` to its end."""
    if g.sample_stride == vector.itemsize << g.part_bits and g.step == 1:
        while start + vector.lanes <= g.length:
            simd.store(signal + start * vector.itemsize, vector.splat(0))
            start += vector.lanes
    for index in range(start, g.length, g.step):
        simd.store(address_in(g, vector, signal, index), vector.with_lanes(1).splat(0))


@inline
def load_frame(
    g: Synthesis, samples: SampleFormat, form: SpectrumForm, row: Bytes, bins: Bytes, scratch: Bytes
) -> None:
    """Turn one frame's bins into the FFT's input, in `row`."""
    vector = samples.vector
    if not samples.unchanged or g.bin_stride != samples.nbytes:
        copy_samples(samples, scratch + g.staging, bins, g.bin_stride, g.bins, None)
        bins = scratch + g.staging
    # The adjoint counts each bin once. A real inverse counts those with a mirror image twice, so
    # `1 + g.is_adjoint` doubles the others too, and `g.scale` then halves them all.
    if form is SpectrumForm.PACKED:
        preprocess(vector, row, bins, g.twiddles, g.points, 1 + g.is_adjoint)
    elif form is SpectrumForm.MIRRORED:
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
    form: SpectrumForm,
) -> None:
    """Invert the frames of tiles `first` to `stop`, a group at a time, and store their samples."""
    vector, window = samples.vector, operands[g.output + 1] + g.window
    tile, sources = local_record(FrameTile), local_pointers(MAX_FRAMES)
    targets = local_pointers(MAX_FRAMES)
    tile.sources, tile.targets, tile.weights, tile.scratch = sources, targets, window, scratch
    tile.write_step, tile.read_step = g.write_step, g.read_step
    for lane in range(g.group):
        targets[lane] = scratch + (g.points_out + lane * g.pitch)
        # `add_frame` reads past a row's end, by up to two vectors if MIRRORED. The window is zero
        # there, but zero times a stale NaN would still reach the accumulator.
        ragged_end = targets[lane] + g.points * samples.nbytes
        simd.fill(vector, ragged_end, 2 * vector.nbytes, 0)

    begin, end = first * g.tile_frames, min(stop * g.tile_frames, g.total)
    # From here on, a row is a clip's number in the batch.
    row, frame = divmod(begin, g.frames)
    # The earlier frames that reach into this run are added up, but store nothing.
    warm_up = min(frame, g.halo)
    frame -= warm_up
    in_spectra, in_signal, _ = locate(g.axes, row)
    live, length = find_end(g, operands, row)
    # Loading runs a group ahead of adding, so it has its own position. `added` counts the frames
    # that have gone into the accumulator since it was cleared.
    read_row, read_frame, read_live, added = row, frame, live, 0
    for number in range(begin - warm_up, end, g.group):
        tile.frames, is_any_live = min(g.group, end - number), False
        for lane in range(g.group):  # spare lanes repeat a frame
            sources[lane] = scratch + (g.points_in + (lane if lane < tile.frames else 0) * g.pitch)
        for lane in range(tile.frames):
            if read_frame == g.frames:
                read_row, read_frame = read_row + 1, 0
                in_spectra = locate(g.axes, read_row)[0]
                read_live = find_end(g, operands, read_row)[0]
            if read_frame < read_live:
                bins = operands[SPECTRA] + (in_spectra + read_frame * g.frame_stride)
                load_frame(g, samples, form, sources[lane], bins, scratch)
                is_any_live = True
            read_frame += 1
        # These two are only prefetched, and are named for the forward STFT. Most stages prefetch
        # `next_write`, so it gets the spectra, which are the bulk, although here they are read.
        tile.next_write = operands[SPECTRA] + (in_spectra + read_frame * g.frame_stride)
        tile.next_read = address_in(
            g, vector, operands[g.output] + in_signal, frame * g.hop - g.start
        )
        if is_any_live:
            run_stages(g.stages, tile)

        for lane in range(tile.frames):
            if frame == g.frames:
                row, frame, added = row + 1, 0, 0
                in_signal = locate(g.axes, row)[1]
                live, length = find_end(g, operands, row)
            signal, origin = operands[g.output] + in_signal, frame * g.hop - g.start
            frame += 1
            if frame > live:  # `frame` now counts from 1, so the last live frame equals `live`
                if frame == 1 and number + lane >= begin:  # a clip with no live frame is all zeros
                    clear_rest(g, vector, signal, 0)
                continue
            if not added:
                nbytes = (g.width + g.hop + vector.lanes) * vector.itemsize
                simd.fill(vector, scratch + g.overlap, nbytes, 0)
                # The envelope starts at 0, or is 1 throughout for the adjoint.
                simd.fill(vector, scratch + g.envelope, nbytes, g.is_adjoint)
            add_frame(g, vector, form, scratch + g.overlap, targets[lane], window)
            if added <= g.halo and not g.is_adjoint:  # after that, the envelope stays as it is
                add_window(g, vector, form, scratch + g.envelope, window)

            added += 1
            if number + lane >= begin:
                # A frame completes one hop, but a clip's last frame completes all that it covers.
                count = min(g.width if frame == live else g.hop, length - origin)
                write(g, vector, signal, scratch, origin, count)
                if frame == live:
                    clear_rest(g, vector, signal, origin + count)
