"""Reading a recording block by block: a sound file, a `.npy` file, or either on standard input."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from dynops.core.dtypes import Array, compute_dtype
from dynops.core.errors import Error, FileError
from dynops.io import npy
from dynops.io.recording import BLOCK_SAMPLES, Recording, as_floats

STANDARD_INPUT = Path("-")
MAX_CHANNELS = 1024  # libsndfile's


@contextlib.contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """The contents decide the format, never the name."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(_seekable(path))
            is_array = file.read(len(npy.NPY_MAGIC)) == npy.NPY_MAGIC
            file.seek(0)
            recording = _array(file) if is_array else _sound(path, file, stack)
        except Error:
            raise
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise FileError(f"cannot read {path}: {error}.") from None
        yield recording


@contextlib.contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    """Most formats need to seek, so a pipe goes to a temporary file first."""
    if path == STANDARD_INPUT and sys.stdin.isatty():
        raise FileError("'-' reads standard input, but nothing is piped to it.")
    with contextlib.ExitStack() as stack:
        file = (
            sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb", 0))
        )
        if path == STANDARD_INPUT or not file.seekable():
            source, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file)
            file.flush()
            file = stack.enter_context(open(file.fileno(), "rb", 0, closefd=False))
            file.seek(0)
        yield file


def _sound(path: Path, file: IO[bytes], stack: contextlib.ExitStack) -> Recording:
    from dynops.io.decoding import decode  # its libraries are slow to import

    return decode(path, file, stack)


def _array(file: IO[bytes]) -> Recording:
    def mapped() -> Array:
        """Anew for each block, so that the pages which are done with do not stay resident."""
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
    if recording.channels is None:
        return recording
    return replace(recording, channels=None, blocks=(block.mean(0) for block in recording.blocks))


def resampled(recording: Recording, rate: int) -> Recording:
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
