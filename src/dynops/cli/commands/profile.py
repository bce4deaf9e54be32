"""`dynops profile`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer
from typer import Option

from dynops.cli.commands.options import CaseOption, DeviceOption, OperatorArgument, timing_setup
from dynops.cli.io.outputs import JsonOption, check_output, writing
from dynops.cli.io.plot import SUFFIXES
from dynops.cli.io.terminal import progress, show_table
from dynops.runtime.cpu.threads import get_num_threads

if TYPE_CHECKING:
    from dynops.kit.perf.profile import Measurement

DEFAULT_SHAPES = 12
STEADY_WITHIN = 0.10  # of the median rate


def profile(
    source: OperatorArgument,
    case: CaseOption = None,
    shapes: Annotated[
        int | None,
        Option(
            min=1, max=1000, help="How many to sweep round each case. Default: 12; with --case, 1."
        ),
    ] = None,
    as_json: JsonOption = False,
    plot: Annotated[Path | None, Option(help="Draw it: .png, .svg, .pdf or .jpg.")] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Time an operator over a sweep of shapes, beside the machine's limits."""
    from dynops.kit.perf import profile as kit

    if plot:
        check_output(plot, "--plot", SUFFIXES, [])
    operator, backend, centres = timing_setup(source, case, device)
    centres, count = (centres, shapes or 1) if case else (centres[:1], shapes or DEFAULT_SHAPES)
    cases = [each for centre in centres for each in kit.sweep(operator, centre, count)]
    with progress("Timing", len(cases)) as advance:
        rows = kit.profile(operator, cases, advance, backend)
    steady = sum(abs(row.from_median) <= STEADY_WITHIN for row in rows)
    if as_json:
        facts = {
            "operator": operator.name,
            "device": backend.name,
            "threads": get_num_threads(),
            "steady": steady == len(rows),
        }
        typer.echo(json.dumps(facts | {"rows": [*map(dataclasses.asdict, rows)]}, indent=2))
    else:
        _show(rows)
        is_cpu = backend.kind == "cpu"
        where = f"{get_num_threads()} threads" if is_cpu else backend.name
        peak = "FMA" if is_cpu else "arithmetic"
        typer.echo(
            f"{steady} of {len(rows)} shapes are within {STEADY_WITHIN:.0%} of the median rate, on "
            f"{where}.\nThe roofline is the slower of the {peak} peak and a copy "
            "of the same bytes, both measured now."
        )
    if plot:
        with writing(plot) as file:
            _draw(operator.name, rows, file, plot.suffix)
        typer.echo(f"wrote {typer.format_filename(plot)}", err=as_json)


def _show(rows: Sequence[Measurement]) -> None:
    steps = [*dict.fromkeys(name for row in rows for name in row.step_seconds)]

    def cells(row: Measurement) -> list[object]:
        by_step = (1e3 * row.step_seconds[s] if s in row.step_seconds else "" for s in steps)
        shares = f"{row.roofline_share:.0%} of {row.bound}", f"{row.from_median:+.0%}"
        return [row.case, 1e3 * row.seconds, *by_step, row.gflops, row.gbytes_per_second, *shares]

    times = ["ms", *(f"{name} ms" for name in steps)]
    show_table(["case", *times, "GFLOP/s", "GB/s", "roofline", "from median"], map(cells, rows))


def _draw(name: str, rows: Sequence[Measurement], file: BinaryIO, suffix: str) -> None:
    """Plot each case's share of the roofline, and its distance from the median rate."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 1.5 + 0.3 * min(len(rows), 100)), dpi=120, layout="constrained")
    share, spread = figure.subplots(1, 2, sharey=True)
    places = range(len(rows))
    bars = share.barh(places, [100 * row.roofline_share for row in rows])
    rates = [
        f"{r.gflops:.3g} GFLOP/s" if r.bound == "compute" else f"{r.gbytes_per_second:.3g} GB/s"
        for r in rows
    ]
    share.bar_label(bars, rates, padding=3, fontsize=8)
    share.axvline(100, color="grey", linestyle=":")
    share.margins(x=0.2)
    share.set_yticks(places, [row.case for row in rows], fontsize=8, parse_math=False)
    share.set(xlabel="Share of the roofline (%)", ylim=(len(rows) - 0.4, -0.6))
    spread.axvspan(-100 * STEADY_WITHIN, 100 * STEADY_WITHIN, color="tab:green", alpha=0.15)
    spread.plot([100 * row.from_median for row in rows], places, "o")
    spread.set_xlabel("From the median rate (%)")
    figure.suptitle(name)
    figure.savefig(file, format=suffix.lower().removeprefix("."))
