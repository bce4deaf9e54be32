"""An operator's speed over a sweep of shapes, beside the machine's limits."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from dynops.core.operator import Case, OpDef
from dynops.kit.define.notation import show_case
from dynops.kit.perf import peaks, timing
from dynops.kit.verify.calls import call_of, is_accepted, placed, plan_for, random_inputs
from dynops.kit.verify.dimensions import dimensions, resized
from dynops.runtime.backend import Backend
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.program import CPU, CpuExplanation, CpuProgram
from dynops.runtime.plan import Plan

if TYPE_CHECKING:
    from dynops.runtime.cuda.program import CudaProgram

ROUNDS = 7
# A sweep makes a length odd, rounds it down to a power of two, or (half of the time) leaves it.
ROUNDINGS: list[Callable[[int], int]] = [
    lambda n: n | 1,
    lambda n: 1 << n.bit_length() - 1,
    int,
    int,
]
SMALLEST, LARGEST = 0.5, 1.5  # a sweep's lengths, as multiples of the workload's


@dataclass
class Measurement:
    """The speed of one case: a row of `dynops profile`."""

    case: str
    seconds: float
    step_seconds: dict[str, float]
    gflops: float
    gbytes_per_second: float
    bound: str  # which limit is the lower: "compute" or "memory"
    roofline_share: float
    from_median: float = 0  # how far the limiting rate is from its median, with drift cancelled


def sweep(operator: OpDef, workload: Case, count: int) -> list[Case]:
    """Make up to `count` cases around a workload, with odd lengths, powers of two and others."""
    rng, free, found = random.Random(0), dimensions(operator, workload), [workload]

    def near(length: int) -> int:
        return rng.choice(ROUNDINGS)(max(1, round(length * rng.uniform(SMALLEST, LARGEST))))

    for _ in range(20 * count):
        case = resized(workload, {each: each.clip(near(each.length(workload))) for each in free})
        if len(found) < count and case not in found and is_accepted(operator, case):
            found.append(case)
    return sorted(found, key=lambda case: operator.cost(call_of(operator, case)))


def _kernel_seconds(plan: Plan, inputs: Sequence[object], backend: Backend) -> dict[str, float]:
    """Time each GPU kernel's launches alone, on the workspace that a whole run has left."""
    program = cast("CudaProgram", plan._programs[0])
    outs, workspace = timing.buffers_for(plan, backend)
    program.run(inputs, outs, workspace)
    return {
        name: timing.burst(timing.on_device(partial(part.run, inputs, outs, workspace), backend))
        for name, part in program.by_kernel().items()
    }


def _step_seconds(plan: Plan, inputs: Sequence[object], backend: Backend) -> dict[str, float]:
    """Time each step of a plan, by its name. Steps that share a name are added up."""
    if backend is not CPU:
        return _kernel_seconds(plan, inputs, backend)
    program, explanation = cast(CpuProgram, plan._programs[0]), plan._explanation
    names = [step.name for step in cast(CpuExplanation, explanation).tiling.steps]
    outs, workspace = program.new_results(), np.empty(plan.workspace_size, np.uint8)
    operands = entry.locate(plan._padded(tuple(inputs)), outs, workspace)
    times: dict[str, list[float]] = {name: [0] * ROUNDS for name in names}
    for turn in range(ROUNDS):
        for name, runner in zip(names, program.runners, strict=True):
            start = time.perf_counter()
            runner.run(operands)
            times[name][turn] += time.perf_counter() - start
    return {name: statistics.median(each) for name, each in times.items()}


def profile(
    operator: OpDef, cases: Sequence[Case], advance: Callable[[int], None], backend: Backend = CPU
) -> list[Measurement]:
    """Time each case in turns with a fixed case, to cancel drift, and with a copy of its bytes."""
    middle, rows, steady_rates = cases[len(cases) // 2], [], []
    yardstick = timing.ready_to_run(operator, middle, random_inputs(operator, middle, 0), backend)
    for case in cases:
        inputs = random_inputs(operator, case, 0)
        flops, nbytes = operator.cost(call_of(operator, case))
        compute = flops / 1e9 / peaks.arithmetic_peak([x.dtype for x in inputs.values()], backend)
        run = timing.ready_to_run(operator, case, inputs, backend)
        contenders = run, yardstick, peaks.copying(nbytes, backend)
        own, fixed, copies = timing.take_turns(contenders, ROUNDS)
        seconds, memory = statistics.median(own), statistics.median(copies)
        plan = plan_for(operator, case, inputs, backend=backend)
        row = Measurement(
            show_case(operator.prototype, case),
            seconds,
            _step_seconds(plan, placed(operator, inputs, backend), backend),
            gflops=flops / seconds / 1e9,
            gbytes_per_second=nbytes / seconds / 1e9,
            bound="compute" if compute > memory else "memory",
            roofline_share=max(compute, memory) / seconds,
        )
        rows.append(row)
        ratio = timing.median_ratio(own, fixed)
        steady_rates.append({"compute": flops / ratio, "memory": nbytes / ratio})
        advance(1)
    bound = statistics.mode(row.bound for row in rows)
    median = statistics.median(rates[bound] for rates in steady_rates) or 1
    for row, rates in zip(rows, steady_rates, strict=True):
        row.from_median = rates[bound] / median - 1
    return rows
