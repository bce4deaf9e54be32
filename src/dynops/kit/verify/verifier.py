"""The checks of one case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import CompileError, Error, KernelError
from dynops.core.operator import Case, OpDef, Refusal
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.define.devices import Profile
from dynops.kit.verify import calls
from dynops.kit.verify.accuracy import baseline_inputs, exact_results
from dynops.kit.verify.calls import (
    Arrays,
    checked,
    random_inputs,
    run_over,
    spread_out,
)
from dynops.kit.verify.gradients import gradient_complaint
from dynops.kit.verify.guards import POISON
from dynops.kit.verify.judging import Judge, Run
from dynops.kit.verify.simulation import Simulation, simulate
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.tiling import NANOSECONDS_PER_THREAD
from dynops.runtime.cuda.launch import GpuProperties
from dynops.runtime.tuned import default_choices

ADVICE = (
    "\nThe reference fails on this call too. Refuse it in infer; or if the data is at fault, give "
    "the operator ranges= or generate=."
)
THREAD_COUNTS, MULTIPROCESSOR_COUNTS = (2, 5), (1, 5)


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


def _on_smaller_gpu(operator: OpDef, multiprocessors: int) -> OpDef:
    """Its programs then take other tiles, as other threads would."""

    def tiling(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> object:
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
            if case.patterns and self.is_beyond_reference(case):
                return None
            inputs = random_inputs(self.operator, case, self.seed)
            results = self.results(case, inputs)
            if any(result.size for result in results):
                if not (self.device or case.patterns):
                    self._check_repeats(case, inputs, results)
                if message := self.inaccuracy(case, inputs, results):
                    return Failure("accuracy", message, case)
                self._check_backward(case)
        except _Failed as failed:
            return Failure(failed.args[0], failed.args[1], case)
        except CompileError as error:
            return Failure("compiling", str(error), case)
        except KernelError as error:
            return Failure("running", str(error) + ADVICE * self.is_beyond_reference(case), case)
        return None

    def is_beyond_reference(self, case: Case) -> bool:
        """Whether it raises, as an inverse does on a singular matrix."""
        try:
            inputs = random_inputs(self.operator, case, self.seed)
        except Error:
            return False
        try:
            exact_results(self.operator, call := checked(self.operator, case)[0], inputs)
            with np.errstate(all="ignore"):
                self.operator.reference(call, baseline_inputs(inputs))
        except (Error, np.linalg.LinAlgError):
            return True
        return False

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
                found = run(_on_smaller_gpu(own, count), case, inputs)
                yield "grid", f"on the number of multiprocessors: it differs on {count}", found
            for threads in THREAD_COUNTS * (self.backend is CPU):
                found = run_over(_always_threaded(own), case, inputs, threads)
                yield "threads", f"on the number of threads: 1 and {threads} differ", found

        for check, cause, repeated in repeats():
            self._require_same_bits(check, cause, results, repeated)
        for name, axis, view in calls.broadcast_views(inputs):
            try:
                expected = run(own, case, {**inputs, name: view.copy()}, 1)
            except Error:  # repeating a slice can break a rule: it makes a matrix singular, for one
                continue
            found = run(own, case, {**inputs, name: view}, 1)
            cause = f"on the operands' strides: axis {axis} of {name} is broadcast"
            self._require_same_bits("strides", cause, expected, found)

    def _require_same_bits(
        self, check: str, cause: str, expected: Sequence[Array], found: Sequence[Array]
    ) -> None:
        own = self.operator
        for operand, first, again in zip(own.prototype.outputs, expected, found, strict=True):
            if not calls.same_bits([first], [again]):
                hint = " --simulate may name the line." * bool(
                    own.definition and self.backend is CPU
                )
                raise _Failed(check, f"{operand.name} depends {cause}.{hint}")

    def inaccuracy(self, case: Case, inputs: Arrays, results: Sequence[Array] = ()) -> str:
        """Empty if there is none."""

        def again(draw: int) -> Run:
            others = random_inputs(self.operator, case, self.seed, draw)
            return others, self.results(case, others)

        judge = Judge(self.operator, case, again)
        message = judge.complaint((inputs, results or self.results(case, inputs)))
        self.has_compared |= judge.has_compared and not case.patterns
        unread = self.simulation.unread.items() if message and self.simulation else ()
        return message + "".join(
            f"\nNo tile read {n} of the elements of {x}." for x, n in unread if n
        )

    @property
    def has_backward(self) -> bool:
        """One that is checked in this kind of run, if PyTorch is there."""
        definition = self.operator.definition
        return (
            bool(definition and definition.has("backward"))
            and not self.device
            and self.backend is CPU
        )

    def _check_backward(self, case: Case) -> None:
        is_checked = self.has_backward and not case.patterns and find_spec("torch")
        if is_checked and (message := gradient_complaint(self.operator, case, self.seed)):
            raise _Failed("backward", message)

    def check_refusal(self, refusal: Refusal) -> Failure | None:
        try:
            checked(self.operator, refusal.case)
        except Error as error:
            is_right = isinstance(error, refusal.error) and refusal.words in str(error)
            if is_right and not isinstance(error, KernelError):
                return None
            return Failure("refusal", f"it is refused for the wrong reason: {error}", refusal.case)
        return Failure("refusal", "this call must be refused, but is accepted.", refusal.case)
