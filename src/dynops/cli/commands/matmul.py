"""`dynops matmul`."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

import dynops
from dynops.cli.io.matrices import (
    DecimalOption,
    DtypeOption,
    Real,
    SkipOption,
    read_array,
    split_name,
)
from dynops.cli.io.outputs import ExplainOption, JsonOption, check_output, show_json, writing
from dynops.core.errors import FileError, warn


def matmul(
    a: Annotated[Path, Argument(help="The left operand: .npy, .npz, CSV or text.")],
    b: Annotated[Path, Argument(help="The right operand.")],
    transpose_a: Annotated[bool, Option("--transpose-a", help="Transpose A first.")] = False,
    transpose_b: Annotated[bool, Option("--transpose-b", help="Transpose B first.")] = False,
    dtype: DtypeOption = None,
    decimal: DecimalOption = None,
    skip_rows: SkipOption = 0,
    out_dtype: Annotated[Real | None, Option(help="Round the result to this.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the result as .npy, not print it.")
    ] = None,
    explain: ExplainOption = False,
    as_json: JsonOption = False,
) -> None:
    """The matrix product of two arrays."""
    if output:
        check_output(output, "-o", [".npy"], [split_name(path)[0] for path in (a, b)])
    operands = [read_array(path, dtype, decimal, skip_rows) for path in (a, b)]
    for path, array in zip((a, b), operands, strict=True):
        if array.dtype.kind in "biu":
            raise FileError(f"{path} holds {array.dtype}. Pass --dtype float64, or another float.")
    if dtype and all(array.dtype.name != dtype for array in operands):
        warn("--dtype has no effect: it is for text, raw and integer files.")
    plan = dynops.plan(
        "matmul", *operands, transpose_a=transpose_a, transpose_b=transpose_b, out_dtype=out_dtype
    )
    if explain:
        typer.echo(plan.explain(), err=as_json)
    start = time.perf_counter()
    product = plan.run(*operands)
    milliseconds = 1e3 * (time.perf_counter() - start)
    typer.echo(f"{product.shape} {product.dtype}, in {milliseconds:.2f} ms", err=as_json)
    if output:
        with writing(output) as stream:
            np.save(stream, product)
    if as_json:
        show_json(product.shape, output, product=product)
    else:
        typer.echo(f"wrote {typer.format_filename(output)}" if output else product)
