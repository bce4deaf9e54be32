"""The transforms' kernels: one for signals that fit in registers, and two around the passes.

An inverse is the forward transform of the conjugate, conjugated again. With `real_twiddles`, a real
signal is packed. `PARTS` is 1 if `x` is real, and 2 if it is complex. Strides count elements.
"""

import triton
import triton.language as tl

from dynops.ops.fourier.cuda.passes import block_of_frame, transformed
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.ops.fourier.cuda.transform import Points, complex_dft, postprocessed, real_dft
from dynops.runtime.cuda.sizes import item_at
from dynops.runtime.cuda.tuples import (
    Number,
    conjugate,
    constant,
    converted,
    load_number,
    negated,
    scaled,
    select,
    store_number,
    times,
)

SIZES = "x_stride", "out_stride", "signals", "n", "present", "first", "pitch", "points", "results"


@triton.jit
def _entry(
    signal: tl.tensor,
    stride: tl.tensor,
    j: tl.tensor,
    is_read: tl.tensor,
    REAL: tl.constexpr,
    PARTS: tl.constexpr,
) -> "Number":
    return converted(load_number(signal, j * stride, PARTS, is_read), REAL, 2)


@triton.jit
def _read_points(
    signal: tl.tensor,
    stride: tl.tensor,
    j: tl.tensor,
    n: tl.tensor,
    present: tl.tensor,
    real_twiddles: "tl.tensor | None",
    REAL: tl.constexpr,
    PARTS: tl.constexpr,
    IS_REAL: tl.constexpr,
    IS_INVERSE: tl.constexpr,
) -> "Number":
    """Read points `j` of the forward FFT's input. Those past its end are zero."""
    if real_twiddles is None:
        is_mirrored = (2 * j > n) & (IS_REAL and IS_INVERSE)
        k = tl.where(is_mirrored, n - j, j)
        z = _entry(signal, stride, k, (j < n) & (k < present), REAL, PARTS)
        if IS_REAL:
            z = z[0], tl.where((k == 0) | (2 * k == n), 0, z[1])
        if IS_INVERSE:
            z = select(is_mirrored, z, conjugate(z))
    elif IS_INVERSE:
        m = n // 2
        own = _entry(signal, stride, j, (j < m) & (j < present), REAL, PARTS)
        mirror = _entry(signal, stride, m - j, (j < m) & (m - j < present), REAL, PARTS)
        own = own[0], tl.where(j == 0, 0, negated(own[1]))
        mirror = mirror[0], tl.where(j == 0, 0, negated(mirror[1]))
        z = postprocessed(own, mirror, load_number(real_twiddles, j, 2, j < m))[0]
    else:
        even = _entry(signal, stride, 2 * j, 2 * j < present, REAL, 1)
        z = even[0], _entry(signal, stride, 2 * j + 1, 2 * j + 1 < present, REAL, 1)[0]
    return z


@triton.jit
def _write_points(
    result: tl.tensor,
    stride: tl.tensor,
    k: tl.tensor,
    z: "Number",
    is_used: tl.tensor,
    n: tl.tensor,
    IS_PACKED: tl.constexpr,
    IS_REAL: tl.constexpr,
    IS_INVERSE: tl.constexpr,
) -> None:
    """Store scaled points `k` of the forward FFT's output."""
    if IS_INVERSE:
        z = z[0], -z[1]  # a subtraction, which keeps a zero positive
    if not IS_REAL:
        store_number(result, k * stride, z, is_used & (k < n))
    elif not IS_INVERSE:
        z = z[0], tl.where((k == 0) | (2 * k == n), 0, z[1])
        store_number(result, k * stride, z, is_used & (2 * k <= n))
    elif IS_PACKED:
        store_number(result, 2 * k * stride, (z[0],), is_used)
        store_number(result, (2 * k + 1) * stride, (z[1],), is_used)
    else:
        store_number(result, k * stride, (z[0],), is_used & (k < n))


@triton.jit(do_not_specialize=SIZES)
def transform_fused(
    x: tl.tensor,
    out: tl.tensor,
    tables: Tables,
    x_walk: "tuple[tl.tensor, ...]",
    out_walk: "tuple[tl.tensor, ...]",
    x_stride: tl.int64,
    out_stride: tl.int64,
    signals: tl.int64,
    n: tl.int32,
    present: tl.int32,
    scale: tl.float64,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    PARTS: tl.constexpr,
    IS_REAL: tl.constexpr,
    IS_INVERSE: tl.constexpr,
) -> None:
    """Transform all signals. The programs take tiles of `FRAMES` signals in turn."""
    real: tl.constexpr = out.dtype.element_ty
    is_packed: tl.constexpr = tables.real_twiddles is not None
    out_parts: tl.constexpr = 1 if IS_REAL and IS_INVERSE else 2
    lanes, start = input_lanes(RADICES, FRAMES), tl.program_id(0).to(tl.int64) * FRAMES
    for first in tl.range(start, signals, tl.num_programs(0) * FRAMES, disable_licm=True):
        signal = item_at(x, x_walk, tl.minimum(first + lanes.frame, signals - 1), PARTS)
        z = _read_points(
            signal, x_stride, lanes.column + input_rows(RADICES), n, present,
            tables.real_twiddles, real, PARTS, IS_REAL, IS_INVERSE,
        )  # fmt: skip
        factor = constant(scale, z[0])
        if is_packed and not IS_INVERSE:
            stacks = real_dft(z, tables, factor, RADICES, FRAMES)
        else:
            p = complex_dft(z, tables, RADICES, FRAMES)
            stacks = (Points(p.frame, p.column, p.row, p.is_used, scaled(p.value, factor)),)
        for i in tl.static_range(len(stacks)):
            frame, column, row, is_used, value = stacks[i]
            _write_points(
                item_at(out, out_walk, first + frame, out_parts), out_stride, column + row, value,
                is_used & (first + frame < signals), n, is_packed, IS_REAL, IS_INVERSE,
            )  # fmt: skip


@triton.jit(do_not_specialize=SIZES)
def gather_signals(
    x: tl.tensor,
    target: tl.tensor,
    chirp: "tl.tensor | None",
    real_twiddles: "tl.tensor | None",
    x_walk: "tuple[tl.tensor, ...]",
    x_stride: tl.int64,
    n: tl.int32,
    present: tl.int32,
    first: tl.int64,
    pitch: tl.int64,
    PARTS: tl.constexpr,
    IS_REAL: tl.constexpr,
    IS_INVERSE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy the points of the signals from `first` on into the workspace, `pitch` apart."""
    row, j = block_of_frame(pitch, BLOCK)
    z = _read_points(
        item_at(x, x_walk, first + row, PARTS), x_stride, j, n, present,
        real_twiddles, target.dtype.element_ty, PARTS, IS_REAL, IS_INVERSE,
    )  # fmt: skip
    if chirp is not None:
        z = times(z, load_number(chirp, j, 2, j < pitch))
    store_number(target, row * pitch + j, z, j < pitch)


@triton.jit(do_not_specialize=SIZES)
def scatter_results(
    source: tl.tensor,
    out: tl.tensor,
    chirp: "tl.tensor | None",
    real_twiddles: "tl.tensor | None",
    out_walk: "tuple[tl.tensor, ...]",
    out_stride: tl.int64,
    n: tl.int32,
    first: tl.int64,
    pitch: tl.int64,
    points: tl.int64,
    results: tl.int64,
    scale: tl.float64,
    IS_PACKED: tl.constexpr,
    IS_REAL: tl.constexpr,
    IS_INVERSE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store the first `results` points of each transformed signal."""
    row, k = block_of_frame(results, BLOCK)
    frame, scale = source + 2 * row * pitch, constant(scale, tl.zeros((), source.dtype.element_ty))
    if IS_PACKED and not IS_INVERSE:
        own = transformed(frame, chirp, tl.where(k < points, k, 0), k < results)
        mirror = transformed(frame, chirp, tl.where(k > 0, points - k, 0), k < results)
        own, mirror = scaled(own, 0.5 * scale), scaled(mirror, 0.5 * scale)
        z = postprocessed(own, mirror, load_number(real_twiddles, k, 2, k < results))[0]
    else:
        z = scaled(transformed(frame, chirp, k, k < results), scale)
    result = item_at(out, out_walk, first + row, 1 if IS_REAL and IS_INVERSE else 2)
    _write_points(result, out_stride, k, z, k < results, n, IS_PACKED, IS_REAL, IS_INVERSE)
