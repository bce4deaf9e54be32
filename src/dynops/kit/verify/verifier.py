"""The checks of one case, and the search for a smaller case that fails the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import CompileError, Error, KernelError
from dynops.core.operator import Case, OpDef, Refusal
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.define.devices import Profile
from dynops.kit.verify import calls
from dynops.kit.verify.accuracy import Outcome, complaint, exact_results, outcomes
from dynops.kit.verify.calls import (
    Arrays,
    checked,
    is_accepted,
    random_inputs,
    run_over,
    spread_out,
)
from dynops.kit.verify.dimensions import dimensions, resized
from dynops.kit.verify.guards import POISON
from dynops.kit.verify.simulation import Simulation, simulate
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.tiling import NANOSECONDS_PER_THREAD
from dynops.runtime.cuda.launch import Gpu
from dynops.runtime.tuned import default_choices

THREAD_COUNTS, MULTIPROCESSOR_COUNTS = (2, 5), (1, 5)
# A few numbers say little about an error's size, so more are drawn before a small case is failed.
ENOUGH_ELEMENTS, MAX_DRAWS = 256, 64
MAX_SHRINKING_RUNS = 150


class Failure(NamedTuple):
    check: str
    message: str
    case: Case


class _Failed(Exception):
    """The check's name, and what it found."""


def _always_threaded(operator: OpDef) -> OpDef:
    """Small cases would stay on one thread, whatever the plan allows."""

    def tiling(*arguments: object) -> object:
        own = operator.implementations["cpu"].tiling(*arguments)
        steps = [
            replace(step, tile_nanoseconds=max(step.tile_nanoseconds, NANOSECONDS_PER_THREAD))
            for step in own.steps
        ]
        return replace(own, steps=tuple(steps))

    return operator.retiled("cpu", tiling)


def _on_smaller_card(operator: OpDef, multiprocessors: int) -> OpDef:
    """Its programs then take other tiles, as other threads would."""

    def tiling(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> object:
        smaller, choices = (
            gpu._replace(multiprocessors=multiprocessors),
            default_choices(operator, gpu.kind),
        )
        return operator.implementation(gpu.kind).tiling(call, outputs, smaller, **choices)

    return operator.retiled("cuda", tiling)


@dataclass
class Verifier:
    operator: OpDef
    seed: int = 0
    device: Profile | None = None  # to simulate on
    backend: Backend = CPU
    simulation: Simulation | None = None  # the latest
    has_compared: bool = False  # whether any reference had a finite number in it

    def check(self, case: Case) -> Failure | None:
        """Raises if phase one refuses the case."""
        try:
            inputs = random_inputs(self.operator, case, self.seed)
            results = self.results(case, inputs)
            if any(result.size for result in results):
                if not self.device:
                    self._check_repeats(case, inputs, results)
                self._check_accuracy(case, inputs, results)
        except _Failed as failed:
            return Failure(failed.args[0], failed.args[1], case)
        except CompileError as error:
            return Failure("compiling", str(error), case)
        except KernelError as error:
            return Failure("running", str(error) + self._advice(case), case)
        return None

    def _advice(self, case: Case) -> str:
        try:
            inputs = random_inputs(self.operator, case, self.seed)
        except Error:
            return ""
        try:
            exact_results(self.operator, checked(self.operator, case)[0], inputs)
        except KernelError:
            return (
                "\nThe reference fails on this call too. Refuse it in infer; or if the data is at "
                "fault, give the operator ranges=."
            )
        return ""

    def results(self, case: Case, inputs: Arrays) -> tuple[Array, ...]:
        if not self.device:
            return run_over(self.operator, case, inputs, 1, backend=self.backend)
        call = checked(self.operator, case)[0]
        self.simulation = simulate(self.operator.definition, call, inputs, self.device)
        return self.simulation.outputs

    def _check_repeats(self, case: Case, inputs: Arrays, results: tuple[Array, ...]) -> None:
        own, run = self.operator, partial(run_over, backend=self.backend)
        spread = {name: spread_out(x, self.backend) for name, x in inputs.items()}

        def repeats() -> Iterator[tuple[str, str, tuple[Array, ...]]]:
            found = run(own, case, inputs, 1, old_outputs=POISON)
            yield "coverage", "on what it held before: some of it is never written", found
            found = run(own, case, inputs, 1, old_workspace=POISON)
            yield "workspace", "on what the workspace held: a buffer is read unwritten", found
            found = run(own, case, spread, 1, strided_outputs=True)
            yield "strides", "on the operands' strides", found
            for count in MULTIPROCESSOR_COUNTS * (self.backend is not CPU):
                found = run(_on_smaller_card(own, count), case, inputs)
                yield "grid", f"on the number of multiprocessors: it differs on {count}", found
            for threads in THREAD_COUNTS * (self.backend is CPU):
                found = run_over(_always_threaded(own), case, inputs, threads)
                yield "threads", f"on the number of threads: 1 and {threads} differ", found

        for check, cause, repeated in repeats():
            for operand, first, again in zip(own.prototype.outputs, results, repeated, strict=True):
                if not calls.same_bits([first], [again]):
                    hint = " --simulate may name the line." * bool(
                        own.definition and self.backend is CPU
                    )
                    raise _Failed(check, f"{operand.name} depends {cause}.{hint}")

    def _check_accuracy(self, case: Case, inputs: Arrays, results: tuple[Array, ...]) -> None:
        operator, call = self.operator, checked(self.operator, case)[0]
        quick = outcomes(operator, call, inputs, results, strictest=True)
        self.has_compared |= any(np.isfinite(outcome.exact).any() for outcome in quick)
        if not any(complaint(operator, "", outcome) for outcome in quick):
            return
        for index, outcome in enumerate(outcomes(operator, call, inputs, results)):
            name = operator.prototype.outputs[index].name
            if (message := complaint(operator, name, outcome)) and self._is_confirmed(
                case, index, outcome
            ):
                unread = self.simulation.unread.items() if self.simulation else ()
                notes = [f"\nNo tile read {n} of the elements of {x}." for x, n in unread if n]
                raise _Failed("accuracy", message + "".join(notes))

    def _is_confirmed(self, case: Case, index: int, first: Outcome) -> bool:
        call, drawn = checked(self.operator, case)[0], [first]
        for draw in range(1, min(MAX_DRAWS, ENOUGH_ELEMENTS // first.result.size)):
            inputs = random_inputs(self.operator, case, self.seed, draw)
            drawn.append(outcomes(self.operator, call, inputs, self.results(case, inputs))[index])
        pooled = Outcome(*map(np.stack, zip(*drawn, strict=True)))
        return bool(complaint(self.operator, "", pooled))

    def check_refusal(self, refusal: Refusal) -> Failure | None:
        try:
            checked(self.operator, refusal.case)
        except Error as error:
            is_right = isinstance(error, refusal.error) and refusal.words in str(error)
            if is_right and not isinstance(error, KernelError):
                return None
            return Failure("refusal", f"it is refused for the wrong reason: {error}", refusal.case)
        return Failure("refusal", "this call must be refused, but is accepted.", refusal.case)

    def shrink(self, failure: Failure) -> Failure:
        """Shorten one dimension after another, for as long as the same check fails."""
        if failure.check in ("refusal", "compiling"):
            return failure
        try:
            free = dimensions(self.operator, failure.case)
        except Error:  # `infer` itself is at fault
            return failure
        runs, before = 0, None
        while before is not failure:
            before = failure
            for dimension in free:
                passing = max(dimension.least, 1) - 1  # bisect between that and the failing length
                while (length := dimension.length(failure.case)) - passing > 1:
                    if (runs := runs + 1) > MAX_SHRINKING_RUNS:
                        return failure
                    trial = min(2 * passing + 1, (passing + length) // 2)
                    case = resized(failure.case, {dimension: trial})
                    found = self.check(case) if is_accepted(self.operator, case) else None
                    if found and found.check == failure.check:
                        failure = found
                    else:
                        passing = trial
        return failure
