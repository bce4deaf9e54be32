"""Pulling a gradient for a tile's rows back to one for its spectra, in place.

The spectra lie in the workspace, as rows of `bins` complex numbers. `features/cuda/filterbank.py`
explains the filters, and `LEVEL` is the epilogue that turns a bin into its level. Strides count
elements.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.audio.features.cuda.filterbank import Filterbank, filtered
from dynops.runtime.cuda.tuples import (
    Number,
    absolute,
    constant,
    load_number,
    quotient,
    scaled,
    store_number,
)

# Bins or filters of a whole tile that are taken at a time. `span` is each frame's share.
AT_ONCE = tl.constexpr(256)


class Given(NamedTuple):
    """The gradient for a tile's rows."""

    start: tl.tensor  # the address of its first frame's first row
    row_stride: tl.tensor
    frame_stride: tl.tensor
    count: tl.tensor  # how many of the tile's frames are live. The others are not read


@triton.jit
def through_power(z: "Number", level: tl.tensor, by_level: tl.tensor, power: tl.tensor) -> "Number":
    """The gradient for a bin, from that for its level. So are the next two."""
    return scaled(z, 2 * by_level)


@triton.jit
def through_root(z: "Number", level: tl.tensor, by_level: tl.tensor, power: tl.tensor) -> "Number":
    size = tl.where(level == 0, 1, level)
    return [quotient(part, size) * by_level for part in z]


@triton.jit
def through_any(z: "Number", level: tl.tensor, by_level: tl.tensor, power: tl.tensor) -> "Number":
    size = absolute(z)
    slope = constant(power, level) * quotient(level, tl.where(size == 0, 1, size))
    return through_root(z, size, by_level * slope, power)


@triton.jit
def _through_logs(
    bank: Filterbank, given: Given, levels: tl.tensor, by_mels: tl.tensor, FRAMES: tl.constexpr
) -> None:
    """Filter the levels again, and store the gradient for the filters' outputs."""
    span: tl.constexpr = AT_ONCE // FRAMES
    frame = tl.arange(0, FRAMES)[:, None]
    for start in range(0, bank.mels, span):
        mel = start + tl.arange(0, span)[None, :] + 0 * frame
        index = mel * given.row_stride + frame * given.frame_stride
        grad = load_number(given.start, index, 1, (mel < bank.mels) & (frame < given.count))[0]
        if bank.log_factor != 0:
            shifted = filtered(bank, levels, mel) + constant(bank.offset, grad)
            slope = quotient(grad * constant(bank.log_factor, grad), shifted)
            grad = tl.where(shifted <= constant(bank.floor, grad), 0, slope)
        store_number(by_mels, mel, (grad,), mel < bank.mels)


@triton.jit
def _through_filters(
    bank: Filterbank, by_mels: tl.tensor, start: tl.tensor, FRAMES: tl.constexpr
) -> tl.tensor:
    """The gradient for the levels from bin `start` on, from the filters that reach into those."""
    span: tl.constexpr = AT_ONCE // FRAMES
    low, high = bank.mels, 0
    for lead in range(0, bank.mels, AT_ONCE):
        mels = lead + tl.arange(0, AT_ONCE)
        firsts = tl.load(bank.bands + mels, mels < bank.mels, 0)
        ends = firsts + tl.load(bank.bands + bank.mels + mels, mels < bank.mels, 0)
        reaches = (firsts < start + span) & (ends > start)
        low = tl.minimum(low, tl.min(tl.where(reaches, mels, bank.mels)))
        high = tl.maximum(high, tl.max(tl.where(reaches, mels + 1, 0)))
    total = tl.zeros((FRAMES, span), bank.taps.dtype.element_ty)
    for mel in range(low, high):
        tap = start + tl.arange(0, span)[None, :] - tl.load(bank.bands + mel)
        is_tap = (tap >= 0) & (tap < tl.load(bank.bands + bank.mels + mel))
        weight = tl.load(bank.taps + mel + tap.to(tl.int64) * bank.mels, is_tap, 0)
        total = tl.where(is_tap, tl.fma(weight, tl.load(by_mels + mel), total), total)
    return total


@triton.jit
def pull_back_tile(
    spectra: tl.tensor,
    stored: tl.tensor,
    bins: tl.tensor,
    given: Given,
    bank: Filterbank,
    room: tl.tensor,
    power: tl.tensor,
    LEVEL: tl.constexpr,
    THROUGH: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    """Replace the `stored` spectra of a tile by their gradients.

    With filters, `room` holds each frame's levels, and then the gradient for its filters' outputs.
    """
    span: tl.constexpr = AT_ONCE // FRAMES
    frame = tl.arange(0, FRAMES)[:, None]
    rows = spectra + 2 * frame * bins
    if bank.bands is not None:
        levels = room + frame * (bins + bank.mels)
        for start in range(0, bins, span):
            k = start + tl.arange(0, span)[None, :]
            z = load_number(rows, k, 2, (k < bins) & (frame < stored))
            store_number(levels, k, LEVEL(z, power), k < bins)
        tl.debug_barrier()  # threads now read levels that others stored
        _through_logs(bank, given, levels, levels + bins, FRAMES)
        tl.debug_barrier()
    for start in range(0, bins, span):
        k = start + tl.arange(0, span)[None, :]
        if bank.bands is not None:
            by_level = _through_filters(bank, levels + bins, start, FRAMES)
        else:
            index = k * given.row_stride + frame * given.frame_stride
            by_level = load_number(given.start, index, 1, (k < bins) & (frame < given.count))[0]
        is_bin = (k < bins) & (frame < stored)
        z = load_number(rows, k, 2, is_bin)
        z = THROUGH(z, LEVEL(z, power)[0], by_level, power)
        tl.debug_barrier()  # several threads may have read one bin
        store_number(rows, k, z, is_bin)
