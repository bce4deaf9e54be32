"""Finding the program for a call's arguments: by a native key, by a replay, or by planning."""

import functools
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from dynops.core.dtypes import DType
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError, OutOfMemoryError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call, Prototype
from dynops.core.replay import Numbers, Replayer
from dynops.core.spec import CONJUGATE, Conjugated, Formatted, Spec, in_format, spec_of
from dynops.core.tables import Dependents
from dynops.core.target import CHECKS_BOUNDS
from dynops.runtime.arrays import is_conjugate, is_tensor
from dynops.runtime.backend import ADDRESSABLE, Backend, Program
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.call_key import split_key
from dynops.runtime.cpu.program import tensors
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.devices import backend_of
from dynops.runtime.dynamo import DYNAMO, is_under_dynamo, outside_the_graph
from dynops.runtime.operands import Operands, stays_lazy
from dynops.runtime.queues import GpuQueue, Work

log = logging.getLogger("dynops.plan")

MOST_KEYS = 256  # programs that are kept, for each operator or plan

Values = tuple[object, ...]  # one for each of a prototype's inputs, or of its attributes
Specs = Sequence[Spec | str | None]
ArrayForm = tuple[DType, int, bool] | Spec | str | None  # a dtype, a rank, and whether conjugated
Planner = Callable[[Numbers], Program]


class Form(NamedTuple):
    """A call without its numbers, which are its lengths, shapes and strides.

    Calls of one form share a planner, which makes a program from the numbers.
    """

    backend: Backend
    arrays: tuple[ArrayForm, ...]  # the inputs, then the outs
    attributes: Values
    typed: bytes | str  # the attributes again, such that 1, 1.0 and True differ
    lengths: tuple[int, ...]  # the places of the attributes that are among the numbers
    threads: int

    def filled(self, numbers: Numbers, inputs: int) -> tuple[Specs, Sequence[Spec], Values]:
        """Put the numbers back, and return the input specs, the output specs and the attributes."""
        rest = iter(numbers)

        def spec(dtype: DType, rank: int, is_conjugate: bool) -> Spec:
            shape, strides = ([next(rest) for _ in range(rank)] for _ in range(2))
            plain = Spec(shape, dtype, strides)
            return in_format(plain, CONJUGATE) if is_conjugate else plain

        attributes = [next(rest) if n in self.lengths else x for n, x in enumerate(self.attributes)]
        specs = [spec(*array) if isinstance(array, tuple) else array for array in self.arrays]
        return specs[:inputs], cast(list[Spec], specs[inputs:]), tuple(attributes)


class Dispatcher:
    """Runs calls of one prototype. It remembers a planner for each form, and each program."""

    def __init__(
        self,
        prototype: Prototype,
        planner: Callable[[Form], Planner],
        backend: Backend | None = None,
    ) -> None:
        """Start with empty caches. With no back end, each call runs where its inputs are."""
        self._backend = backend
        self.programs = Dependents[Program](MOST_KEYS)
        self._planners = Dependents[Planner](MOST_KEYS)
        self._prototype, self._new_planner = prototype, planner
        self._places = [n for n, each in enumerate(prototype.attributes) if each.is_length]
        self.lengths = sum(1 << place for place in self._places)  # as a mask, for `describe`

    def run(
        self, inputs: Values, attributes: Values, out: object = None, workspace: object = None
    ) -> object:
        """Run a call. `inputs` and `attributes` have a value for each of the prototype's."""
        if DYNAMO in sys.modules and is_under_dynamo():
            return outside_the_graph(self.run, inputs, attributes, out, workspace)
        if (result := self.run_plain(inputs, attributes, out, workspace)) is None:
            return self._run_checked(b"", inputs, attributes, out, workspace)
        return result

    def run_plain(
        self, inputs: Values, attributes: Values, out: object, workspace: object
    ) -> object:
        """Run a call by its native key. If it has none, do nothing and return None.

        The caller must have seen that it is not under Dynamo.
        """
        key = entry.describe(self.lengths, attributes, inputs, out, workspace)
        if (program := self.programs.get(key)) is None:
            if not key:
                return None
            form, numbers = split_key(key)
            if not (planner := self._planners.get(form)):
                return self._run_unplanned(key, inputs, attributes, out, workspace)
            program = self.programs.find(key, planner, numbers)
        out = program.run(inputs, out, workspace)
        return out[0] if type(out) is tuple and len(out) == 1 else out

    def _run_unplanned(
        self, key: bytes, inputs: Values, attributes: Values, out: object, workspace: object
    ) -> object:
        """Run a call whose key has no planner.

        If a lazy conjugate must be copied, the key never gets one: its program would read the
        memory as it is.
        """
        for place, (operand, x) in enumerate(zip(self._prototype.inputs, inputs, strict=True)):
            if is_conjugate(x) and not stays_lazy(self._backend or backend_of(inputs), operand):
                readable = *inputs[:place], x.resolve_conj(), *inputs[place + 1 :]
                return self.run(readable, attributes, out, workspace)
        return self._run_checked(key, inputs, attributes, out, workspace)

    def _run_checked(
        self, key: bytes, inputs: Values, attributes: Values, out: object, workspace: object
    ) -> object:
        """Run a call with every check, because it has no key or its form is new."""
        generation = Dependents.generation
        if any(map(is_tensor, inputs)):
            tensors()  # from now on, a plain tensor has a key
        operands, planner, program = self._prepare(inputs, attributes, out)
        work, result = operands.bind(program, workspace, is_later=False)
        if key and operands.is_direct:
            self.programs.keep(key, program, generation)
            if workspace is None:  # only `bind` checks a workspace's length
                self._planners.keep(split_key(key)[0], planner, generation)
        work(None)
        return result

    def defer(
        self, inputs: Values, out: object, workspace: object, gpu_queue: GpuQueue | None
    ) -> tuple[Work, object]:
        """Check a call now, and return the work for a stream to do, with its future result."""
        operands, _, program = self._prepare(inputs, (), out)
        return operands.bind(program, workspace, is_later=True, gpu_queue=gpu_queue)

    def _prepare(
        self, inputs: Values, attributes: Values, out: object
    ) -> tuple[Operands, Planner, Program]:
        """Wrap a call's arrays, and find or make its planner and its program."""
        prototype, arrays = self._prototype, list[ArrayForm]()
        try:
            backend = self._backend or backend_of(inputs)
            operands = Operands(backend, prototype, inputs, out)
            if not entry.describe(0, attributes):  # such as a list, which could change later
                attributes = prototype.checked_values(attributes)
        except Error:
            prototype.bind(inputs, prototype.named(attributes))  # what is missing comes first
            raise
        lengths = {n: value for n in self._places if type(value := attributes[n]) is int}
        attributes = tuple([0 if n in lengths else x for n, x in enumerate(attributes)])
        numbers = [*lengths.values()]
        for x in (*operands.inputs, *operands.outs):
            if isinstance(x, Formatted | str | None):
                arrays.append(spec_of(x) if isinstance(x, Formatted) else x)
            else:
                arrays.append((x.dtype, x.ndim, type(x) is Conjugated))
                numbers += x.shape + x.strides
        typed = entry.describe(0, attributes) or repr(attributes)
        form = Form(backend, tuple(arrays), attributes, typed, (*lengths,), get_num_threads())
        planner = self._planners.find(form, self._new_planner, form)
        return operands, planner, self.programs.find((form, *numbers), planner, numbers)


def describe_call(prototype: Prototype, call: Call) -> str:
    """A call as text, with specs for its arrays. It omits defaults, which a preset may change."""
    arguments = {**call.inputs, **call.given}
    shown = [f"{name}={value!r}" for name, value in arguments.items() if value is not None]
    return f"{prototype.name}({', '.join(shown)})"


def in_planned_order(spec: Spec, planned: Spec) -> Spec:
    """An `out`'s spec in the planned byte order, since an `out` may have the other one."""
    is_swapped = spec.dtype != planned.dtype and spec.dtype.newbyteorder() == planned.dtype
    return Spec(spec.shape, planned.dtype, spec.strides) if is_swapped else spec


def check_call(
    operator: OpDef, arguments: Mapping[str, object], outs: Sequence[Spec]
) -> tuple[Call, tuple[Spec, ...]]:
    """Check a call's arguments, and return the call with its outputs.

    The caller's `outs` may differ from the inferred outputs in strides alone.
    """
    inferred = operator.infer(call := operator.prototype.check(arguments, outs))
    outs = tuple(map(in_planned_order, outs, inferred))
    for out, expected in zip(outs, inferred, strict=False):
        if out.dtype != expected.dtype:
            raise InvalidTypeError(
                f"{operator.name}: out has dtype {out.dtype}, but the result is {expected.dtype}."
            )
        if out.shape != expected.shape:
            raise InvalidValueError(
                f"{operator.name}: out has shape {out.shape}, but the result has {expected.shape}."
            )
    for spec in (*call.inputs.values(), *(outputs := outs or inferred)):
        if any(abs(number) >= ADDRESSABLE for number in (spec.nbytes, *spec.shape, *spec.strides)):
            raise OutOfMemoryError(f"{operator.name}: {spec} is too large to address.")
    return call, outputs


def _planned(operator: OpDef, form: Form, numbers: Numbers) -> Program:
    """Check, tile and compile the call that a form and its numbers describe."""
    prototype = operator.prototype
    inputs, outs, attributes = form.filled(numbers, len(prototype.inputs))
    call, outputs = check_call(operator, prototype.bind(inputs, prototype.named(attributes)), outs)
    program, explanation = form.backend.build(operator, call, outputs, form.threads)
    if log.isEnabledFor(logging.DEBUG):
        log.debug("planned %s, strategy %s", describe_call(prototype, call), explanation.strategy)
    return program


def _planner(operator: OpDef, form: Form) -> Planner:
    """The function that makes a form's programs, by a replay where it can.

    Users' operators are never replayed: their functions get real integers for each new shape.
    """
    plan = functools.partial(_planned, operator, form)
    if operator.definition or CHECKS_BOUNDS:
        return plan
    replay = Replayer(plan)
    return lambda numbers: (plan if log.isEnabledFor(logging.DEBUG) else replay)(numbers)


@functools.lru_cache(256)
def dispatcher_of(operator: OpDef) -> Dispatcher:
    """The dispatcher that an operator's one-call function uses, on any device."""
    return Dispatcher(operator.prototype, functools.partial(_planner, operator))
