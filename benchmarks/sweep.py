"""Random calls against PyTorch: `python -m benchmarks.sweep [--seed N] [--calls N] [FAMILY ...]`.

`sweep_calls.py` says how they are drawn. Each family's worst are listed, with their strategies.
"""

import argparse
import statistics
from functools import partial

import torch

import dynops
from benchmarks.figures import OURS, Figure, keep
from benchmarks.sweep_calls import FAMILIES, HALVES, Case, cases
from benchmarks.timing import race, sprint

PEER = "PyTorch"
DOUBTED = 1.0  # a call with a lower lead is timed again, at length
LISTED = 12


def check(case: Case, ours: object, theirs: object) -> None:
    found, expected = (case.compared(x).to(torch.complex128) for x in (ours, theirs))
    tolerance = 3e-2 if case.dtype in HALVES else 1e-3
    if (
        found.shape != expected.shape
        or not (found - expected).norm() <= tolerance * expected.norm()
    ):
        raise SystemExit(f"{case.operator} of {case.title}, {case.dtype}: the results differ")


def strategy_of(case: Case, arguments: list[object]) -> str:
    return repr(dynops.plan(case.operator, *arguments, **case.options)).split("strategy ")[-1][:-1]


def measure(family: str, case: Case) -> Figure:
    arguments = case.arguments()
    calls = {
        OURS: partial(getattr(dynops, case.operator), *arguments, **case.options),
        PEER: partial(case.peer, *arguments),
    }
    check(case, calls[OURS](), calls[PEER]())
    seconds = sprint(calls)
    if seconds[PEER] < DOUBTED * seconds[OURS]:
        seconds = race(calls, rounds=3)
    title = f"`{case.operator}`, {str(case.dtype).removeprefix('torch.')} {case.title}"
    lead = seconds[PEER] / seconds[OURS]
    return Figure("sweep", family, title, strategy_of(case, arguments), seconds[OURS], PEER, lead)


def report(family: str, figures: list[Figure]) -> None:
    leads = [figure.lead for figure in figures]
    print(
        f"{family}: {len(leads)} calls, geometric mean {statistics.geometric_mean(leads):.2f}; "
        + ", ".join(f"{sum(x < limit for x in leads)} under {limit}" for limit in (1, 0.8, 0.6))
    )
    for x in sorted(figures, key=lambda figure: figure.lead)[:LISTED]:
        print(f"{x.lead:6.2f} {1e6 * x.seconds:7.0f} us  {x.case}  ({x.text})", flush=True)


def arguments_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, help="how many to draw of each family")
    return parser


def main() -> None:
    parser = arguments_parser(__doc__)
    parser.add_argument("families", nargs="*", help=", ".join(FAMILIES))
    given = parser.parse_args()
    # Not the other way round: setting PyTorch's threads breaks its batched LU on MKL.
    dynops.set_num_threads(torch.get_num_threads())
    for family in given.families or FAMILIES:
        figures = [measure(family, case) for case in cases(family, given.seed, given.calls)]
        report(family, figures)
        keep(*figures, anew=True)


if __name__ == "__main__":
    main()
