"""The right-angle transform and its inverse, for one row that is folded over the lanes.

A row holds all its real parts, and then all its imaginary parts. So it is also a run of twice as
many real samples. The fold is that of `fold.py`, but the twist joins its twiddles and costs little.
The spectrum stays in the buffer, with adjacent bins in the lanes of each point.

The inverse is the same stages transposed, on points whose two parts have changed places. It is not
scaled.
"""

import numpy as np

from dynops.compiler import Bytes, Int32, Packed, Pointer, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.fourier.cpu.butterflies import dft, rotate
from dynops.ops.fourier.cpu.complexes import Complex, load_point, store_point
from dynops.ops.fourier.cpu.fold import as_points
from dynops.ops.fourier.cpu.passes import input_places, pass_stages
from dynops.ops.fourier.cpu.schedule import Passes
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, look_ahead, stage
from dynops.ops.fourier.roots import unit_roots


class TwistedFold(Stage):
    buffer: int  # offset in the scratch
    places: Pointer[Int32]  # where each point lies, in bytes from the buffer's start
    points: int  # points in the buffer, and so numbers in a segment of the row
    twiddles: Bytes


@table
def twisted_twiddles(points: int, vector: VectorType) -> Array:
    """The fold's twiddles times the twist within a segment, as points."""
    exponents = np.outer(np.arange(points), 4 * np.arange(vector.lanes) - 1)
    return as_points(unit_roots(exponents, 4 * points * vector.lanes), vector)


def twisted(vector: VectorType, z: Complex, segment: int) -> Complex:
    """Multiply by the twist at the start of a segment."""
    return rotate(z, -segment % (4 * vector.lanes), 4 * vector.lanes)


def transposed(points: list[Complex]) -> list[Complex]:
    """Transpose a square of points and lanes."""
    return [*map(Complex, *map(simd.transpose, zip(*points, strict=True)))]


def fold(vector: VectorType, s: TwistedFold, row: Bytes, buffer: Bytes, first: int) -> None:
    """Fold one point for each lane, from `first` on."""
    start, pitch = row + first * vector.itemsize, s.points * vector.itemsize

    def segment(index: int) -> Complex:
        re, im = (vector.load(start + (index + half) * pitch) for half in (0, vector.lanes))
        return twisted(vector, Complex(re, im), index)

    folded = dict(dft(vector.lanes, segment))
    for index, z in enumerate(transposed([folded[lane] for lane in range(vector.lanes)])):
        twiddle = load_point(vector, s.twiddles + (first + index) * (2 * vector.nbytes))
        store_point(vector, buffer + s.places[first + index], z * twiddle)


def unfold(vector: VectorType, s: TwistedFold, row: Bytes, buffer: Bytes, first: int) -> None:
    """Undo `fold`. The parts change places again as they are stored."""
    start, pitch = row + first * vector.itemsize, s.points * vector.itemsize
    points = [
        load_point(vector, buffer + s.places[first + index])
        * load_point(vector, s.twiddles + (first + index) * (2 * vector.nbytes))
        for index in range(vector.lanes)
    ]
    for index, z in dft(vector.lanes, transposed(points).__getitem__):
        im, re = twisted(vector, z, index)
        simd.store(start + index * pitch, re)
        simd.store(start + (index + vector.lanes) * pitch, im)


@kernel
def fold_row(s: TwistedFold, tile: FrameTile, *, vector: VectorType, is_inverse: bool) -> None:
    """Fold the tile's one source into the buffer, or unfold the buffer into its target."""
    row, buffer = tile.targets[0] if is_inverse else tile.sources[0], tile.scratch + s.buffer
    ahead, step = tile.next_write, tile.write_step
    for start in range(0, s.points, vector.lanes):
        first = min(start, s.points - vector.lanes)  # a ragged end overlaps the points before
        (unfold if is_inverse else fold)(vector, s, row, buffer, first)
        ahead = look_ahead(vector, vector.lanes, ahead, step, True)  # for writing
    tile.next_write = ahead


def right_angle_stages(passes: Passes, buffer: int, is_inverse: bool = False) -> list[Packed]:
    """The stages from a row to its spectrum, or back. The passes need a point for each lane."""
    folding = stage(
        fold_row,
        TwistedFold,
        buffer=buffer,
        places=input_places(passes),
        points=passes.length,
        twiddles=twisted_twiddles(passes.length, passes.vector),
        vector=passes.vector,
        is_inverse=is_inverse,
    )
    middle = pass_stages(passes, buffer, 1, is_transposed=is_inverse)
    return [*middle, folding] if is_inverse else [folding, *middle]
