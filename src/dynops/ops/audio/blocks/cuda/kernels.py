"""The kernels that sum short convolutions, and those around a block's two transforms.

Blocks are counted across the batch, from `first_row` on. In the workspace each is a row of
`points` complex numbers. `PARTS` is 1 for real results and 2 for complex ones, and `X_PARTS` and
`KERNEL_PARTS` say the same of the operands. Strides count elements, and the other sizes are those
of `Blocks` and `Filtering`.
"""

import triton
import triton.language as tl

from dynops.ops.fourier.cuda.passes import block_of_frame
from dynops.runtime.cuda.sizes import item_at
from dynops.runtime.cuda.tuples import (
    Number,
    conjugate,
    constant,
    converted,
    load_number,
    negated,
    plus,
    scaled,
    store_number,
    times,
)

SIZES = (
    *("x_stride", "kernel_stride", "out_stride", "length", "taps", "origin", "first", "count"),
    *("first_row", "first_block", "blocks", "lead", "hop", "down", "up", "width", "new_width"),
    *("points", "new_points", "highest", "kernel_pitch"),
)


@triton.jit
def _samples(
    signal: tl.tensor,
    stride: tl.tensor,
    length: tl.tensor,
    j: tl.tensor,
    REAL: tl.constexpr,
    STORED_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> "Number":
    """Read samples `j`, with zeros outside the signal."""
    stored = load_number(signal, j * stride, STORED_PARTS, (j >= 0) & (j < length))
    return converted(stored, REAL, PARTS)


@triton.jit(do_not_specialize=SIZES)
def direct_sums(
    x: tl.tensor,
    kernel: "tl.tensor | None",
    out: tl.tensor,
    x_walk: "tuple[tl.tensor, ...]",
    kernel_walk: "tuple[tl.tensor, ...]",
    out_walk: "tuple[tl.tensor, ...]",
    x_stride: tl.int64,
    kernel_stride: tl.int64,
    out_stride: tl.int64,
    length: tl.int64,
    taps: tl.int32,
    origin: tl.int64,
    first: tl.int64,
    count: tl.int64,
    X_PARTS: tl.constexpr,
    KERNEL_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Convolve by sums, or with no kernel, copy. Each program gives `BLOCK` results of a signal."""
    real: tl.constexpr = out.dtype.element_ty
    programs = tl.cdiv(count, BLOCK)
    index = tl.program_id(0) // programs
    results = tl.program_id(0) % programs * BLOCK + tl.arange(0, BLOCK)
    signal, newest = item_at(x, x_walk, index, X_PARTS), first - origin + results
    if kernel is None:
        sums = _samples(signal, x_stride, length, newest, real, X_PARTS, PARTS)
    else:
        weights = item_at(kernel, kernel_walk, index, KERNEL_PARTS) + tl.zeros((BLOCK,), tl.int32)
        re, im = tl.zeros((BLOCK,), real), tl.zeros((BLOCK,), real)
        for tap in range(taps):
            z = _samples(signal, x_stride, length, newest - tap, real, X_PARTS, PARTS)
            w = converted(load_number(weights, tap * kernel_stride, KERNEL_PARTS), real, PARTS)
            re = tl.fma(z[0], w[0], re)
            if PARTS == 2:
                re = tl.fma(negated(z[1]), w[1], re)
                im = tl.fma(z[0], w[1], tl.fma(z[1], w[0], im))
        sums = (re, im) if PARTS == 2 else (re,)
    store_number(item_at(out, out_walk, index, PARTS), results * out_stride, sums, results < count)


@triton.jit(do_not_specialize=SIZES)
def gather_blocks(
    x: tl.tensor,
    twist: tl.tensor,
    target: tl.tensor,
    x_walk: "tuple[tl.tensor, ...]",
    x_stride: tl.int64,
    length: tl.int64,
    origin: tl.int64,
    first_row: tl.int64,
    first_block: tl.int64,
    blocks: tl.int64,
    lead: tl.int64,
    hop: tl.int64,
    down: tl.int64,
    up: tl.int64,
    points: tl.int64,
    X_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Twist blocks into the workspace. A real block's second half gives the imaginary parts."""
    real: tl.constexpr = target.dtype.element_ty
    row, j = block_of_frame(points, BLOCK)
    signal = item_at(x, x_walk, (first_row + row) // blocks, X_PARTS)
    whole, _ = _time_of(first_block + (first_row + row) % blocks, hop, down, up)
    sample = whole - lead - origin + j
    z = _samples(signal, x_stride, length, sample, real, X_PARTS, PARTS)
    if PARTS == 1:
        z = z[0], _samples(signal, x_stride, length, sample + points, real, 1, 1)[0]
    store_number(
        target, row * points + j, times(z, load_number(twist, j, 2, j < points)), j < points
    )


@triton.jit
def _time_of(
    block: tl.tensor, hop: tl.tensor, down: tl.tensor, up: tl.tensor
) -> "tuple[tl.tensor, tl.tensor]":
    """The time of a block's first result, in samples and `up`-ths. No product leaves 64 bits."""
    slipped = block * (hop * down % up)
    return block * (hop * down // up) + slipped // up, slipped % up


@triton.jit(do_not_specialize=SIZES)
def multiply_spectra(
    source: tl.tensor,
    weights: tl.tensor,
    target: tl.tensor,
    first_row: tl.int64,
    blocks: tl.int64,
    points: tl.int64,
    kernel_pitch: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Multiply each block's spectrum by its signal's kernel's, and conjugate it for the inverse."""
    row, k = block_of_frame(points, BLOCK)
    kernel = (first_row + row) // blocks - first_row // blocks
    z = load_number(source, row * points + k, 2, k < points)
    z = times(z, load_number(weights, kernel * kernel_pitch + k, 2, k < points))
    store_number(target, row * points + k, conjugate(z), k < points)


@triton.jit
def _filtered(
    spectrum: tl.tensor, gains: tl.tensor, k: tl.tensor, points: tl.tensor, highest: tl.tensor
) -> "Number":
    """Bins `k`, of either sign, after the resampler's filter. `gains` starts at bin `-highest`."""
    is_passed = tl.abs(k) <= highest
    z = load_number(spectrum, tl.where(k < 0, k + points, k), 2, is_passed)
    return times(z, load_number(gains, k + highest, 1, is_passed))


@triton.jit(do_not_specialize=SIZES)
def resize_spectra(
    source: tl.tensor,
    weights: tl.tensor,
    target: tl.tensor,
    points: tl.int64,
    new_points: tl.int64,
    highest: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Filter each block's spectrum into one of another length, conjugated for the inverse."""
    row, k = block_of_frame(new_points, BLOCK)
    spectrum = source + 2 * row * points
    z = _filtered(spectrum, weights, k, points, highest)
    z = plus(z, _filtered(spectrum, weights, k - new_points, points, highest))
    store_number(target, row * new_points + k, conjugate(z), k < new_points)


@triton.jit
def _new_samples(
    row: tl.tensor,
    twist: tl.tensor,
    j: tl.tensor,
    is_read: tl.tensor,
    points: tl.tensor,
    PARTS: tl.constexpr,
) -> "Number":
    """Untwist samples `j` of a filtered block."""
    point = tl.where(j < points, j, j - points)
    z = conjugate(times(load_number(row, point, 2, is_read), load_number(twist, point, 2, is_read)))
    return z if PARTS == 2 else (tl.where(j < points, z[0], z[1]),)


@triton.jit(do_not_specialize=SIZES)
def scatter_blocks(
    source: tl.tensor,
    new_twist: tl.tensor,
    polynomials: "tl.tensor | None",
    out: tl.tensor,
    out_walk: "tuple[tl.tensor, ...]",
    out_stride: tl.int64,
    first: tl.int64,
    count: tl.int64,
    first_row: tl.int64,
    first_block: tl.int64,
    blocks: tl.int64,
    lead: tl.int64,
    hop: tl.int64,
    down: tl.int64,
    up: tl.int64,
    width: tl.int64,
    new_width: tl.int64,
    new_points: tl.int64,
    scale: tl.float64,
    PARTS: tl.constexpr,
    TAPS: tl.constexpr,
    DEGREE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store each block's results. With the taps' `polynomials`, they are interpolated."""
    real: tl.constexpr = out.dtype.element_ty
    row, own = block_of_frame(hop, BLOCK)
    block, samples = first_block + (first_row + row) % blocks, source + 2 * row * new_points
    results = block * hop + own - first
    is_wanted = (own < hop) & (results >= 0) & (results < count)
    if polynomials is None:
        z = _new_samples(samples, new_twist, lead * up // down + own, is_wanted, new_points, PARTS)
    else:
        unit = up * width
        position = (lead * up + _time_of(block, hop, down, up)[1] + own * down) * new_width
        place = ((2 * (position % unit) - unit).to(tl.float64) / unit.to(tl.float64)).to(real)
        earliest = position // unit + 1 - TAPS // 2
        re, im = tl.zeros((BLOCK,), real), tl.zeros((BLOCK,), real)
        for tap in range(TAPS):
            weight = tl.zeros((BLOCK,), real)
            for power in range(DEGREE + 1):
                term = tl.broadcast_to(tl.load(polynomials + power * TAPS + tap), (BLOCK,))
                weight = tl.fma(weight, place, term)
            x = _new_samples(samples, new_twist, earliest + tap, is_wanted, new_points, PARTS)
            re = tl.fma(x[0], weight, re)
            if PARTS == 2:
                im = tl.fma(x[1], weight, im)
        z = (re, im) if PARTS == 2 else (re,)
    result = item_at(out, out_walk, (first_row + row) // blocks, PARTS)
    store_number(result, results * out_stride, scaled(z, constant(scale, z[0])), is_wanted)
