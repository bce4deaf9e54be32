"""The stages before and after the FFT: gathering, pre-processing, scaling and scattering."""

from dynops.compiler import Bytes, Int32, Pointer, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import Entries
from dynops.ops.fourier.cpu.complexes import (
    Complex,
    broadcast_entry,
    load_point,
    postprocess,
    store_point,
)
from dynops.ops.fourier.cpu.preprocessing import mirror, preprocess
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.stages import FrameTile, Stage
from dynops.ops.fourier.cpu.stores import are_adjacent
from dynops.ops.fourier.fft.cpu.signals import Signals, share


class Gathering(Stage):
    row: int  # offset in a slot
    stride: int  # bytes between a signal's entries
    present: int  # how many entries it has
    count: int  # entries in the row, with the zeros that follow those


def transpose_lines(entries: Entries, s: Gathering, rows: Bytes, pitch: int, lines: Bytes) -> None:
    """Copy a block of adjacent signals, which are an array's columns, into their rows."""
    for frame, run in enumerate(entries.transposed(lines, s.stride)):
        simd.store(rows + frame * pitch, run)


@kernel
def gather(s: Gathering, tile: Signals, *, entries: Entries) -> None:
    """Convert each signal into a dense row. Adjacent signals, which are columns, are transposed."""
    single, size, stored = entries.with_count(1), entries.itemsize, entries.stored.itemsize
    (low, high), rows = share(s.present, tile), tile.slots + s.row
    whole, transposed = high - (high - low) % entries.count, 0
    if s.stride != stored and are_adjacent(tile.inputs, tile.frames, stored):
        transposed = tile.frames - tile.frames % entries.steps
        for index in range(low, whole, entries.count):
            for frame in range(0, transposed, entries.steps):
                at, lines = frame * tile.pitch + index * size, tile.inputs[frame] + index * s.stride
                transpose_lines(entries, s, rows + at, tile.pitch, lines)
    # Then, for each signal: the whole vectors that are left, the ragged end, and the zeros.
    first_zero, last_zero = share(s.count - s.present, tile)
    for frame in range(tile.frames):
        row, signal = rows + frame * tile.pitch, tile.inputs[frame]
        for index in range(whole if frame < transposed else low, whole, entries.count):
            if s.stride == stored:
                simd.store(row + index * size, entries.load(signal + index * stored))
            else:
                simd.store(row + index * size, entries.gather(signal + index * s.stride, s.stride))
        for index in range(whole, high):
            simd.store(row + index * size, single.load(signal + index * s.stride))
        zeros = row + (s.present + first_zero) * size
        simd.fill(entries.vector, zeros, (last_zero - first_zero) * size, 0)


class Preprocessing(Stage):
    bins: int  # offset in a slot, or OF_THE_TILE
    row: int  # offset in a slot
    points: int
    twiddles: Bytes


@kernel
def preprocess_rows(
    s: Preprocessing, tile: Signals, *, vector: VectorType, is_packed: bool
) -> None:
    """Turn each real signal's bins into the row whose FFT is the conjugate of its samples."""
    for frame in range(tile.frames if tile.part == 0 else 0):  # threads do not share this stage
        slot = tile.slots + frame * tile.pitch
        bins = tile.inputs[frame] if s.bins == OF_THE_TILE else slot + s.bins
        if is_packed:
            preprocess(vector, slot + s.row, bins, s.twiddles, s.points, 1)
        else:
            mirror(vector, slot + s.row, bins, s.points, 1)


class BundlePreprocessing(Stage):
    buffer: int  # offset in the scratch
    places: Pointer[Int32]  # of each conjugated bin, which its point replaces
    points: int
    twiddles: Bytes


@kernel
def preprocess_bundle(s: BundlePreprocessing, tile: FrameTile, *, vector: VectorType) -> None:
    """Pre-process a bundle's bins where they lie in its buffer."""
    buffer = tile.scratch + s.buffer
    first, last = vector.load(buffer + s.places[0]), vector.load(buffer + s.places[s.points])
    store_point(vector, buffer + s.places[0], Complex(first + last, last - first))
    for k in range(1, s.points // 2 + 1):
        low, high = buffer + s.places[k], buffer + s.places[s.points - k]
        rising, falling = postprocess(
            load_point(vector, low),
            load_point(vector, high),
            broadcast_entry(vector, s.twiddles, k),
        )
        store_point(vector, high, falling)
        store_point(vector, low, rising)


class Scattering(Stage):
    count: int  # entries of a result
    step: int  # bytes from one to the next in the row
    stride: int  # and in the output
    scales: Bytes  # a vector: the factors of a real and an imaginary part, in turn
    zero: float  # added to them: 0 keeps a conjugated zero positive, and -0 changes nothing


def store_scaled(numbers: VectorType, s: Scattering, out: Bytes, row: Bytes, index: int) -> None:
    """Scale entries from `index` on. Real samples that came in pairs take the factors in turn."""
    scales = numbers.load(s.scales + index * s.step % (2 * numbers.itemsize))
    scaled = simd.fma(numbers.load(row + index * s.step), scales, s.zero)
    simd.store(out + index * s.stride, scaled)


@kernel
def scatter(s: Scattering, tile: Signals, *, vector: VectorType, parts: int) -> None:
    """Scale each target into its output, which may be the same memory."""
    (low, high), entry = share(s.count, tile), vector.with_lanes(parts)
    whole = low
    if s.stride == entry.nbytes and s.step == entry.nbytes:
        whole = high - (high - low) % (vector.lanes // parts)
        for frame in range(tile.frames):
            for index in range(low, whole, vector.lanes // parts):
                store_scaled(vector, s, tile.outputs[frame], tile.targets[frame], index)
    for index in range(whole, high):  # signals go innermost, since they may be adjacent columns
        for frame in range(tile.frames):
            store_scaled(entry, s, tile.outputs[frame], tile.targets[frame], index)
