"""`Plan`: a checked and compiled call, ready to run any number of times from any thread."""

import logging
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dynops.core.device import host_device
from dynops.core.dtypes import Array, DType
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Operator
from dynops.core.spec import SURE_TO_FIT, Spec, address, allocate, check_fits
from dynops.core.tiling import aligned
from dynops.runtime.arrays import as_array, as_input, like, mark_written, pin
from dynops.runtime.explain import describe_call, explain
from dynops.runtime.operands import Placed, Slot, check_writable, place_workspace
from dynops.runtime.pool import Check, Runner
from dynops.runtime.program import Program, build_program, check_outs
from dynops.runtime.streams import Event, Stream, Work, checked_stream, submit

log = logging.getLogger("dynops.plan")


def _is_swapped(dtype: DType, planned: Spec) -> bool:
    """Whether it is the planned dtype in the other byte order."""
    return dtype != planned.dtype and dtype.newbyteorder() == planned.dtype


class Plan:
    """Made by `dynops.plan`. It is immutable and holds no operands."""

    def __init__(
        self,
        operator: Operator,
        arguments: Mapping[str, Any],
        outs: Sequence[Spec],
        threads: int,
        also_c_order: bool = False,
        /,
    ) -> None:
        """`arguments` are bound, with arrays as specs. `outs` may be empty."""
        self._prototype = prototype = operator.prototype
        self._name = name = operator.name
        self._call = call = prototype.check(arguments, outs)
        checked = {**arguments, **call.attributes}  # the caller's lists and 0-d arrays can change
        self._recipe = operator, checked, tuple(outs), threads, also_c_order
        layouts = [operator.infer(call)]
        if outs:
            outs = [
                Spec(out.shape, own.dtype, out.strides) if _is_swapped(out.dtype, own) else out
                for out, own in zip(outs, layouts[0], strict=True)
            ]
            check_outs(operator, outs, layouts[0])
            layouts = [tuple(outs)]
        elif also_c_order:  # what `numpy.empty(shape)` gives, so it is what many will pass
            layouts.append(tuple(Spec(spec.shape, spec.dtype) for spec in layouts[0]))
        device = host_device(threads)
        self._programs = [
            (build_program(operator, call, layout, device), [Slot(name, "out", s) for s in layout])
            for layout in dict.fromkeys(layouts)
        ]
        self._workspace_size = max(p.tiling.workspace_size for p, _ in self._programs)
        self._allocated = self._workspace_size + sum(spec.nbytes for spec in self.outputs)
        self._inputs = [
            Slot(name, o.name, call.inputs[o.name]) if o.name in call.inputs else None
            for o in prototype.inputs
        ]
        # What every kernel receives: the address of each input, each output, and the workspace.
        self._addresses = struct.Struct(f"{len(prototype.inputs) + len(prototype.outputs) + 1}P")
        log.debug("planned %r", self)

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The shape, dtype and strides of each result."""
        return self._programs[0][0].outputs

    @property
    def workspace_size(self) -> int:
        """The bytes that a run needs, at any alignment. Their old contents never matter."""
        return self._workspace_size

    def explain(self) -> str:
        """The strategy and why, the steps with their tiles, and each workspace region."""
        return explain(self._prototype, self._call, self._programs[0][0], self._workspace_size)

    def __repr__(self) -> str:
        strategy = self._programs[0][0].tiling.strategy
        return f"<Plan {describe_call(self._prototype, self._call)}, strategy {strategy}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is planned again where it arrives, for that machine."""
        return Plan, self._recipe

    def run(self, *inputs: Any, out: Any = None, workspace: Any = None) -> Any:
        """Compute the result. Given `out` and `workspace`, it allocates no buffer.

        Arrays must have the planned shape, dtype and strides. The result is `out`, or else a new
        array of the first input's kind. Runs that overlap in time need a workspace each.
        """
        placed, addresses = self._place_inputs(inputs)
        if out is None:
            results = self._run_matching(addresses, self._place_workspace(workspace, placed))
            return hand_back(inputs[0], results)
        job, result = self._writing(out, workspace, placed, addresses)
        job(None)
        return result

    def launch(self, *inputs: Any, out: Any = None, workspace: Any = None, stream: Stream) -> Event:
        """As `run`, but it only checks the arguments, and leaves the work to the stream.

        The stream keeps the arrays alive. Leave them unchanged until the event is reached.
        """
        return submit(checked_stream(self._name, stream), *self._job(inputs, out, workspace))

    def _job(self, inputs: Sequence[Any], out: Any, workspace: Any) -> tuple[Work, Any]:
        """A checked run that can be done any number of times, and its result."""
        placed, addresses = self._place_inputs(inputs)
        if out is None:
            out = hand_back(inputs[0], self._new_results())
        found = self._writing(out, workspace, placed, addresses)
        pin(*inputs, *as_outs(self._name, out, len(self.outputs)), workspace)
        return found

    def _new_results(self) -> list[Array]:
        if self._allocated > SURE_TO_FIT:
            check_fits(f"{self._name}: the result and the workspace need", self._allocated)
        return list(map(Spec.empty, self._programs[0][0].outputs))

    def _run_matching(self, addresses: list[int], workspace: Array | None = None) -> list[Array]:
        """`run` into new arrays, for inputs that are known to fit."""
        arrays = self._new_results()
        self._execute(self._programs[0][0], [*addresses, *map(address, arrays)], workspace)
        return arrays

    def _execute(
        self, program: Program, addresses: list[int], workspace: Array | None, check: Check = None
    ) -> None:
        start = log.isEnabledFor(logging.DEBUG) and time.perf_counter()
        scratch = allocate(self._workspace_size) if workspace is None else workspace
        base = aligned(address(scratch))
        operands = self._addresses.pack(*addresses, base)
        for runner in program.runners:
            runner.run(operands, base, check)
        if start:
            log.debug("ran %s in %.3f ms", self._name, 1e3 * (time.perf_counter() - start))

    def _place_inputs(self, inputs: Sequence[Any]) -> tuple[list[Placed], list[int]]:
        if len(inputs) > len(self._inputs):
            raise InvalidTypeError(
                f"{self._name}: got {len(inputs)} inputs, but takes at most {len(self._inputs)}. "
                "Pass out and workspace by keyword."
            )
        placed, addresses = [], []
        for index, slot in enumerate(self._inputs):
            value = inputs[index] if index < len(inputs) else None
            if slot is None:
                if value is not None:
                    self._check_preset(self._prototype.inputs[index].name, value)
                addresses.append(0)
            elif value is None:
                raise MissingArgumentError(f"{self._name}: the plan needs {slot.name}.")
            else:
                placed.append(slot.place(as_input(value, self._name, slot.name)))
                addresses.append(address(placed[-1][1]))
        return placed, addresses

    def _check_preset(self, name: str, value: Any) -> None:
        """An input that the plan has no array for may only repeat the name it was planned with."""
        planned = self._call.attributes.get(name)
        if not (isinstance(value, str) and value == planned):
            raise InvalidValueError(
                f"{self._name}: the plan was made for {name}={planned!r}. "
                f"Leave {name} out, or make a plan for this one."
            )

    def _writing(
        self, out: Any, workspace: Any, placed: list[Placed], addresses: list[int]
    ) -> tuple[Callable[[Check], None], Any]:
        """A job that writes to the caller's arrays and keeps the operands alive, and its result."""
        results = as_outs(self._name, out, len(self.outputs))
        arrays = [as_array(result, self._name, "out", written=True) for result in results]
        swapped = []  # kernels write in the planned byte order
        for index, own in enumerate(self.outputs):
            if _is_swapped(arrays[index].dtype, own):
                arrays[index] = arrays[index].view(own.dtype)
                swapped.append(arrays[index])
        program = self._place_outs(arrays, placed, addresses)
        scratch = self._place_workspace(workspace, placed)
        for result in results:
            mark_written(result)

        def job(check: Check, _keep_alive: list[Placed] = placed) -> None:
            self._execute(program, addresses, scratch, check)
            for array in swapped:
                array.byteswap(inplace=True)

        return job, unwrap(results)

    def _place_outs(
        self, arrays: Sequence[Array], placed: list[Placed], addresses: list[int]
    ) -> Program:
        """Adds to `placed` and `addresses`. Returns the program that writes this layout."""
        fitting = (pair for pair in self._programs if all(map(Slot.fits, pair[1], arrays)))
        program, slots = next(fitting, self._programs[0])
        for slot, array in zip(slots, arrays, strict=True):
            output = slot.place(array)
            check_writable(self._name, output, placed)
            placed.append(output)
            addresses.append(address(array))
        return program

    def _place_workspace(self, workspace: Any, placed: list[Placed]) -> Array | None:
        if workspace is None:
            return None
        array = as_array(workspace, self._name, "the workspace", written=True)
        check_writable(self._name, place_workspace(self._name, array, self._workspace_size), placed)
        mark_written(workspace)
        return array


def step_runs(plan: Plan, inputs: Sequence[Any]) -> list[tuple[str, Callable[[], None]]]:
    """Each step by name, to be run in order and timed apart. The caller keeps the inputs alive."""
    program, workspace = plan._programs[0][0], allocate(plan.workspace_size)
    outs = [spec.empty() for spec in program.outputs]
    base = aligned(address(workspace))
    operands = plan._addresses.pack(*plan._place_inputs(inputs)[1], *map(address, outs), base)

    def run(runner: Runner, _keep_alive: Any) -> None:
        runner.run(operands, base)

    steps = zip(program.tiling.steps, program.runners, strict=True)
    return [(step.name, partial(run, runner, (outs, workspace))) for step, runner in steps]


def hand_back(example: Any, arrays: list[Array]) -> Any:
    """New results, as the caller's kind of array."""
    return unwrap(arrays if type(example) is np.ndarray else [like(example, a) for a in arrays])


def unwrap(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def as_outs(operator: str, out: Any, count: int) -> list[Any]:
    """`out=` is one array or spec, or a tuple with one for each output."""
    outs = list(out) if isinstance(out, tuple) else [out]
    if len(outs) != count:
        raise InvalidTypeError(f"{operator}: out has {len(outs)} entries, but must have {count}.")
    return outs
