"""An operator's speed over a sweep of shapes, beside the machine's limits."""

import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dynops.core.operator import Case, OpDef
from dynops.kit.define.notation import show_case
from dynops.kit.perf.timing import (
    arithmetic_peak,
    buffers_for,
    burst,
    copying,
    median_ratio,
    on_device,
    ready_to_run,
    take_turns,
)
from dynops.kit.verify.calls import checked, is_accepted, placed, plan_for, random_inputs
from dynops.kit.verify.dimensions import dimensions, resized
from dynops.runtime.backend import Backend
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.program import CPU, CpuExplanation, CpuProgram
from dynops.runtime.plan import Plan

if TYPE_CHECKING:
    from dynops.runtime.cuda.program import CudaProgram

ROUNDS = 7
SMALLEST, LARGEST = 0.5, 1.5  # of each length in a sweep, beside the workload's


@dataclass(frozen=True)
class Measurement:
    case: str
    seconds: float
    step_seconds: dict[str, float]
    gflops: float
    gbytes_per_second: float
    bound: str  # which limit is the lower: "compute" or "memory"
    roofline_share: float
    from_median: float  # of the rate that is bound, with the machine's drift cancelled


def sweep(operator: OpDef, workload: Case, count: int) -> list[Case]:
    """The workload, and shapes around it: odd lengths, powers of two, and any."""
    rng, free, found = random.Random(0), dimensions(operator, workload), [workload]
    roundings: list[Callable[[int], int]] = [
        lambda n: n | 1,
        lambda n: 1 << n.bit_length() - 1,
        int,
        int,
    ]

    def near(length: int) -> int:
        return rng.choice(roundings)(max(1, round(length * rng.uniform(SMALLEST, LARGEST))))

    for _ in range(20 * count):
        case = resized(workload, {each: each.clip(near(each.length(workload))) for each in free})
        if len(found) < count and case not in found and is_accepted(operator, case):
            found.append(case)
    return sorted(found, key=lambda case: operator.cost(checked(operator, case)[0]))


def _kernel_seconds(plan: Plan, inputs: Sequence[object], backend: Backend) -> dict[str, float]:
    """All the launches of each kernel alone, on the workspace that a whole run has left."""
    program, (outs, workspace) = cast("CudaProgram", plan._programs[0]), buffers_for(plan, backend)
    program.run(inputs, outs, workspace)
    return {
        name: burst(on_device(partial(part.run, inputs, outs, workspace), backend))
        for name, part in program.by_kernel().items()
    }


def _step_seconds(plan: Plan, inputs: Sequence[object], backend: Backend) -> dict[str, float]:
    if backend is not CPU:
        return _kernel_seconds(plan, inputs, backend)
    program, explanation = cast(CpuProgram, plan._programs[0]), plan._explanation
    names = [step.name for step in cast(CpuExplanation, explanation).tiling.steps]
    outs, workspace = program.new_results(), np.empty(plan.workspace_size, np.uint8)
    operands = entry.locate(plan._padded(tuple(inputs)), outs, workspace)
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name, runner in zip(names, program.runners, strict=True):
            start = time.perf_counter()
            runner.run(operands)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def _measurements(
    operator: OpDef, cases: Sequence[Case], backend: Backend
) -> Iterator[dict[str, Any]]:
    """Each case is timed in turns with one fixed case, and with a copy of as many bytes."""
    middle = cases[len(cases) // 2]
    yardstick = ready_to_run(operator, middle, random_inputs(operator, middle, 0), backend)
    for case in cases:
        inputs, call = random_inputs(operator, case, 0), checked(operator, case)[0]
        flops, nbytes = operator.cost(call)
        compute = flops / 1e9 / arithmetic_peak([x.dtype for x in inputs.values()], backend)
        contenders = [
            ready_to_run(operator, case, inputs, backend),
            yardstick,
            copying(nbytes, backend),
        ]
        own, fixed, copy = take_turns(contenders, ROUNDS)
        seconds, memory = statistics.median(own), statistics.median(copy)
        yield {
            "case": show_case(operator.prototype, case),
            "seconds": seconds,
            "step_seconds": _step_seconds(
                plan_for(operator, case, inputs, backend=backend),
                placed(operator, inputs, backend),
                backend,
            ),
            "gflops": flops / seconds / 1e9,
            "gbytes_per_second": nbytes / seconds / 1e9,
            "bound": "compute" if compute > memory else "memory",
            "roofline_share": max(compute, memory) / seconds,
            "steady": [work / median_ratio(own, fixed) for work in (flops, nbytes)],
        }


def profile(
    operator: OpDef, cases: Sequence[Case], tick: Callable[[], None], backend: Backend = CPU
) -> list[Measurement]:
    rows = []
    for row in _measurements(operator, cases, backend):
        rows.append(row)
        tick()
    by_bytes = statistics.mode(row["bound"] for row in rows) == "memory"
    rates = [row.pop("steady")[by_bytes] for row in rows]
    median = statistics.median(rates) or 1
    return [
        Measurement(**row, from_median=rate / median - 1)
        for row, rate in zip(rows, rates, strict=True)
    ]
