"""Where every benchmark puts its figures: on the screen, and in a file for `benchmarks.page`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks import trial
from benchmarks.timing import ROUNDS, Contender, race

FILE = Path(trial.FOLDER or Path(__file__).parent.parent / "build", "figures.jsonl")
OURS, FLOOR = "dynops", "floor"  # among contenders; the others are peers


class Figure(NamedTuple):
    table: str  # of the page
    row: str  # which sums up all its cases
    case: str = ""
    text: str = ""  # for one that is no race; in the sweep, the strategy
    seconds: float = 0
    peer: str = ""  # the fastest
    lead: float = 0  # its time over ours
    floor: float = 0  # seconds, if it was measured
    target: str = ""  # for the lead or the text


def keep(*figures: Figure, anew: bool = False) -> None:
    """Add figures to the file. With `anew`, they replace all the cases of their row."""
    FILE.parent.mkdir(exist_ok=True)
    FILE.touch()
    others = [x for x in latest() if not (anew and x[:2] == figures[0][:2])]
    FILE.write_text("".join(f"{json.dumps(figure)}\n" for figure in (*others, *figures)))


def latest() -> list[Figure]:
    """A case that was measured again keeps its place."""
    figures = (Figure(*json.loads(line)) for line in FILE.read_text().splitlines())
    return [*{figure[:3]: figure for figure in figures}.values()]


def _beside(target: str) -> str:
    return f"; target {target}" if target else ""


def state(table: str, row: str, text: str, target: str = "", case: str = "") -> None:
    """Print and keep a figure that is no race."""
    print(f"{row}{case and ', '}{case}: {text}{_beside(target)}", flush=True)
    keep(Figure(table, row, case, text, target=target))


def rank(
    table: str, row: str, case: object, seconds: Mapping[str, float], target: str = ""
) -> None:
    peer = min((name for name in seconds if name not in (OURS, FLOOR)), key=seconds.__getitem__)
    lead = seconds[peer] / seconds[OURS]
    times = ", ".join(f"{name} {1e3 * time:.3g}" for name, time in seconds.items())
    print(f"{lead:6.2f}  {row}: {case}  (ms: {times}){_beside(target)}", flush=True)
    keep(
        Figure(table, row, str(case), "", seconds[OURS], peer, lead, seconds.get(FLOOR, 0), target)
    )


def compete(
    table: str, row: str, case: object, calls: Mapping[str, Contender], rounds: int = ROUNDS
) -> None:
    rank(table, row, case, race(calls, rounds))
