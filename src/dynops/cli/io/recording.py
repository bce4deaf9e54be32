"""`Recording`: samples that come block by block, so that memory does not grow with their length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dynops.core.dtypes import Array

BLOCK_SAMPLES = 1 << 17  # of all channels together


@dataclass(frozen=True)
class Recording:
    rate: int | None  # a `.npy` file has none
    channels: int | None  # None if a block has only the axis of time
    claimed: int  # samples; the header may be wrong
    blocks: Iterator[Array]  # time last; full scale is 1


def as_floats(block: Array) -> Array:
    """With full scale as 1."""
    if block.dtype.kind in "fc":
        return np.array(block, np.result_type(block.dtype.newbyteorder("="), np.float32))
    full_scale = 1 << (8 * block.dtype.itemsize - 1)
    floats = block.astype(np.float32)
    floats *= 1 / full_scale
    return floats - 1 if block.dtype.kind == "u" else floats
