"""The CPU's back end: building a call's program from its tiling, and running it."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType

import numpy as np

from dynops.compiler import Packed, pack_list
from dynops.core.device import Device, host_device
from dynops.core.dtypes import Array
from dynops.core.errors import OutOfMemoryError, show_count
from dynops.core.forking import import_whole
from dynops.core.operator import Choices, OpDef
from dynops.core.prototype import Call
from dynops.core.spec import SURE_TO_FIT, Spec, allocate, allocator, check_fits
from dynops.core.target import CHECKS_BOUNDS
from dynops.runtime.arrays import NO_TENSOR, Tensor, is_tensor, is_tensor_or_view, unwrap
from dynops.runtime.backend import ADDRESSABLE, Backend, Program
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.arrays import as_array
from dynops.runtime.cpu.checking import checked_launch
from dynops.runtime.cpu.failures import FailureMonitor
from dynops.runtime.cpu.pool import pool_for
from dynops.runtime.cpu.steps import Monitor, Runner, operand_address
from dynops.runtime.cpu.tiling import CpuTiling
from dynops.runtime.queues import Check, GpuQueue
from dynops.runtime.tuned import default_choices, tuned_choices, tuning_lines

log = logging.getLogger("dynops.plan")

NOTHING_TO_DO = CpuTiling("empty", "the output has no elements", steps=(), regions=())
BYTE = np.dtype(np.uint8)


@cache
def tensors() -> ModuleType:
    """Import `runtime.tensors`, and with it PyTorch, on first use."""
    module: ModuleType = import_whole("dynops.runtime.tensors")
    return module


@dataclass
class CpuProgram(Program):
    """A call's compiled steps on the CPU."""

    runners: tuple[Runner, ...]
    threads: int
    tasks: Packed | None  # all the steps, if they can run in one native call
    monitor: Monitor | None  # round that call
    is_small: bool  # whether what it allocates is sure to fit
    new_results: Callable[[], object]  # allocates the outputs as NumPy arrays
    new_tensors: Sequence[Callable[[], Tensor]] = ()  # filled in when it first runs on tensors

    def allocate(self, *, as_tensors: bool) -> Sequence[Tensor]:
        if not self.is_small:
            nbytes = self.workspace_size + sum(spec.nbytes for spec in self.outputs)
            check_fits(f"{self.name}: the result and the workspace need", nbytes)
        if not as_tensors:
            return [spec.empty() for spec in self.outputs]
        self.new_tensors = self.new_tensors or [*map(tensors().allocator, self.outputs)]
        return [new() for new in self.new_tensors]

    def run(
        self, inputs: Sequence[object], out: object, workspace: object, check: Check | None = None
    ) -> object:
        outs = out
        if out is None:
            # The first two branches are short cuts to `allocate`, for the usual small calls.
            if type(inputs[0]) is np.ndarray and self.is_small:
                outs = out = self.new_results()
            elif len(self.new_tensors) == 1 and self.is_small and type(inputs[0]) not in NO_TENSOR:
                outs = (out := self.new_tensors[0]()).data_ptr()
            else:
                outs = out = unwrap(self.allocate(as_tensors=is_tensor(inputs[0])))
        if workspace is None and (size := self.workspace_size):
            workspace = np.empty(size, BYTE) if self.is_small else allocate(size)
        operands = entry.locate(inputs, outs, workspace)
        start = log.isEnabledFor(logging.DEBUG) and time.perf_counter()
        # A stream's work has a check. It runs apart from PyTorch's, so it borrows no threads.
        on_tensors = self.threads > 1 and not check and any(map(is_tensor_or_view, inputs))
        if self.tasks is None:
            for runner in self.runners:
                runner.run(operands, check, on_tensors)
        else:
            pool = self.threads > 1 and pool_for(self.threads, on_tensors)
            # ADDRESSABLE is past any task's last tile, so all run. One thread needs no pool.
            arguments = self.tasks.address, 0, ADDRESSABLE, pool and pool.address, operands
            if self.monitor is None:
                entry.execute(*arguments)
            else:
                with self.monitor(operands, operand_address(operands, -1)):
                    entry.execute(*arguments)
        if start:
            log.debug("ran %s in %.3f ms", self.name, 1e3 * (time.perf_counter() - start))
        return out


@dataclass
class CpuExplanation:
    """What `plan.explain` tells about a program on the CPU."""

    name: str
    tiling: CpuTiling
    tuned: Choices | None = None  # the choices that came from a tuning file

    @property
    def strategy(self) -> str:
        return self.tiling.strategy

    def lines(self, workspace_size: int) -> list[str]:
        tiling = self.tiling
        lines = [f"strategy: {tiling.strategy}, because {tiling.why}"]
        lines += tuning_lines(self.name, self.tuned)
        lines.append("steps:" if tiling.steps else "steps: none")
        for number, step in enumerate(tiling.steps, 1):
            tiles, threads = show_count(step.tiles, "tile"), show_count(step.threads, "thread")
            lines.append(f"  {number}. {step.name}: {tiles} of {step.tile}, on {threads}")
            lines += [f"       {stage}" for stage in step.stages]
        lines.append(f"workspace: {workspace_size} bytes")
        if tiling.workspace_size < workspace_size:
            lines[-1] += f", for an out in C order; {tiling.workspace_size} of them for this layout"
        return [*lines, *tiling.workspace.lines()]


def _call_each(functions: list[Callable[[], Array]]) -> tuple[Array, ...]:
    return tuple([function() for function in functions])


def build(
    operator: OpDef, call: Call, outputs: tuple[Spec, ...], threads: int
) -> tuple[CpuProgram, CpuExplanation]:
    """Tile a checked call for the CPU, and compile what it needs."""
    tiling, tuned, device = NOTHING_TO_DO, None, host_device(threads)
    if any(spec.size for spec in outputs):
        tuned = tuned_choices(operator, call, outputs, device)
        choices = tuned or default_choices(operator, device.kind)
        tiling = operator.implementations["cpu"].tiling(call, outputs, device, **choices)
    check_fits(f"{operator.name}: the workspace needs", size := tiling.workspace_size)
    runners = _runners(operator, call, outputs, tiling)
    monitors = [runner.monitor for runner in runners if runner.monitor]
    monitor = monitors[0] if monitors else None
    # A failed item only gives NaN, so later steps may run before it is reported.
    can_wait = monitor is None or getattr(monitor, "func", None) is FailureMonitor
    is_native = can_wait and len(monitors) <= 1 and all(runner.is_short for runner in runners)
    allocators = [*map(allocator, outputs)]
    program = CpuProgram(
        operator.name,
        outputs,
        size,
        runners,
        tiling.threads,
        pack_list([runner.task for runner in runners]) if is_native else None,
        monitor,
        size + sum(spec.nbytes for spec in outputs) <= SURE_TO_FIT,
        allocators[0] if len(outputs) == 1 else partial(_call_each, allocators),
    )
    return program, CpuExplanation(operator.name, tiling, tuned)


def _runners(
    operator: OpDef, call: Call, outputs: tuple[Spec, ...], tiling: CpuTiling
) -> tuple[Runner, ...]:
    """Compile a tiling's kernels, and make a runner for each step."""
    entry.load()
    if tiling is NOTHING_TO_DO:
        return ()
    try:
        steps = [*zip(tiling.steps, operator.implementation("cpu").kernels(tiling), strict=True)]
    except MemoryError as error:
        message = f"{operator.name}: its tables do not fit in memory. {error}"
        raise OutOfMemoryError(message) from None
    if CHECKS_BOUNDS:
        prototype = operator.prototype
        operands = {o.name: (call.inputs.get(o.name), False) for o in prototype.inputs}
        operands |= {o.name: (s, True) for o, s in zip(prototype.outputs, outputs, strict=True)}
        checked = partial(checked_launch, operator.name, operands, tiling)
        steps = [(step, checked(step, launch)) for step, launch in steps]
    return tuple(Runner.of(step, launch, tiling) for step, launch in steps)


class CpuBackend:
    """The `Backend` for the CPU."""

    name = kind = Device.kind
    wrap, processor, build = staticmethod(as_array), staticmethod(host_device), staticmethod(build)

    def holds(self, value: object) -> bool:
        return not is_tensor(value) or value.is_cpu

    def hold(self, values: Sequence[object], gpu_queue: GpuQueue | None) -> None:
        """Stop tensors from being resized, which would free memory that launched work uses."""
        # PyTorch never resizes a storage once NumPy has had a view of it.
        for tensor in filter(is_tensor, values):
            sys.modules["torch"].empty(0, device="cpu").set_(tensor.untyped_storage()).numpy()

    def new_gpu_queue(self) -> None:
        return None


CPU: Backend = CpuBackend()
