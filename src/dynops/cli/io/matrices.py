"""Reading an array from `.npy`, `.npz` or text, and the options that steer it."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Option

from dynops.cli.io.matrix_text import parse_matrix
from dynops.core.dtypes import Array, as_dtype, complex_dtype, compute_dtype
from dynops.core.errors import FileError
from dynops.core.files import file_errors
from dynops.io import npy

RAW_HALF = np.dtype("V2")  # how `numpy.save` stores bfloat16


Real = Literal["float16", "bfloat16", "float32", "float64"]
Decimal = Literal["point", "comma"]
DtypeOption = Annotated[Real | None, Option(help="How to read text, integers or saved bfloat16.")]
DecimalOption = Annotated[Decimal | None, Option(help="The decimal mark in text, if in doubt.")]
SkipOption = Annotated[int, Option(min=0, help="Lines to skip at the top of a text file.")]


def split_name(path: Path) -> tuple[Path, str | None]:
    """Split `data.npz:weights` into the archive's path and the array's name, if there is one."""
    stem, colon, name = path.name.partition(".npz:")
    return (path.with_name(f"{stem}.npz"), name) if colon else (path, None)


def read_array(
    path: Path, dtype: str | None = None, decimal: str | None = None, skip_rows: int = 0
) -> Array:
    """Read an array. `dtype` is for text, integers and raw 2-byte records, and not for floats."""
    array, is_text = _read(path, decimal, skip_rows)
    if array.dtype == RAW_HALF:
        if dtype != "bfloat16":
            raise FileError(
                f"{path} holds raw 2-byte records, which is how NumPy saves bfloat16. "
                "If that is what they are, pass --dtype bfloat16."
            )
        return array.view(as_dtype("bfloat16"))
    if dtype is None or not (is_text or array.dtype.kind in "biu"):
        return array
    real = as_dtype(dtype)
    with np.errstate(over="ignore"):
        cast = array.astype(complex_dtype(compute_dtype(real)) if array.dtype.kind == "c" else real)
    if (np.isinf(cast) != np.isinf(array)).any():
        raise FileError(f"{path} has values that are too large for --dtype {dtype}.")
    return cast


def _read(path: Path, decimal: str | None, skip_rows: int) -> tuple[Array, bool]:
    """Read a file's array, and say whether it was text.

    The contents decide the format, but a damaged file with NumPy's suffix is not taken for text.
    """
    source, name = split_name(path)
    with file_errors("read", source, ValueError), open(source, "rb") as file:
        start = file.peek(len(npy.NPY_MAGIC))
        if start.startswith(npy.ZIP_MAGIC + b"\3") or source.suffix == ".npz":
            return npy.load_npz(file, name), False
        if start.startswith(npy.NPY_MAGIC) or source.suffix == ".npy":
            return npy.map_npy(file), False
        mark = decimal and {"point": ".", "comma": ","}[decimal]
        return parse_matrix(file.read(), mark, skip_rows), True
