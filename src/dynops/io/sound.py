"""Reading a recording block by block: a sound file or a `.npy` file, by its path or open."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.files import file_errors
from dynops.core.forking import LOADING
from dynops.io import npy, wav
from dynops.io.files import Contents
from dynops.io.recording import BLOCK_SAMPLES, MAX_CHANNELS, Recording, as_floats, cut


@contextlib.contextmanager
def open_recording(path: Path, file: IO[bytes] | None = None) -> Iterator[Recording]:
    """Open a sound file or a `.npy` file. The contents decide the format, never the name.

    With a file object, `path` is only for messages.
    """
    with contextlib.ExitStack() as stack:
        with file_errors("read", path, ValueError):
            opened = stack.enter_context(path.open("rb", 0)) if file is None else file
            recording = _open(path, Contents(opened, stack, is_ours=file is None), stack)

        def read(start: int, stop: int) -> Iterator[Array]:
            with file_errors("read", path):
                yield from recording.read(start, stop)

        yield replace(recording, read=read)


def _open(path: Path, contents: Contents, stack: contextlib.ExitStack) -> Recording:
    """Choose the reader. Its libraries are slow to import, so that waits until they are needed."""

    def general() -> Recording:
        with LOADING:
            from dynops.io.decoding import decode
        return decode(path, contents, stack)

    head = contents.read(0, len(npy.NPY_MAGIC))
    if head == npy.NPY_MAGIC:
        return _open_array(contents.on_disk(0, contents.size, stack))
    if contents.read(contents.past_id3(0), 4) == b"fLaC":
        with LOADING:
            from dynops.io import flac
        return flac.open_regular(contents, general) or general()
    return wav.open_regular(contents) or general()


def _open_array(file: IO[bytes]) -> Recording:
    """Open a `.npy` file as a recording with no rate. Its longer axis is time."""

    def mapped() -> Array:
        """Map the array anew for each block, so that finished pages do not stay resident."""
        file.seek(0)
        array = npy.map_npy(file)
        return array.T if array.ndim == 2 and array.shape[0] > array.shape[1] else array

    shape, dtype = (whole := mapped()).shape, whole.dtype
    if dtype.kind not in "fci" and dtype != np.uint8:
        raise ValueError(f"it holds {dtype}, which is not a type of sample")
    if dtype.kind == "i" and dtype.itemsize == 8:
        raise ValueError("it holds int64, which has no full scale. Save it as floats")
    if not whole.size or len(shape) not in (1, 2) or (len(shape) == 2 and shape[0] > MAX_CHANNELS):
        raise ValueError(f"it has shape {shape}, but must hold samples, or a few channels of them")
    channels = shape[0] if len(shape) == 2 else None
    size = max(1, BLOCK_SAMPLES // (channels or 1))

    def read(start: int, stop: int) -> Iterator[Array]:
        for place in range(start, min(stop, shape[-1]), size):
            yield as_floats(mapped()[..., place : min(place + size, stop)])

    return Recording(None, channels, shape[-1], read, as_floats(whole[..., :0]).dtype)


def mixed_down(recording: Recording) -> Recording:
    """The recording with its channels averaged into one."""
    if recording.channels is None:
        return recording

    def read(start: int, stop: int) -> Iterator[Array]:
        for block in recording.read(start, stop):  # `mean` adds in an order that the shape decides
            yield sum(block[1:], block[0]) / len(block)

    return replace(recording, channels=None, read=read)


def padded(recording: Recording, length: int) -> Recording:
    """The recording with silence after it, if it has fewer samples than `length`."""
    channels = (recording.channels,) if recording.channels else ()

    def blocks() -> Iterator[Array]:
        count, most = 0, BLOCK_SAMPLES // (recording.channels or 1)
        for block in recording.blocks:
            count += block.shape[-1]
            yield block
        for start in range(count, length, most):
            yield np.zeros((*channels, min(most, length - start)), recording.dtype)

    claimed = max(recording.claimed, length)
    return replace(recording, claimed=claimed, read=lambda start, stop: cut(blocks(), start, stop))
