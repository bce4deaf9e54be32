"""Reading a regular WAV file directly, since NumPy converts samples faster than libsndfile."""

import struct
from collections.abc import Iterator

import numpy as np

from dynops.core.dtypes import Array
from dynops.io.files import Contents
from dynops.io.recording import BLOCK_SAMPLES, MAX_CHANNELS, Recording, as_floats

# By the format's tag and the bits in a sample. Three bytes are read as the top of four.
DTYPES = {(1, 8): "u1", (1, 16): "<i2", (1, 24): "<i4", (1, 32): "<i4", (3, 32): "<f4"}
EXTENSIBLE = 0xFFFE  # a tag which says that the real one follows
FORMAT = struct.Struct("<HHI4xHH8xH")  # tag, channels, rate, bytes in a frame, bits, the real tag
MOST_CHUNKS = 16  # before the samples


def open_regular(contents: Contents) -> Recording | None:
    """Open a WAV file of plain samples whose sizes are all right, or else return None."""
    if contents.read(0, 12) != b"RIFF%bWAVE" % ((contents.size - 8) % 2**32).to_bytes(4, "little"):
        return None
    place, chunks = 12, dict[bytes, tuple[int, int]]()
    for _ in range(MOST_CHUNKS):
        header = contents.read(place, 8)
        size = int.from_bytes(header[4:], "little")
        chunks[header[:4]] = place + 8, size
        place += 8 + size + size % 2
        if header[:4] == b"data":
            break
    (format_at, format_size), (first, size) = (chunks.get(n, (0, 0)) for n in (b"fmt ", b"data"))
    fields = contents.read(format_at, min(format_size, FORMAT.size)).ljust(FORMAT.size, b"\0")
    tag, channels, rate, step, bits, real_tag = FORMAT.unpack(fields)
    dtype = DTYPES.get((real_tag if tag == EXTENSIBLE else tag, bits))
    if dtype and channels > MAX_CHANNELS:
        raise OSError(f"it has {channels} channels, but the limit is {MAX_CHANNELS}")
    is_plain = channels > 0 and 0 < rate < 2**31 and 8 * step == channels * bits
    if not (dtype and is_plain and step <= size <= contents.size - first < 2**32):
        return None
    length, most = size // step, BLOCK_SAMPLES // channels
    width, spare = bits // 8, int(bits == 24)

    def read(start: int, stop: int) -> Iterator[Array]:
        for frame in range(start, stop := min(stop, length), most):
            count = min(most, stop - frame)
            data = contents.read(first + frame * step - spare, count * step + spare)
            if len(data) < count * step + spare:
                raise OSError("it became shorter while it was read")
            stored: Array = np.ndarray((channels, count), dtype, data, 0, (width, step))
            block = as_floats(stored & -256 if spare else stored)
            yield block if channels > 1 else block[0]

    return Recording(rate, channels if channels > 1 else None, length, read, np.dtype(np.float32))
