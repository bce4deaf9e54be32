"""The checks that one case must pass: the same bits, accuracy, gradients and refusals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import BeyondReferenceError, CompileError, Error, KernelError
from dynops.core.operator import Case, OpDef, Refusal
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.define.devices import Profile
from dynops.kit.verify.accuracy import baseline_inputs, exact_results
from dynops.kit.verify.calls import (
    Arrays,
    broadcast_views,
    call_of,
    checked,
    random_inputs,
    run_over,
    same_bits,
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

Results = tuple[Array, ...]


class Failure(NamedTuple):
    """A case, the name of the check that it failed, and what was wrong."""

    check: str
    message: str
    case: Case


def _always_threaded(operator: OpDef) -> OpDef:
    """A copy of the operator that uses every allowed thread, even on small cases."""

    def tiling(*arguments: object) -> object:
        own = operator.implementations["cpu"].tiling(*arguments)
        steps = [
            replace(step, tile_nanoseconds=max(step.tile_nanoseconds, NANOSECONDS_PER_THREAD))
            for step in own.steps
        ]
        return replace(own, steps=tuple(steps))

    return operator.retiled("cpu", tiling)


def _on_smaller_gpu(operator: OpDef, multiprocessors: int) -> OpDef:
    """A copy of the operator that tiles for fewer multiprocessors, which changes its grids."""

    def tiling(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> object:
        smaller = gpu._replace(multiprocessors=multiprocessors)
        choices = default_choices(operator, gpu.kind)
        return operator.implementation(gpu.kind).tiling(call, outputs, smaller, **choices)

    return operator.retiled("cuda", tiling)


@dataclass
class Verifier:
    """Checks an operator's cases, compiled for a device or in the simulator."""

    operator: OpDef
    seed: int = 0
    profile: Profile | None = None  # the device to simulate, or None to run compiled code
    backend: Backend = CPU
    simulation: Simulation | None = None  # the latest that was run
    has_compared: bool = False  # whether any exact result on ordinary data had a finite number
    judge: Judge | None = None  # of the latest case, if it had results

    def check(self, case: Case, *, is_brief: bool = False) -> Failure | None:
        """Return a case's first failure, if it has one. A brief check tries no broadcast axes.

        Raises if the operator refuses the case, and `BeyondReferenceError` if nothing can judge it.
        """
        try:
            return next((Failure(*fault, case) for fault in self._faults(case, is_brief)), None)
        except CompileError as error:
            return Failure("compiling", str(error), case)
        except KernelError as error:
            return Failure("running", str(error) + ADVICE * self.is_beyond_reference(case), case)
        except Error as error:
            if "check" not in vars(error):  # only a vectorized function's failed check has that
                raise
            if case.patterns or self.is_beyond_reference(case):  # on hard data, rounding decides
                raise BeyondReferenceError(str(error)) from error
            return Failure("running", f"{error}\nIn NumPy, the function raises nothing.", case)

    def _faults(self, case: Case, is_brief: bool) -> Iterator[tuple[str, str]]:
        """Run the checks in order, and yield the name and the message of each that fails."""
        self.judge = None
        if case.patterns and self.is_beyond_reference(case):
            return
        own, inputs = self.operator, random_inputs(self.operator, case, self.seed)
        results = self.results(case, inputs)
        if not any(result.size for result in results):
            return
        is_repeated = not (self.profile or case.patterns)
        if is_repeated and not (is_brief and self._is_steady(case, inputs, results)):
            can_simulate = bool(own.definition) and self.backend is CPU
            hint = " --simulate may name the line." * can_simulate
            for check, cause, *runs in self._repeats(case, inputs, results):
                for operand, first, again in zip(own.prototype.outputs, *runs, strict=True):
                    if first.tobytes() != again.tobytes():
                        yield check, f"{operand.name} depends {cause}.{hint}"
        if message := self.inaccuracy(case, inputs, results):
            yield "accuracy", message
        checks_backward = self.has_backward and not case.patterns and find_spec("torch")
        if checks_backward and (message := gradient_complaint(own, case, self.seed)):
            yield "backward", message

    def is_beyond_reference(self, case: Case) -> bool:
        """Whether the reference raises on this case, as an inverse does on a singular matrix."""
        try:
            inputs = random_inputs(self.operator, case, self.seed)
        except Error:
            return False
        try:
            exact_results(self.operator, call := call_of(self.operator, case), inputs)
            with np.errstate(all="ignore"):
                self.operator.reference(call, baseline_inputs(inputs))
        except (Error, np.linalg.LinAlgError):
            return True
        return False

    def results(self, case: Case, inputs: Arrays) -> Results:
        """Run a case: in the simulator if there is a profile, and else compiled, on one thread."""
        if not self.profile:
            return run_over(self.operator, case, inputs, 1, backend=self.backend)
        call = call_of(self.operator, case)
        self.simulation = simulate(self.operator.definition, call, inputs, self.profile)
        return self.simulation.outputs

    def _is_steady(self, case: Case, inputs: Arrays, results: Results) -> bool:
        """Whether the bits stay when the old contents, the strides and the threads all change."""
        if self.backend is not CPU:
            return False
        spread = {name: spread_out(x) for name, x in inputs.items()}
        run = partial(run_over, old_outputs=POISON, old_workspace=POISON, strided_outputs=True)
        threaded = _always_threaded(self.operator)
        return same_bits(results, run(threaded, case, spread, THREAD_COUNTS[0]))

    def _repeats(
        self, case: Case, inputs: Arrays, results: Results
    ) -> Iterator[tuple[str, str, Results, Results]]:
        """Run a case again in ways that must not change its bits.

        Yields the check's name, what a difference would depend on, and the two runs to compare.
        """
        own, run = self.operator, partial(run_over, backend=self.backend)
        found = run(own, case, inputs, 1, old_outputs=POISON)
        yield "coverage", "on what it held before: some of it is never written", results, found
        found = run(own, case, inputs, 1, old_workspace=POISON)
        yield "workspace", "on what the workspace held: a buffer is read unwritten", results, found
        spread = {name: spread_out(x, self.backend) for name, x in inputs.items()}
        found = run(own, case, spread, 1, strided_outputs=True)
        yield "strides", "on the operands' strides", results, found
        if self.backend is CPU:
            for count in THREAD_COUNTS:
                found = run(_always_threaded(own), case, inputs, count)
                yield "threads", f"on the number of threads: 1 and {count} differ", results, found
        else:
            for count in MULTIPROCESSOR_COUNTS:
                cause = f"on the number of multiprocessors: it differs on {count}"
                yield "grid", cause, results, run(_on_smaller_gpu(own, count), case, inputs)
        for name, axis, view in broadcast_views(inputs):
            try:
                expected = run(own, case, {**inputs, name: view.copy()}, 1)
            except Error:  # repeating a slice can break a rule: it makes a matrix singular, for one
                continue
            cause = f"on the operands' strides: axis {axis} of {name} is broadcast"
            yield "strides", cause, expected, run(own, case, {**inputs, name: view}, 1)

    def inaccuracy(self, case: Case, inputs: Arrays, results: Sequence[Array] = ()) -> str:
        """Describe how the results miss the reference, or return "" if they pass."""

        def again(draw: int) -> Run:
            others = random_inputs(self.operator, case, self.seed, draw)
            return others, self.results(case, others)

        judge = self.judge = Judge(self.operator, case, again)
        message = judge.complaint((inputs, results or self.results(case, inputs)))
        self.has_compared |= judge.has_compared and not case.patterns
        unread = self.simulation.unread.items() if message and self.simulation else ()
        hints = (f"No tile read {n} of the elements of {name}." for name, n in unread if n)
        return "\n".join([message, *hints])

    @property
    def has_backward(self) -> bool:
        """Whether the operator has a `backward` that this run checks, if PyTorch is installed."""
        definition, is_native = self.operator.definition, not self.profile and self.backend is CPU
        has_one = self.operator.is_vectorized or (definition and definition.has("backward"))
        return bool(is_native and has_one)

    def check_refusal(self, refusal: Refusal) -> Failure | None:
        """Return a failure unless the call is refused, with the right error and words."""
        try:
            checked(self.operator, refusal.case)
        except Error as error:
            is_right = isinstance(error, refusal.error) and refusal.words in str(error)
            if is_right and not isinstance(error, KernelError):
                return None
            return Failure("refusal", f"it is refused for the wrong reason: {error}", refusal.case)
        return Failure("refusal", "this call must be refused, but is accepted.", refusal.case)
