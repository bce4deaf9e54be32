"""Reading a recording block by block: a sound file, a `.npy` file, or either on standard input."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from dynops.core.dtypes import Array, compute_dtype
from dynops.core.errors import FileError
from dynops.core.files import file_errors
from dynops.io import npy
from dynops.io.files import temporary_file
from dynops.io.recording import BLOCK_SAMPLES, Recording, as_floats

STANDARD_INPUT = Path("-")
PIPE_BYTES = 1 << 16  # read at a time
MAX_CHANNELS = 1024  # the same limit as libsndfile's


@contextlib.contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """Open a sound file or a `.npy` file. The contents decide the format, never the name."""
    with contextlib.ExitStack() as stack:
        with file_errors("read", path, ValueError):
            file = _open_seekable(path, stack)
            is_array = file.read(len(npy.NPY_MAGIC)) == npy.NPY_MAGIC
            file.seek(0)
            if is_array:
                recording = _open_array(file)
            else:
                from dynops.io.decoding import decode  # its libraries are slow to import

                recording = decode(path, file, stack)
        yield recording


def _open_seekable(path: Path, stack: contextlib.ExitStack) -> IO[bytes]:
    """Open a file unbuffered. A pipe is copied to a temporary file, since most formats seek."""
    if path != STANDARD_INPUT:
        source: IO[bytes] = stack.enter_context(path.open("rb", 0))
        if source.seekable():
            return source
    elif sys.stdin.isatty():
        raise FileError("'-' reads standard input, but nothing is piped to it.")
    else:
        source = sys.stdin.buffer
    return temporary_file(iter(lambda: source.read(PIPE_BYTES), b""), stack)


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
    blocks = (as_floats(mapped()[..., start : start + size]) for start in range(0, shape[-1], size))
    return Recording(None, channels, shape[-1], blocks, as_floats(whole[..., :0]).dtype)


def mixed_down(recording: Recording) -> Recording:
    """The recording with its channels averaged into one."""
    if recording.channels is None:
        return recording
    return replace(recording, channels=None, blocks=(block.mean(0) for block in recording.blocks))


def resampled(recording: Recording, rate: int) -> Recording:
    """The recording converted to another rate, block by block, with soxr."""
    import soxr

    def blocks() -> Iterator[Array]:
        first = next(recording.blocks)
        if first.dtype.kind == "c":
            raise FileError("complex samples cannot be resampled.")
        stream = soxr.ResampleStream(
            recording.rate, rate, recording.channels or 1, compute_dtype(first.dtype)
        )
        for block in itertools.chain([first], recording.blocks):
            yield stream.resample_chunk(np.ascontiguousarray(block.T)).T
        yield stream.resample_chunk(np.ascontiguousarray(first[..., :0].T), last=True).T

    assert recording.rate
    return replace(
        recording, rate=rate, claimed=recording.claimed * rate // recording.rate, blocks=blocks()
    )
