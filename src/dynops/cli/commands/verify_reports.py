"""Running the checks of `dynops verify`, and printing its failures and its verdict."""

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

import typer

from dynops.cli.commands.verify_coverage import CoverageReport
from dynops.cli.commands.verify_tables import show_errors, show_load
from dynops.cli.io.case_tables import TableCase
from dynops.cli.io.terminal import progress
from dynops.core.errors import (
    BeyondReferenceError,
    DeviceLimitError,
    Error,
    KernelError,
    show_count,
)
from dynops.core.operator import Case
from dynops.kit.define.notation import show_case
from dynops.kit.verify import samples, shrinking
from dynops.kit.verify.calls import checked
from dynops.kit.verify.campaign import Campaign
from dynops.kit.verify.edges import EdgeFinder
from dynops.kit.verify.patterns import NOT_FINITE, PATTERNS
from dynops.kit.verify.simulation import Simulation
from dynops.kit.verify.verifier import Failure, Verifier
from dynops.runtime.cpu.program import CPU

CHECKED_IN_FULL = 8  # after the seed cases, one in so many; the others get the brief check
PASSED, FAILED, INCOMPLETE = 0, 1, 3  # exit codes. 2 is for a mistake in the command
NOTHING_FINITE = (
    "FAILED: the reference gave nothing but NaN and infinity. Give the operator ranges=."
)
NOTHING_COMPARED = (
    "FAILED: nothing was compared. In NumPy, the function raised or gave only NaN and infinity on "
    "all the data that was tried. Give ranges that suit it, as in --case 'x=float32[40,3]@5..9'."
)


class Session:
    """One run of `dynops verify`: it checks cases, prints failures, and counts what passed."""

    def __init__(self, verifier: Verifier, finder: EdgeFinder, words: list[str], seconds: float):
        """`words` are the arguments that repeat the run, and `seconds` are its budget."""
        self.verifier, self.operator, self._finder = verifier, verifier.operator, finder
        self.report, self._command = CoverageReport(finder, verifier), ["dynops", "verify", *words]
        self._counts, self._start = Counter[str](), time.monotonic()
        self.deadline = self._start + seconds
        self._share = 1.0  # of the campaign's cases, that were checked before the deadline
        self._warnings, self._first_skip = set[str](), ""
        self._simulations, self._disagreements = list[tuple[str, Simulation]](), list[str]()
        self._campaign: Campaign | None = None

    def _shown(self, case: Case) -> str:
        return show_case(self.operator.prototype, case)

    def _check(
        self, case: Case, label: str = "", *, shrink: bool = True, is_brief: bool = False
    ) -> bool:
        """Check one case and report any failure. Returns whether it passed or was skipped."""
        try:
            failure = self.verifier.check(case, is_brief=is_brief)
        except DeviceLimitError as error:
            typer.echo(f"skipped: {error}")
            return True
        except BeyondReferenceError as error:
            self._counts["skipped"] += 1
            self._first_skip = self._first_skip or f"{self._shown(case)}\n{error}"
            return True
        for warning in self.verifier.simulation.warnings if self.verifier.simulation else ():
            if warning not in self._warnings:
                self._warnings.add(warning)
                typer.secho(f"WARNING: {warning}", fg="yellow")
        if failure:
            self._fail(failure, label, shrink=shrink)
            return False
        self._counts["cases"] += 1
        if (judge := self.verifier.judge) and judge.has_compared:
            self.report.compared.append(case)
        if judge and judge.disagreement:
            self._disagreements.append(f"{self._shown(case)}: {judge.disagreement}")
        if simulation := self.verifier.simulation:
            self._simulations.append((self._shown(case), simulation._replace(outputs=())))
        return True

    def _fail(self, failure: Failure, label: str = "", *, shrink: bool = False) -> None:
        """Print a failure, shrunk if asked, with the command that repeats it."""
        self._counts["failures"] += 1
        typer.secho(f"FAILED ({failure.check}): {label}{self._shown(failure.case)}", fg="red")
        smallest = shrinking.shrink(self.verifier, failure, self.deadline) if shrink else failure
        if smallest is not failure:
            typer.echo(f"It shrinks to {self._shown(smallest.case)}")
        typer.echo(smallest.message)
        case = smallest.case
        has_negative = any(isinstance(x, int | float) and x < 0 for x in case.attributes.values())
        is_guess = self._campaign and self._campaign.is_exploring(case)
        if is_guess and (has_negative or failure.check == "running"):
            typer.echo("If the operator is not meant for these attributes, refuse them in infer.")
        for name, pattern in case.patterns.items():
            if self.operator.definition and PATTERNS.get(pattern) in NOT_FINITE:
                typer.echo(f"If {name} is always finite, give it a range in ranges=.")
        if failure.check not in ("refusal", "table"):
            command = shlex.join([*self._command, "--case", self._shown(case)])
            typer.echo(f"To repeat it:\n  {command}")

    def check_each(self, cases: Iterable[Case]) -> None:
        """Check given cases without shrinking, so that a breakpoint is met on those alone."""
        for case in cases:
            self._check(case, shrink=False)

    def check_table(self, rows: Sequence[TableCase]) -> None:
        """Check a table's cases, and the output shapes and dtypes that it expects."""
        for name, case, expected in rows:
            try:
                outputs = checked(self.operator, case)[1]
            except Error as error:
                self._fail(Failure("table", f"It is refused: {error}", case), f"{name}: ")
                continue
            theirs, ours = ([(s.shape, s.dtype.name) for s in each] for each in (expected, outputs))
            if theirs and theirs != ours:
                message = f"The table expects {theirs}, but the outputs are {ours}."
                self._fail(Failure("table", message, case), f"{name}: ")
            elif self._check(case, f"{name}: "):
                typer.echo(f"ok  {name}: {self._shown(case)}")

    def check_generated(self) -> None:
        """Check generated cases, and then the calls that must be refused.

        It stops at the first case that fails, since the others mostly have the same cause.
        """
        campaign = self._campaign = Campaign(self._finder, self.verifier)
        if not self._pass_all(campaign):
            return
        if self._share == 1 and not all(map(self._check, self.report.further(campaign))):
            return
        if not (self.verifier.has_compared or self.operator.is_vectorized):  # see `conclude`
            self._counts["failures"] += 1
            typer.secho(NOTHING_FINITE, fg="red")
        for refusal in samples.refusals(self.operator):
            if failure := self.verifier.check_refusal(refusal):
                self._fail(failure)
            self._counts["refusals"] += 1

    def _pass_all(self, campaign: Campaign) -> bool:
        """Check cases until one fails or the time is up. Returns whether none failed."""
        done = 0.0
        with progress("Verifying", 1, is_logged=True) as advance:
            for number, (case, share) in enumerate(campaign):
                if self.verifier.has_compared and time.monotonic() > self.deadline:
                    self._share = done
                    break
                is_brief = number > len(campaign.starts) and number % CHECKED_IN_FULL > 0
                if not self._check(case, is_brief=is_brief):
                    return False
                advance(share)
                done += share
        return True

    def show_precision(self, cases: Sequence[Case]) -> None:
        """Print the errors of these cases, and how they grow with the reduced length."""
        try:
            show_errors(self.verifier, cases)
        except KernelError as error:  # the checks that follow will shrink it
            typer.echo(f"The errors cannot be measured: {str(error).splitlines()[0]}")
            self._counts["failures"] += 1

    def _show_notes(self) -> None:
        """Print what was seen but is no failure."""
        if found := self._disagreements:
            typer.echo(
                f"In {show_count(len(found), 'case')}, results differ where the reference's are "
                f"not finite. The first is {found[0]}."
            )
        if self._campaign and (left_out := self._campaign.beyond_reference):
            typer.echo(
                f"Left out {show_count(len(left_out), 'case')} that infer accepts, but on which "
                f"the reference raises. The first is {self._shown(left_out[0])}."
            )
        if count := self._counts["skipped"]:
            skipped = show_count(count, "case")
            typer.echo(f"Skipped {skipped}, on whose data it raises. The first: {self._first_skip}")

    def conclude(self) -> int:
        """Print the coverage and the verdict, unless a check has failed. Returns the exit code."""
        counts = self._counts
        if counts["failures"]:
            return FAILED
        self._show_notes()
        if self.operator.is_vectorized and not self.verifier.has_compared:
            typer.secho(NOTHING_COMPARED, fg="red")
            return FAILED
        if self.verifier.profile and self._simulations:
            show_load(self.verifier.profile, self._simulations)
        sharing = "threads" if self.verifier.backend is CPU else "grids"
        compiled_checks = f"accuracy, workspace, strides and {sharing}"
        checks = "memory and accuracy" if self.verifier.profile else compiled_checks
        if self.verifier.has_backward and find_spec("torch"):
            checks = f"backward, {checks}"
        elif self.verifier.has_backward:
            typer.echo("backward is not checked, since PyTorch is not installed.")
        gaps = self.report.show(self._campaign if self._share == 1 else None)
        if self._share < 1:
            typer.echo(f"The budget ran out after about {self._share:.0%} of the cases.")
        cases = show_count(counts["cases"], "case")
        seconds = time.monotonic() - self._start
        refusals = f", and {counts['refusals']} calls are refused" * bool(counts["refusals"])
        summary = f"{cases} for {checks}{refusals} ({seconds:.1f} s)."
        if gaps:
            verdict = f"{self.operator.name} is incomplete: {gaps}. Nothing failed in {summary}"
            typer.secho(verdict, fg="yellow")
            return INCOMPLETE
        typer.secho(f"{self.operator.name} passed: {summary}", fg="green")
        return PASSED
