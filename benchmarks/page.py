"""Writes the latest figures into the tables of the manual and the README, and their pictures."""

import statistics
from collections import Counter
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import matplotlib.figure

import dynops
from benchmarks import manual
from benchmarks.figures import Figure, latest
from benchmarks.manual import shown
from benchmarks.sweep_page import distribution, draw_sweep, worst
from dynops.core.device import host_device

PEERS = "numpy", "torch", "librosa", "scipy", "jax", "numba"
AHEAD, BEHIND = "#2a6f97", "#c8553d"
WITH_CASES_AS_COLUMNS = {"lone_matrix": "Call", "logdet_accuracy": "Matrices"}  # and their titles
CPU_NAMES = {"znver": "AMD Zen ", "icelake-server": "an Intel Ice Lake Xeon"}  # from LLVM's

# The README's rows: what it calls the work, and the table and row that measure it.
HEADLINES = {
    "A step of 10,000 Kalman filters, by `vectorize`": ("steps", "Kalman step"),
    "An EM step of Gaussian mixtures, by `vectorize`": ("steps", "EM step"),
    "`inv`, `solve` and `cholesky`, batches up to 8 x 8": (
        "operators",
        "Inverses, factors and solutions, n ≤ 8",
    ),
    "`svd`, batches from 3 x 3 to 64 x 64": ("decompositions", "`svd`"),
    "`svd`, one lone matrix": ("lone_matrix", "`svd`"),
    "Whisper's log-mel features": ("operators", "Whisper's `log_mel`"),
    "A data loader's item, from FLAC through reverb to `fbank`": (
        "signals",
        "A loader's item: FLAC, speed, reverb and `fbank`",
    ),
    "`fft`, batches of complex signals": ("signals", "`fft`, batches"),
    "A language model's token, in float32": ("jobs", "Transformers in float32, a token"),
    "`matmul`, large, in float32": ("operators", "`matmul`, large, float32"),
}


def rows_of(table: str) -> dict[str, list[Figure]]:
    rows: dict[str, list[Figure]] = {}
    for figure in latest():
        if figure.table == table:
            rows.setdefault(figure.row, []).append(figure)
    return rows


def mean_lead(cases: list[Figure]) -> float:
    return statistics.geometric_mean(case.lead for case in cases)


def usual_peer(cases: list[Figure]) -> str:
    return Counter(case.peer.partition(", ")[0] for case in cases).most_common(1)[0][0]


def summary(cases: list[Figure]) -> str:
    if cases[0].text:
        return cases[0].text
    least = min(case.lead for case in cases)
    return f"{usual_peer(cases)} | {shown(mean_lead(cases))} | {shown(least)}"


def by_row(rows: dict[str, list[Figure]]) -> str:
    """Write a table that has a line for each row, which sums up its cases."""
    is_race = not next(iter(rows.values()))[0].text
    races = "| Work | Compared with | Speed-up | Worst case |\n|---|---|--:|--:|\n"
    header = races if is_race else "| Measure | Result |\n|---|--:|\n"
    return header + "".join(f"| {row} | {summary(cases)} |\n" for row, cases in rows.items())


def with_targets(figures: list[Figure]) -> str:
    """Write a table that has a line for each case, with its target."""
    if figures[0].text:
        header = "| Measure | Result | Target |\n|---|--:|--:|\n"
        return header + "".join(f"| {x.row} | {x.text} | {x.target} |\n" for x in figures)
    header = (
        "| Work | ms | Copy, ms | Compared with | Speed-up | Target |\n|---|--:|--:|---|--:|--:|\n"
    )
    return header + "".join(
        f"| {x.row}: {x.case} | {1e3 * x.seconds:.3g} | {1e3 * x.floor:.2g} "
        f"| {x.peer} | {shown(x.lead)} | {x.target} |\n"
        for x in figures
    )


def by_case(title: str, rows: dict[str, list[Figure]]) -> str:
    """Write a table with a column for each case. A race gives our microseconds, and the peer's."""
    cases = [*dict.fromkeys(x.case for figures in rows.values() for x in figures)]
    lines = [[title, *(case.removeprefix("lone ") for case in cases)]]
    lines.append(["---", *["--:"] * len(cases)])
    for row, figures in rows.items():
        cells = {
            x.case: x.text or f"{shown(1e6 * x.seconds)} ({shown(1e6 * x.seconds * x.lead)})"
            for x in figures
        }
        lines.append([row, *(cells.get(case, "") for case in cases)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def headlines() -> str:
    """Write the README's table, with the wins first. Empty unless all of it has been measured."""
    works = {work: rows_of(table).get(row, []) for work, (table, row) in HEADLINES.items()}
    if not all(works.values()):
        return ""
    ranked = dict(sorted(works.items(), key=lambda pair: -mean_lead(pair[1])))
    return f"{by_row(ranked)}\nMeasured on {machine()}.\n"


def machine() -> str:
    name = host_device().name
    for old, new in CPU_NAMES.items():
        name = name.replace(old, new)
    return f"{dynops.get_num_threads()} cores of {name}"


def written(table: str) -> str:
    """The text of a table, which is empty if it has not been measured."""
    if table == "headlines":
        return headlines()
    if table == "machine":
        versions = ", ".join(
            f"{name} {version(name).partition('+')[0]}" for name in filter(find_spec, PEERS)
        )
        return f"Measured on {machine()}, with {versions}.\n"
    if table in ("sweep", "losses") and (rows := rows_of("sweep")):
        return (distribution if table == "sweep" else worst)(rows)
    if not (rows := rows_of(table)):
        return ""
    if table in WITH_CASES_AS_COLUMNS:
        return by_case(WITH_CASES_AS_COLUMNS[table], rows)
    if (figures := [case for cases in rows.values() for case in cases])[0].target:
        return with_targets(figures)
    return by_row(rows)


def draw(rows: dict[str, list[Figure]], path: Path) -> None:
    leads = [*map(mean_lead, rows.values())]
    figure = matplotlib.figure.Figure(figsize=(8.5, 1 + len(rows) / 5), layout="constrained")
    panel, titles = figure.subplots(), [row.replace("`", "") for row in rows]
    colours = [AHEAD if lead >= 1 else BEHIND for lead in leads]
    bars = panel.barh(titles, [lead - 1 for lead in leads], left=1, color=colours)
    for bar, lead, cases in zip(bars, leads, rows.values(), strict=True):
        height, label = bar.get_center()[1], f"{shown(lead)} ({usual_peer(cases)})"
        panel.text(1.04 * max(lead, 1), height, label, verticalalignment="center")
        panel.plot(min(case.lead for case in cases), height, "|", color=BEHIND, markeredgewidth=3)
    panel.set(xscale="log", xlim=(min(0.5, 0.9 * min(leads)), 3.5 * max(leads)))
    panel.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], map(str, ticks))
    panel.minorticks_off()
    panel.set_xlabel(f"Speed-up on {machine()}.\nA red mark is the worst case.")
    panel.axvline(1, color="black", linewidth=0.8)
    panel.margins(y=0.02)
    panel.invert_yaxis()
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    for page in (manual.DOCS / "performance.md", manual.DOCS.parent / "README.md"):
        manual.fill(page, written)
    if jobs := rows_of("steps") | rows_of("jobs"):
        draw(jobs, manual.WRITTEN_DOCS / "overview.png")
    if sweep := rows_of("sweep"):
        draw_sweep(sweep, machine(), manual.WRITTEN_DOCS / "sweep.png")


if __name__ == "__main__":
    main()
