"""Reading an array from a `.npy` file."""

import math
import os
import tokenize
import warnings
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import FileError, show_bytes

RAW_HALF = np.dtype("V2")  # how `numpy.save` stores bfloat16


def read_array(path: Path, dtype: str | None = None) -> Array:
    """Mapped, not loaded. `dtype` is for integers and raw 2-byte records; floats keep their own."""
    array = _map(path)
    if array.dtype == RAW_HALF:
        if dtype != "bfloat16":
            raise FileError(
                f"{path} holds raw 2-byte records, which is how NumPy saves bfloat16. "
                "If that is what they are, pass --dtype bfloat16."
            )
        return array.view(as_dtype(dtype))
    if array.dtype.kind not in "biu":
        return array
    if dtype is None:
        raise FileError(f"{path} holds {array.dtype}. Pass --dtype float64, or another float.")
    with np.errstate(over="ignore"):
        converted = array.astype(as_dtype(dtype))
    if np.isinf(converted).any():
        raise FileError(f"{path} has values that are too large for --dtype {dtype}.")
    return converted


def _map(path: Path) -> Array:
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about old headers, which are read all the same
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, by_column, dtype = read_header(file)
            needed, present = math.prod(shape) * dtype.itemsize, os.fstat(file.fileno()).st_size
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            if needed > present - file.tell():
                raise ValueError(
                    f"shape {shape} needs {show_bytes(needed)}, but the file has only "
                    f"{show_bytes(present)}; it may be truncated"
                )
            if not needed:
                return np.empty(shape, dtype)
            return np.memmap(file, dtype, "r", file.tell(), shape, "F" if by_column else "C")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise FileError(f"cannot read {path} as .npy: {error}.") from None
