"""`dynops verify --mutate`: which planted bugs the cases that passed would have caught."""

import time
from collections import Counter

import typer

from dynops.cli.commands.verify_coverage import CoverageReport
from dynops.cli.io.terminal import progress
from dynops.core.errors import show_count
from dynops.kit.verify.mutants import Fate, Hunt, mutants_of
from dynops.kit.verify.verifier import Verifier

TITLES = {
    "tolerated": "These survived, though they change a result. It stays within the tolerance:",
    "unseen": "These survived, and changed no result. Each is harmless, or needs its own case:",
}


def show_mutants(verifier: Verifier, report: CoverageReport, deadline: float) -> None:
    """Try each mutant on the cases that were compared, and list those that survive."""
    assert report.coverage
    lines = {site.place for site in report.coverage.sites}
    mutants = mutants_of(report.coverage.functions, lines)
    hunt, fates = Hunt(verifier, report.coverage, report.compared), list[Fate]()
    with progress("Mutating", len(mutants), is_logged=True) as advance:
        for mutant in mutants:
            if time.monotonic() > deadline:
                typer.echo(f"The budget ran out after {len(fates)} of {len(mutants)} mutants.")
                break
            fates.append(hunt.fate_of(mutant))
            advance(1)
    for kind, title in TITLES.items():
        if survivors := [x for x, fate in zip(mutants, fates, strict=False) if fate == kind]:
            typer.echo(title)
            for mutant in survivors:
                typer.echo(f'  File "{mutant.place.file}", line {mutant.place.line}\n    {mutant}')
    counts = Counter(fates)
    changing = counts["caught"] + counts["tolerated"]
    typer.echo(
        f"Caught {counts['caught']} of the {show_count(changing, 'mutant')} that changed a result. "
        f"{counts['unseen']} more changed none, and {counts['invalid']} did not compile."
    )
