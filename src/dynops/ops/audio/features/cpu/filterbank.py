"""The banded form in which the kernels read filters, whether ours or the caller's own."""

import numpy as np

from dynops.compiler import Bytes, Offset, Pointer, Record, inline, kernel, simd
from dynops.compiler.pointers import WORD, as_int64
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array, DType
from dynops.core.tables import table
from dynops.ops.audio.features.filters import Cepstra, MelDesign, bands

# A bank is each filter's first bin and number of bins, as words; then all their weights.
BAND_BYTES = 2 * WORD
FILTERS = 3  # their index among the operands of `log_mel` and `mfcc`


@table
def designed_bank(design: MelDesign | Cepstra, real: DType) -> Array:
    """The bank of a design, as bytes."""
    filters = bands(design)
    extents = np.array([(first, len(weights)) for first, weights in filters], np.int64)
    weights = np.concatenate([weights for _, weights in filters]).astype(real)
    return np.concatenate([extents.reshape(-1).view(np.uint8), weights.view(np.uint8)])


class OwnFilters(Record):
    """The arguments of `make_bank`. Strides are in bytes."""

    rows: int  # the number of filters
    bins: int
    row_stride: int
    bin_stride: int
    workspace: int  # the workspace's index among the operands
    filter_bank: Offset  # in the workspace: where the bank goes


@inline
def is_zero(single: VectorType, stored: DType, at: Bytes) -> bool:
    return simd.lane_bits(single.load_from(at, stored) != 0) == 0


@kernel
def make_bank(
    f: OwnFilters,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    single: VectorType,
    stored: DType,
) -> None:
    """Pack the caller's filters into a bank, without the zeros at the ends of each."""
    bank = operands[f.workspace] + f.filter_bank
    extents, target = as_int64(bank), bank + f.rows * BAND_BYTES
    for row in range(f.rows):
        weights, low, high = operands[FILTERS] + row * f.row_stride, 0, f.bins
        while low < high and is_zero(single, stored, weights + low * f.bin_stride):
            low += 1
        while low < high and is_zero(single, stored, weights + (high - 1) * f.bin_stride):
            high -= 1
        extents[2 * row], extents[2 * row + 1] = low, high - low
        for k in range(low, high):
            simd.store(target, single.load_from(weights + k * f.bin_stride, stored))
            target += single.itemsize
