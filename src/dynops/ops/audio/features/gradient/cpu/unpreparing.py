"""The stage that goes back through the window and through Kaldi's preparation of frames.

It works in place on the rows that the inverse FFT has left, whose odd samples have the wrong sign.
"""

from dynops.compiler import Value, inline, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.features.cpu.preparing import Prepare, total
from dynops.ops.audio.features.gradient.cpu.spectra import Group
from dynops.ops.audio.framing.cpu.batch import ABSENT


@inline
def energy_slope(p: Prepare, vector: VectorType, group: Group, lane: int) -> Value:
    """What multiplies each sample that the energy counted, to give that sample's gradient."""
    single, row = vector.with_lanes(1), group.scratch + (p.prepared + lane * p.pitch)
    if p.is_raw:
        energy = single.splat(total(p, vector, row, single.splat(0)[0], None))
    else:
        energy = single.splat(total(p, vector, row, None, group.weights))
    slope = 2 * single.load(group.scratch + (p.energy + lane * vector.itemsize)) / energy
    return vector.splat(simd.select(energy * p.energy_scale <= p.energy_floor, 0, slope)[0])


@kernel
def unprepare_frames(p: Prepare, group: Group, *, vector: VectorType) -> None:
    """Turn a gradient for each windowed frame into one for the frame's samples.

    `p.energy` is here the gradient for the log energies, and `p.prepared` the rows that they count.
    """
    single, size, window = vector.with_lanes(1), vector.itemsize, group.weights
    end, factor = p.width * size, single.splat(-p.preemphasis)[0]
    for frame in range(group.frames):
        row, lane = group.targets[frame], group.first + frame
        counted, slope = group.scratch + (p.prepared + lane * p.pitch), vector.splat(0)
        if p.energy != ABSENT:
            slope = energy_slope(p, vector, group, lane)

        # Back through the window, then the pre-emphasis, and then the removal of the mean.
        for at in range(0, end, vector.nbytes):
            weights = vector.load(window + at)
            grad = vector.load(row + at) * vector.repeating(1, -1)
            if p.energy != ABSENT and not p.is_raw:
                grad = simd.fma(vector.load(counted + at) * weights, slope, grad)
            simd.store(row + at, grad * weights)
        simd.store(row + end, vector.splat(0))

        first = single.load(row)  # Sample 0 also stood in for the one before it.
        for at in range(0, end, vector.nbytes):
            grad = simd.fma(vector.load(row + (at + size)), factor, vector.load(row + at))
            if p.is_raw:
                grad = simd.fma(vector.load(counted + at), slope, grad)
            simd.store(row + at, grad)
        simd.store(row, simd.fma(first, factor, single.load(row)))

        if p.removes_dc:
            mean = total(p, vector, row, None, None) / single.splat(p.width)[0]
            for at in range(0, end, vector.nbytes):
                simd.store(row + at, vector.load(row + at) - mean)
