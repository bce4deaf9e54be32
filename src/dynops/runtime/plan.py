"""`Plan`: a checked and compiled call, ready to run any number of times from any thread."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Authored, OpDef
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.replay import Numbers
from dynops.core.spec import MAYBE_CONJUGATE, Formatted, Spec, in_format, spec_of
from dynops.runtime.arrays import as_outs
from dynops.runtime.backend import Explanation, Program
from dynops.runtime.calls import (
    Dispatcher,
    Form,
    Values,
    check_call,
    describe_call,
    in_planned_order,
)
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.threads import checked_count, get_num_threads
from dynops.runtime.devices import backend_named, backend_of
from dynops.runtime.dynamo import DYNAMO, is_under_dynamo, never_compiled, outside_the_graph
from dynops.runtime.operands import wrap_input
from dynops.runtime.queues import GpuQueue, Work
from dynops.runtime.registry import Source, find_operator
from dynops.runtime.streams import Event, Stream, gpu_queue_of, submit

log = logging.getLogger("dynops.plan")


class Plan:
    """A checked and compiled call, made by `dynops.plan`. It is immutable and holds no operands."""

    def __init__(
        self,
        operator: OpDef,
        arguments: Mapping[str, object],
        outs: Sequence[Spec],
        threads: int,
        also_c_order: bool = False,
        device: str = CPU.name,
        /,
    ) -> None:
        """Plan a call whose `arguments` are bound, with arrays as specs. `outs` may be empty."""
        call, outputs = check_call(operator, arguments, outs)
        checked = {**arguments, **call.given}  # the caller's lists and 0-d arrays can change
        self._recipe = operator, checked, tuple(outs), threads, also_c_order, device
        self._operator = operator
        self._backend = backend = backend_named(device)
        self._prototype, self._call, layouts = operator.prototype, call, [outputs]
        if also_c_order and not outs:  # what `numpy.empty(shape)` gives, so many will pass it
            layouts.append(tuple(Spec(spec.shape, spec.dtype) for spec in outputs))
        build = partial(backend.build, operator, threads=threads)
        built = [build(call, layout) for layout in dict.fromkeys(layouts)]
        size, self._explanation = max(p.workspace_size for p, _ in built), built[0][1]
        self._programs = [replace(program, workspace_size=size) for program, _ in built]
        arrays_alone = replace(self._prototype, attributes=())
        self._count = len(arrays_alone.inputs)
        fitting = partial(_fitting, arrays_alone, call, self._programs, build)
        self._dispatcher = Dispatcher(arrays_alone, lambda form: partial(fitting, form), backend)
        log.debug("planned %r", self)

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The shape, dtype and strides of each result."""
        return self._programs[0].outputs

    @property
    def workspace_size(self) -> int:
        """The bytes that a run needs, at any alignment. Their old contents never matter."""
        return self._programs[0].workspace_size

    def explain(self) -> str:
        """Describe the strategy and its reason, the steps with their tiles, and the workspace."""
        head = describe_call(self._prototype, self._call), *(f"  -> {s}" for s in self.outputs)
        return "\n".join([*head, *self._explanation.lines(self.workspace_size)])

    def __repr__(self) -> str:
        call = describe_call(self._prototype, self._call)
        return f"<Plan {call}, strategy {self._explanation.strategy}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the arguments, so that the call is planned again for the machine that loads it."""
        return Plan, self._recipe

    def run(self, *inputs: object, out: object = None, workspace: object = None) -> Any:
        """Compute the result. Given `out` and `workspace`, it allocates no buffer.

        Arrays must have the planned shape, dtype and strides. The result is `out`, or else a new
        array of the first input's kind. Runs that overlap in time need a workspace each.
        """
        if DYNAMO in sys.modules and is_under_dynamo():
            return outside_the_graph(self.run, *inputs, out=out, workspace=workspace)
        if len(inputs) != self._count or self._operator.is_stale:
            inputs = self._padded(inputs)
        # `Dispatcher.run` would try this too, but asking here saves the usual run a call.
        result = self._dispatcher.run_plain(inputs, (), out, workspace)
        return self._dispatcher.run(inputs, (), out, workspace) if result is None else result

    @never_compiled
    def launch(
        self, *inputs: object, out: object = None, workspace: object = None, stream: Stream
    ) -> Event:
        """Check the arguments as `run` does, and leave the work to a stream. Returns its event.

        The stream keeps the arrays alive. Leave them unchanged until the event is reached.
        """
        stream = Stream._checked(f"{self._prototype.name}: stream", stream)
        gpu_queue = gpu_queue_of(stream, self._backend)
        return submit(stream, *self._defer(inputs, out, workspace, gpu_queue), gpu_queue)

    def _defer(
        self, inputs: Values, out: object, workspace: object, gpu_queue: GpuQueue | None
    ) -> tuple[Work, object]:
        return self._dispatcher.defer(self._padded(inputs), out, workspace, gpu_queue)

    def _padded(self, inputs: Values) -> Values:
        """Check that the plan can take these inputs, and add a None for each that was left out."""
        self._operator.refuse_if_stale()
        if len(inputs) > self._count:
            raise InvalidTypeError(
                f"{self._prototype.name}: got {len(inputs)} inputs, but takes at most "
                f"{self._count}. Pass out and workspace by keyword."
            )
        return inputs + (None,) * (self._count - len(inputs))


def _fitting(
    prototype: Prototype,
    call: Call,
    programs: Sequence[Program],
    build: Callable[[Call, tuple[Spec, ...]], tuple[Program, Explanation]],
    form: Form,
    numbers: Numbers,
) -> Program:
    """Check that all the arrays are as planned, and return the program for the layout of `out`.

    A run may have other lazy conjugates than were planned. It then gets a program of its own.
    """
    (specs, given, _), name = form.filled(numbers, len(prototype.inputs)), prototype.name
    others = {}
    for operand, spec in zip(prototype.inputs, specs, strict=False):
        if planned := call.inputs.get(operand.name):
            if isinstance(spec, Spec) and {spec.format, planned.format} == {*MAYBE_CONJUGATE}:
                others[operand.name], spec = spec, in_format(spec, planned.format)
            _check_as_planned(name, operand.name, spec, planned)
        elif spec not in (None, preset := call.attributes.get(operand.name)):
            raise InvalidValueError(
                f"{name}: the plan was made for {operand.name}={preset!r}. "
                f"Leave {operand.name} out, or make a plan for this one."
            )
    outs = tuple(map(in_planned_order, given, programs[0].outputs))
    program = next((each for each in programs if each.outputs == outs), programs[0])
    for out, planned in zip(outs, program.outputs, strict=False):
        _check_as_planned(name, "out", out, planned)
    if others:
        own, _ = build(replace(call, inputs={**call.inputs, **others}), program.outputs)
        if own.workspace_size > program.workspace_size:
            raise InvalidValueError(f"{name}: its tuning has changed since the plan. Plan again.")
        return replace(own, workspace_size=program.workspace_size)
    return program


def _check_as_planned(operator: str, name: str, spec: Spec | str | None, planned: Spec) -> None:
    """Refuse an array that is missing, or has another spec than was planned."""
    if spec is None:
        raise MissingArgumentError(f"{operator}: the plan needs {name}.")
    if spec != planned:
        is_alike = isinstance(spec, Spec) and spec.dtype == planned.dtype
        raise (InvalidValueError if is_alike else InvalidTypeError)(
            f"{operator}: {name} is {spec!r}, but the plan was made for {planned}. "
            "Make a plan for this shape, dtype and strides."
        )


@never_compiled
def plan(
    operator: Source | OpDef | Authored,
    /,
    *inputs: object,
    out: object = None,
    threads: int | None = None,
    device: object = None,
    **attributes: object,
) -> Plan:
    """Check a call, choose its tiles and compile what it needs. Nothing is computed yet.

    Inputs go by position, as arrays or `Spec`s; attributes go by keyword. `out` (a `Spec` or an
    array) fixes the layout of the result. Without it, `run` accepts the layout in `plan.outputs`,
    which is the fastest, and C order. `threads` defaults to `get_num_threads()`. `device` is "cpu",
    "cuda", "cuda:N" or a `torch.device`; by default it is where the inputs are.
    """
    record = find_operator(operator, inputs, attributes)
    prototype, name = record.prototype, record.name
    prototype.refuse_ambiguous_nones(attributes)
    arguments = prototype.bind(inputs, attributes)
    outs = as_outs(prototype, out)
    backend = backend_of([*arguments.values(), *outs]) if device is None else backend_named(device)

    def described(x: object, operand: Operand | None) -> Spec:
        """The spec of an input, or with no operand of an `out`. It may be on any device."""
        if isinstance(x, Spec):
            return x
        if isinstance(x, Formatted) and operand:
            return spec_of(x)
        holder = CPU if CPU.holds(x) else backend_of([x])
        if not operand:
            return spec_of(holder.wrap(x, name, "out", written=True))
        if holder is not backend:
            return spec_of(holder.wrap(x, name, operand.name))
        return spec_of(wrap_input(backend, name, operand, x))

    for operand in prototype.inputs:
        arguments[operand.name] = x = prototype.spelled(operand, arguments[operand.name], arguments)
        if not operand.needs_no_array(x):
            arguments[operand.name] = described(x, operand)
    specs = [described(x, None) for x in outs]
    threads = get_num_threads() if threads is None else checked_count(f"{name}: threads", threads)
    return Plan(record, arguments, specs, threads, True, backend.name)
