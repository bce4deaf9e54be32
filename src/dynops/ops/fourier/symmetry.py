"""What is known of a real frame's spectrum without computing it."""

from dynops.compiler import Packed, kernel, simd
from dynops.compiler.simd import Vector
from dynops.ops.fourier.schedule import Schedule
from dynops.ops.fourier.stages import BinLayout, Stage, Tile, stage


class Symmetry(Stage):
    n: int
    mirrored: int  # how many bins after bin 0 have a conjugate to be written
    bin_stride: int
    imag_offset: int


@kernel
def apply_symmetry(stage: Symmetry, tile: Tile, *, single: Vector) -> None:
    """Bin 0 is real, and bin n - k is the conjugate of bin k."""
    stride, imag = stage.bin_stride, stage.imag_offset
    for frame in range(tile.frames):
        low = tile.targets[frame]
        high = low + stage.n * stride
        simd.store(low + imag, single.splat(0))
        for _ in range(stage.mirrored):
            low += stride
            high += -stride
            simd.store(high, single.load(low))
            simd.store(high + imag, -single.load(low + imag))


def symmetry_stages(schedule: Schedule, layout: BinLayout, onesided: bool) -> list[Packed]:
    """Needed for the upper half, or where a convolution leaves rounding noise in bin 0."""
    exact = schedule.packed or not schedule.bluestein
    if not schedule.is_real or (onesided and exact):
        return []
    return [
        stage(
            apply_symmetry,
            Symmetry,
            n=schedule.n,
            mirrored=0 if onesided else schedule.n - schedule.bins,
            bin_stride=layout.stride,
            imag_offset=layout.imag_offset,
            single=schedule.vector.with_lanes(1),
        )
    ]
