"""Reading an array from `.npy`, `.npz` or text, and the options that steer it."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from dynops.cli.io.matrix_text import parse_matrix
from dynops.core.dtypes import Array, as_dtype, complex_dtype, compute_dtype
from dynops.core.errors import FileError
from dynops.io import npy

RAW_HALF = np.dtype("V2")  # how `numpy.save` stores bfloat16


class Real(StrEnum):
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


DtypeOption = Annotated[Real | None, Option(help="How to read text, integers or saved bfloat16.")]
DecimalOption = Annotated[Decimal | None, Option(help="The decimal mark in text, if in doubt.")]
SkipOption = Annotated[int, Option(min=0, help="Lines to skip at the top of a text file.")]


def split_name(path: Path) -> tuple[Path, str | None]:
    """`data.npz:weights` names one array in an archive."""
    stem, colon, name = path.name.partition(".npz:")
    return (path.with_name(f"{stem}.npz"), name) if colon else (path, None)


def read_array(
    path: Path, dtype: str | None = None, decimal: str | None = None, skip_rows: int = 0
) -> Array:
    """`dtype` is for text, integers and raw 2-byte records; saved floats keep their own."""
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
    real = as_dtype(str(dtype))
    with np.errstate(over="ignore"):
        cast = array.astype(complex_dtype(compute_dtype(real)) if array.dtype.kind == "c" else real)
    if (np.isinf(cast) != np.isinf(array)).any():
        raise FileError(f"{path} has values that are too large for --dtype {dtype}.")
    return cast


def _read(path: Path, decimal: str | None, skip_rows: int) -> tuple[Array, bool]:
    """The contents decide the format. A damaged file with NumPy's suffix is not taken for text."""
    source, name = split_name(path)
    try:
        with open(source, "rb") as file:
            start = file.peek(len(npy.NPY_MAGIC))
            if start.startswith(npy.ZIP_MAGIC + b"\3") or source.suffix == ".npz":
                return npy.load_npz(file, name), False
            if start.startswith(npy.NPY_MAGIC) or source.suffix == ".npy":
                return npy.map_npy(file), False
            mark = decimal and {"point": ".", "comma": ","}[decimal]
            return parse_matrix(file.read(), mark, skip_rows), True
    except OSError as error:
        raise FileError(f"cannot read {source}: {error.strerror or error}.") from None
    except ValueError as error:
        raise FileError(f"cannot read {source}: {error}.") from None
