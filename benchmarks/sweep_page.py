"""The sweep's part of the manual: its distribution, in a table and a picture, and the worst."""

import statistics
from pathlib import Path

import matplotlib.figure

from benchmarks.figures import Figure
from benchmarks.manual import shown

LIMITS = 0.8, 0.6
WORST = 2  # calls that are listed for each family, if they lose
Rows = dict[str, list[Figure]]


def parted(rows: Rows) -> Rows:
    """Give products of halves a row of their own, since PyTorch is slow at them on many CPUs."""
    found: Rows = {}
    for family, figures in rows.items():
        for x in figures:
            is_apart = family == "Products" and "float16" in x.case
            found.setdefault("Products of halves" if is_apart else family, []).append(x)
    return dict(sorted(found.items(), key=lambda row: not row[0].startswith("Products")))


def distribution(rows: Rows) -> str:
    lines = [
        "| Family | Calls | Mean speed-up | Worst case | Under 0.8 | Under 0.6 |",
        "|---" + "|--:" * 5 + "|",
    ]
    for family, figures in parted(rows).items():
        leads = [x.lead for x in figures]
        cells = [family, len(leads), shown(statistics.geometric_mean(leads)), shown(min(leads))]
        cells += [sum(lead < limit for lead in leads) for limit in LIMITS]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join([*lines, ""])


def worst(rows: Rows) -> str:
    losers = (sorted(figures, key=lambda x: x.lead)[:WORST] for figures in parted(rows).values())
    lines = [
        f"| {x.case} | {x.text} | {1e6 * x.seconds:.0f} | {shown(x.lead)} |\n"
        for figures in losers
        for x in figures
        if x.lead < 1
    ]
    return "".join(["| Call | Strategy | us | Speed-up |\n|---|---|--:|--:|\n", *lines])


def draw_sweep(rows: Rows, machine: str, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(8.5, 4), layout="constrained")
    panel = figure.subplots()
    for family, figures in parted(rows).items():
        panel.ecdf([x.lead for x in figures], label=family)
    panel.axvspan(0.1, 1, color="black", alpha=0.07, linewidth=0)
    panel.set(xscale="log", xlim=(0.1, 100), ylim=(0, 1), ylabel="Share of calls below it")
    panel.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100], map(str, ticks))
    panel.minorticks_off()
    panel.set_xlabel(f"Times as fast as PyTorch, on {machine}")
    panel.legend(frameon=False, loc="lower right")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
