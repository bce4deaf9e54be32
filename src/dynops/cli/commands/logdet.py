"""`dynops logdet`."""

import time
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
import typer
from typer import Argument, Option

import dynops
from dynops.cli.io.matrices import DecimalOption, DtypeOption, SkipOption, read_array, split_name
from dynops.cli.io.outputs import ExplainOption, JsonOption, check_output, show_json, writing
from dynops.core.dtypes import Array

SHOWN_ROWS = 20


def logdet(
    file: Annotated[Path, Argument(help="Matrices as .npy or .npz, or one as CSV or text.")],
    dtype: DtypeOption = None,
    decimal: DecimalOption = None,
    skip_rows: SkipOption = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save signs and logs: .npz, .npy or .csv.")
    ] = None,
    explain: ExplainOption = False,
    as_json: JsonOption = False,
) -> None:
    """The sign of each matrix's determinant, and the log of its absolute value."""
    if output:
        check_output(output, "-o", WRITERS, [split_name(file)[0]])
    a = read_array(file, dtype, decimal, skip_rows)
    plan = dynops.plan("slogdet", a)
    if explain:
        typer.echo(plan.explain(), err=as_json)
    start = time.perf_counter()
    sign, log = plan.run(a)
    typer.echo(f"{a.shape} {a.dtype}, in {1e3 * (time.perf_counter() - start):.2f} ms", err=True)
    if output:
        with writing(output) as stream:
            WRITERS[output.suffix.lower()](stream, sign, log)
    if as_json:
        show_json(log.shape, output, sign=sign, logabsdet=log)
        return
    for index, _ in zip(np.ndindex(log.shape), range(SHOWN_ROWS), strict=False):
        place = f"{list(index)} " if index else ""
        typer.echo(f"{place}sign {sign[index]:.7g}, log {log[index]!s}")
    if log.size > SHOWN_ROWS:
        typer.echo(f"and {log.size - SHOWN_ROWS} more{'' if output else '; -o saves them all'}")
    if output:
        typer.echo(f"wrote {typer.format_filename(output)}")


def _write_csv(stream: BinaryIO, sign: Array, log: Array) -> None:
    stream.write(b"sign,logabsdet\n")
    stream.writelines(f"{s!s},{x!s}\n".encode() for s, x in zip(sign.flat, log.flat, strict=True))


WRITERS = {
    ".npz": lambda stream, sign, log: np.savez(stream, sign=sign, logabsdet=log),
    ".npy": lambda stream, sign, log: np.save(stream, np.stack([sign, log])),
    ".csv": _write_csv,
}
