"""`Recording`: samples that come block by block, so that memory does not grow with their length."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.errors import FileError, show_count

BLOCK_SAMPLES = 1 << 17  # in one block, counting all channels together
MAX_CHANNELS = 1024  # the same limit as libsndfile's
END = sys.maxsize  # a sample that no recording reaches


@dataclass(frozen=True)
class Recording:
    """An open recording. It can be read once, whole or in part."""

    rate: int | None  # a `.npy` file has none
    channels: int | None  # None if a block has only the axis of time
    claimed: int  # the length in samples by the header, which may be wrong
    # Yields the samples from one index up to another, with time last and full scale as 1.
    read: Callable[[int, int], Iterator[Array]]
    dtype: DType  # of the blocks

    @property
    def blocks(self) -> Iterator[Array]:
        """All of the samples."""
        return self.read(0, END)


def cut(blocks: Iterable[Array], start: int, stop: int, position: int = 0) -> Iterator[Array]:
    """Yield the samples from `start` up to `stop`, of blocks that begin at `position`."""
    for block in blocks:
        if (part := block[..., max(0, start - position) : max(0, stop - position)]).size:
            yield part
        position += block.shape[-1]


def as_floats(block: Array) -> Array:
    """Convert samples to float32 or wider, with an integer type's full scale as 1."""
    if block.dtype.kind in "fc":
        return np.array(block, np.result_type(block.dtype.newbyteorder("="), np.float32), order="C")
    full_scale = 1 << (8 * block.dtype.itemsize - 1)
    floats = block.astype(np.float32, order="C")
    floats *= 1 / full_scale
    return floats - 1 if block.dtype.kind == "u" else floats


def changed_midway(
    path: Path, before: tuple[int, int | None], after: tuple[int, int | None], seconds: float
) -> FileError:
    """The error for a file whose channels and rate, given as pairs, do not stay the same."""
    old, new = (f"{show_count(count, 'channel')} at {rate} Hz" for count, rate in (before, after))
    return FileError(
        f"{path} changes from {old} to {new}, after {seconds:.2f} s. "
        "Pass its parts as separate files."
    )
