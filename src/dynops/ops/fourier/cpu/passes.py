"""Radix passes: a mixed-radix Cooley-Tukey FFT, in place, by decimation in time.

The buffer holds points in digit-reversed order before the passes, and in natural order after them.
Every lane holds an independent transform, so there are no shuffles and a twiddle is one number. A
leg is one of the shorter transforms that a pass joins.

The DFT's matrix is symmetric, so the *transposed* passes compute it too: they run last to first,
twiddle after each butterfly, and take natural order to digit-reversed order.
"""

import math

import numpy as np

from dynops.compiler import Bytes, Packed, kernel
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.butterflies import dft
from dynops.ops.fourier.cpu.complexes import Complex, broadcast_entry, load_point, store_point
from dynops.ops.fourier.cpu.schedule import Passes
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, look_ahead, stage


class Pass(Stage):
    """Joins `radix` transforms of `span` points into one, `blocks` times over."""

    buffer: int  # offset in the scratch
    buffer_pitch: int  # bytes to the next buffer, if the tile's frames fill several
    frames_per_buffer: int  # the number of lanes in a bundle, and 1 in a fold
    blocks: int
    span: int
    leg_stride: int  # bytes between the points of one butterfly
    twiddles: Bytes  # a row for each butterfly of a block, without leg 0, whose twiddle is 1


def butterfly(
    vector: VectorType, radix: int, at: Bytes, stride: int, twiddles: Bytes, twiddling: str
) -> None:
    """Replace `radix` points that are `stride` bytes apart by their DFT."""

    def twiddled(index: int, z: Complex, when: str) -> Complex:
        is_due = index and when == twiddling
        return z * broadcast_entry(vector, twiddles, index - 1) if is_due else z

    def leg(index: int) -> Complex:
        return twiddled(index, load_point(vector, at + index * stride), "before")

    for index, z in dft(radix, leg):
        store_point(vector, at + index * stride, twiddled(index, z, "after"))


@kernel
def radix_pass(
    stage: Pass, tile: FrameTile, *, vector: VectorType, radix: int, twiddling: str
) -> None:
    """Run one pass over the tile's buffers, twiddling "before" its butterflies or "after" them.

    The first pass joins adjacent points, and twiddles "never".
    """
    is_first = twiddling == "never"
    stride, span = (2 * vector.nbytes, 1) if is_first else (stage.leg_stride, stage.span)
    ahead, step = tile.next_write, tile.write_step
    frame, start = 0, tile.scratch + stage.buffer
    while frame < tile.frames:
        for block in range(stage.blocks):
            at, twiddles = start + block * radix * stride, stage.twiddles
            for _ in range(span):
                butterfly(vector, radix, at, stride, twiddles, twiddling)
                ahead = look_ahead(vector, radix, ahead, step, True)  # for writing
                at += 2 * vector.nbytes
                twiddles += (radix - 1) * 2 * vector.itemsize
        frame += stage.frames_per_buffer
        start += stage.buffer_pitch
    tile.next_write = ahead


def pass_stages(
    passes: Passes, buffer: int, frames_per_buffer: int, is_transposed: bool = False
) -> list[Packed]:
    """The stages of all the passes. Padded legs are finished one by one, each while it is in L1."""

    def one_pass(index: int, start: int, points: int) -> Packed:
        radix, span = passes.radices[index], math.prod(passes.radices[:index])
        is_last = index == len(passes.radices) - 1
        return stage(
            radix_pass,
            Pass,
            buffer=start,
            buffer_pitch=passes.nbytes,
            frames_per_buffer=frames_per_buffer,
            blocks=points // (radix * span),
            span=span,
            leg_stride=passes.leg_stride if is_last else span * passes.point_bytes,
            # The 1 starts the table at leg 1.
            twiddles=roots.twiddles(span, radix, passes.vector.dtype, 1) if index else None,
            vector=passes.vector,
            radix=radix,
            twiddling=("after" if is_transposed else "before") if index else "never",
        )

    order = -1 if is_transposed else 1
    if not passes.padded:
        return [one_pass(n, buffer, passes.length) for n in range(len(passes.radices))][::order]
    last = len(passes.radices) - 1
    inner = [
        one_pass(index, buffer + leg * passes.leg_stride, passes.leg_points)
        for leg in range(passes.legs)
        for index in range(last)
    ]
    return [*inner, one_pass(last, buffer, passes.length)][::order]


def _offsets(passes: Passes, positions: Array) -> Array:
    """The byte offsets of positions in the buffer, past any padding between its legs."""
    leg, point = np.divmod(positions, passes.leg_points)
    return np.asarray(leg * passes.leg_stride + point * passes.point_bytes, np.int32)


@table
def input_places(passes: Passes) -> Array:
    """The byte offset in the buffer at which each input point must be put."""
    return _offsets(passes, np.arange(passes.length).reshape(passes.radices[::-1]).T.ravel())


@table
def output_places(passes: Passes, count: int) -> Array:
    """The byte offsets of the first `count` output points. One more entry wraps round to 0."""
    return _offsets(passes, np.arange(count + 1) % count)
