"""What a run of `dynops verify` has covered, and what it has not."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import typer

from dynops.cli.io.terminal import show_facts
from dynops.core.errors import CompileError, KernelError, OutOfMemoryError, show_count
from dynops.core.operator import Case
from dynops.core.spec import Spec
from dynops.kit.define.notation import show_case
from dynops.kit.verify.campaign import Campaign
from dynops.kit.verify.coverage import Coverage, Site, statements_of
from dynops.kit.verify.edges import EdgeFinder
from dynops.kit.verify.reaching import further_cases
from dynops.kit.verify.tried import axis_name, has_moved, show_values, values_tried
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.cpu.program import CPU

ALLOWANCE = 4  # a case that reaches something new may be so many times the usual limit
MOST_SHOWN = 12  # of each kind of gap
COUNTED = {
    "lines": ("line",),
    "sides of branches": ("true", "false"),
    "loops turned twice": ("turn",),
}
MISSED = {
    "true": "This condition was never true:",
    "false": "This condition was never false:",
    "turn": "This loop never turned more than once:",
}


class CoverageReport:
    """Collects the cases whose results were compared, and measures what they cover."""

    def __init__(self, finder: EdgeFinder, verifier: Verifier) -> None:
        self._finder, self._operator = finder, verifier.operator
        self.compared, self._measured = list[Case](), 0
        self._too_large = dict[Site, Case]()  # cases that reach a site, but were not verified
        self.coverage: Coverage | None = None
        if self._operator.definition and verifier.backend is CPU:
            self.coverage = Coverage(self._operator, verifier.profile, verifier.seed)

    def _measure(self) -> None:
        """Add what the latest cases reach. Those of the first dtypes go first, to compile least."""

        def dtypes(case: Case) -> list[object]:
            return [x.dtype if isinstance(x, Spec) else x for x in case.inputs]

        new, self._measured = self.compared[self._measured :], len(self.compared)
        try:
            for case in sorted(new, key=lambda case: dtypes(case) != dtypes(new[0])):
                if self.coverage:
                    self.coverage.reached |= self.coverage.gain(case)
        except CompileError as error:  # only the simulator has run it so far
            typer.echo(f"Its lines cannot be measured, since {error}")
            self.coverage = None

    def further(self, campaign: Campaign) -> Iterator[Case]:
        """Yield cases that reach something new, or that fail on the way, to be verified in turn."""
        self._measure()
        if not (coverage := self.coverage):
            return
        for case in campaign.strategies:
            with contextlib.suppress(KernelError):  # if the case is affordable, it will fail below
                known, sites = {*coverage.sites}, coverage.sites_of(case)
                if not self._finder.is_affordable(case, ALLOWANCE):
                    self._too_large |= dict.fromkeys(sites - known, case)
        for case in further_cases(campaign, coverage):
            try:
                gain = coverage.gain(case)
            except OutOfMemoryError:
                continue
            except KernelError:
                if campaign.verifier.is_beyond_reference(case):
                    continue
                gain = None
            if gain is None or (gain and self._finder.is_affordable(case, ALLOWANCE)):
                yield case
                self._measure()
            else:
                self._too_large = dict.fromkeys(gain, case) | self._too_large

    def _entry(self, case: Case) -> str:
        """A case as the author would add it to the operator."""
        return f"cases=[{show_case(self._operator.prototype, case)!r}]"

    def _show_sites(self, coverage: Coverage, tiles: str) -> None:
        """Print the counts, the branches and loops that were missed, and the lines ruled out."""
        counts = [
            f"{sum(x.event in own for x in coverage.reached)} of "
            f"{sum(x.event in own for x in coverage.sites)} {title}"
            for title, own in COUNTED.items()
        ]
        typer.echo(f"Covered: {', '.join(counts)}, and {tiles}.")
        ran = {site.place for site in coverage.reached}
        missed = sorted(x for x in coverage.missing if x.event != "line" and x.place in ran)
        for site in missed[:MOST_SHOWN]:
            typer.echo(f"{MISSED[site.event]}\n{site.place}")
        if unseen := sorted(statements_of(coverage.functions) - coverage.traced):
            listed = ", ".join(f"{Path(file).name}:{line}" for file, line in unseen[:MOST_SHOWN])
            lines = show_count(len(unseen), "line")
            typer.echo(f"Constants ruled out {lines} in every case: {listed}.")

    def _show_lines(self, campaign: Campaign | None) -> int:
        """Print the lines that never ran, with a way to reach them. Returns how many there are."""
        missing = self.coverage.missing if self.coverage else ()
        lines = sorted(site for site in missing if site.event == "line")
        if lines:
            typer.echo("These lines never ran:")
            typer.echo("\n".join(str(site.place) for site in lines[:MOST_SHOWN]))
        reaching = (self._too_large[site] for site in lines if site in self._too_large)
        for entry in dict.fromkeys(map(self._entry, reaching)):
            typer.echo(f"A case that is too large to try unasked reaches them. Add {entry}.")
        if campaign and any(site not in self._too_large for site in lines):
            typer.echo(
                "Add a case with the lengths, attributes or range of data that reach them, in the "
                f"form of {self._entry(campaign.starts[0])}. Data with a structure needs generate=."
            )
        return len(lines)

    def _show_still_axes(self, campaign: Campaign) -> int:
        """Print the axes that could have moved but never did. Returns how many there are."""
        still = {
            axis_name(self._operator, start, dimension.axes[0]): start
            for start in campaign.starts
            for dimension in campaign.relations.dimensions(start)
            if not has_moved(start, dimension.axes[0], self.compared)
        }
        for name, start in still.items():
            typer.echo(
                f"{name} never moved, since no other length was found that could be checked. Add a "
                f"case that has one, in the form of {self._entry(start)}. If it is fixed, say "
                "so in dim_range."
            )
        return len(still)

    def show(self, campaign: Campaign | None) -> str:
        """Print the coverage. After a whole campaign, return what makes it incomplete, or ""."""
        self._measure()
        if tried := values_tried(self._operator, self.compared):
            typer.echo("Tried:")
            show_facts({f"  {name}": show_values(values) for name, values in tried.items()})
        most = max((n for case in self.compared for n in self._finder.cut(case).tiles), default=0)
        tiles = f"up to {most:,} tiles in a step" if most > 1 else "never more than one tile"
        if self.coverage:
            self._show_sites(self.coverage, tiles)
        else:
            typer.echo(f"Covered: {tiles}. Lines are measured only in tile kernels on the CPU.")
        lines = self._show_lines(campaign)
        if not campaign:
            return ""
        axes = self._show_still_axes(campaign)
        gaps = [f"{show_count(lines, 'line')} never ran"] * bool(lines)
        gaps += [f"{axes} {'axes' if axes > 1 else 'axis'} never moved"] * bool(axes)
        return " and ".join(gaps)
