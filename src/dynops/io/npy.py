"""Reading NumPy's `.npy` and `.npz` files, without trusting their headers. Raises ValueError."""

import io
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from typing import IO, Literal

import numpy as np
from numpy.lib import format as npy

from dynops.core import limits
from dynops.core.dtypes import Array, DType
from dynops.core.errors import show_bytes

NPY_MAGIC, ZIP_MAGIC = npy.MAGIC_PREFIX, b"PK"
MAX_HEADER_BYTES = 1 << 14
DAMAGE = (TypeError, SyntaxError, OverflowError, RecursionError, tokenize.TokenError)
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class Truncated(ValueError):
    """A file ends before the array that its header describes."""


def map_npy(file: IO[bytes]) -> Array:
    """Map a `.npy` file into memory, read-only, without loading it."""
    shape, order, dtype = _header(file, os.fstat(file.fileno()).st_size)
    if not math.prod(shape) * dtype.itemsize:
        return np.empty(shape, dtype)
    return np.memmap(file, dtype, "r", file.tell(), shape, order)


def load_npz(file: IO[bytes], name: str | None) -> Array:
    """Load the array of that name from a `.npz` file, or with no name its only array."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = [m.removesuffix(".npy") for m in archive.namelist() if m.endswith(".npy")]
            if not names:
                raise ValueError("it holds no arrays. If it is a spreadsheet, save it as CSV")
            if name not in names and (name is not None or len(names) > 1):
                raise ValueError(f"it holds {', '.join(map(repr, names))}. Choose with FILE:NAME")
            member = archive.getinfo(f"{name or names[0]}.npy")
            if member.file_size > limits.usable_memory():
                raise ValueError(f"its {show_bytes(member.file_size)} do not fit in memory")
            with archive.open(member) as stream:
                shape, order, dtype = _header(stream, member.file_size)
                return np.ndarray(shape, dtype, stream.read(), order=order)
    except (*ZIP_DAMAGE, TypeError) as error:
        raise ValueError(f"the archive is damaged ({error})") from None


def _header(file: IO[bytes], present: int) -> tuple[tuple[int, ...], Literal["C", "F"], DType]:
    """Read and check the shape, order and dtype of an array whose file has `present` bytes.

    NumPy would allocate whatever length a header claims, before it applies its own limit.
    """
    head = io.BytesIO(file.read(MAX_HEADER_BYTES))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of old headers, but reads them
            is_version_1 = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, by_column, dtype = read_header(head)
    except (*DAMAGE, ValueError) as error:
        raise ValueError(f"its header is damaged ({error})") from None
    file.seek(head.tell())
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    if not all(0 <= length < 2**62 for length in shape):
        raise ValueError(f"its header is damaged (shape {shape})")
    needed = math.prod(shape) * dtype.itemsize
    if needed > present - file.tell():
        raise Truncated(
            f"shape {shape} needs {show_bytes(needed)}, but there are only "
            f"{show_bytes(present)}; it may be truncated"
        )
    return shape, "F" if by_column else "C", dtype
