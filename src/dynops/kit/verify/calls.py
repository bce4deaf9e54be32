"""What a sample case becomes: a checked call, random arrays, a plan and a run."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import Error, KernelError, OutOfMemoryError, show_bytes
from dynops.core.limits import usable_memory
from dynops.core.operator import Case, Data, OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.kit.verify.guards import Guarded
from dynops.kit.verify.patterns import PATTERNS, with_pattern
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.plan import Plan

FLOAT_RANGE, INTEGER_RANGE = (-2, 2), (-100, 100)
MARKED_SHARE = 0.3  # of an input whose pattern is an attribute's name: they get its value
BYTES_PER_ELEMENT = 128  # the memory per element of all the copies that checking makes

Arrays = Mapping[str, Array]


def arguments_of(operator: OpDef, case: Case) -> dict[str, object]:
    """A case's inputs and attributes by name, in the prototype's order."""
    return operator.prototype.bind(case.inputs, case.attributes)


def checked(operator: OpDef, case: Case) -> tuple[Call, tuple[Spec, ...]]:
    """Check a case as planning would, and return its call and the specs of its outputs."""
    call = operator.prototype.check(arguments_of(operator, case))
    return call, operator.infer(call)


def call_of(operator: OpDef, case: Case) -> Call:
    return checked(operator, case)[0]


def is_accepted(operator: OpDef, case: Case) -> bool:
    """Whether the operator takes the case. A fault in its own code is raised."""
    try:
        checked(operator, case)
    except KernelError:  # a fault in the operator, and no refusal
        raise
    except Error:
        return False
    return True


def elements(operator: OpDef, case: Case) -> int:
    """The number of elements in all of a case's inputs and outputs."""
    call, outputs = checked(operator, case)
    return sum(spec.size for spec in (*call.inputs.values(), *outputs))


def is_within(
    operator: OpDef, case: Case, most_elements: int, most_flops: float = math.inf
) -> bool:
    """Whether the operator takes the case, and the case is no larger than these limits."""
    return (
        is_accepted(operator, case)
        and elements(operator, case) <= most_elements
        and (most_flops == math.inf or operator.flops(call_of(operator, case)) <= most_flops)
    )


def data_ranges(operator: OpDef, case: Case) -> dict[str, tuple[float, float]]:
    """The range of each input's random data, where the case or the operator gives one."""
    own = operator.definition.data_ranges(call_of(operator, case)) if operator.definition else {}
    found = {name: data.span for name, data in _suitable_data(operator, case).items()}
    return {**own, **found, **case.ranges}


def _suitable_data(operator: OpDef, case: Case) -> dict[str, Data]:
    """The data that a vectorized function needs, for inputs that the case gives no range."""
    found = operator.domain.data(call_of(operator, case)) if operator.domain else {}
    return {name: data for name, data in found.items() if name not in case.ranges}


def drawn(spec: Spec, data: Data | None, rng: np.random.Generator) -> Array:
    """A random array of this kind of data, or with None of the usual kind."""
    values = _random(spec, data.span if data else None, rng)
    return data.generator(values).astype(spec.dtype) if data and data.generator else values


def random_inputs(operator: OpDef, case: Case, *seed: int) -> dict[str, Array]:
    """Draw a case's input arrays, with their ranges, patterns and the operator's own structure."""
    if (needed := BYTES_PER_ELEMENT * elements(operator, case)) > usable_memory():
        raise OutOfMemoryError(f"{operator.name}: checking this case takes {show_bytes(needed)}.")
    call, ranges, inputs = call_of(operator, case), data_ranges(operator, case), {}
    data = {name: Data(span) for name, span in ranges.items()} | _suitable_data(operator, case)
    for name, spec in call.inputs.items():
        rng = np.random.default_rng([*seed, zlib.crc32(name.encode())])
        inputs[name] = drawn(spec, data.get(name), rng)
        if case.patterns.get(name) in PATTERNS:
            inputs[name] = with_pattern(case.patterns[name], inputs[name], rng)
        if name in operator.generators:
            inputs[name] = operator.generators[name](inputs[name]).astype(spec.dtype)
    if operator.definition:
        inputs = operator.definition.generate(call, inputs, np.random.default_rng(seed))
    for name, attribute in case.patterns.items():
        if attribute not in PATTERNS and name in inputs:
            is_marked = np.random.default_rng(seed).random(inputs[name].shape) < MARKED_SHARE
            marker = np.array(call.attributes[attribute]).astype(inputs[name].dtype)
            inputs[name] = np.where(is_marked, marker, inputs[name])
    return inputs


def _random(spec: Spec, span: tuple[float, float] | None, rng: np.random.Generator) -> Array:
    """A uniform array. A range of integers is cut to what the dtype can hold."""
    if spec.dtype.kind in "biu":
        limits = None if spec.dtype.kind == "b" else np.iinfo(spec.dtype.name)
        least, most = (limits.min, limits.max) if limits else (0, 1)
        first, last = (min(max(int(end), least), most) for end in span or INTEGER_RANGE)
        return np.asarray(rng.integers(first, last, spec.shape, spec.dtype.name, endpoint=True))
    low, high = span or FLOAT_RANGE
    values = np.asarray(rng.uniform(low, high, spec.shape))
    if spec.dtype.kind == "c":
        values = values + 1j * rng.uniform(low, high, spec.shape)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(spec.dtype)


def placed(operator: OpDef, arrays: Arrays, backend: Backend) -> list[object]:
    """Copy the inputs to the device where a caller would have them, in the prototype's order."""
    homes = {o.name: CPU if o.may_be_on_host else backend for o in operator.prototype.inputs}
    return [Guarded(arrays[n], home).array if n in arrays else None for n, home in homes.items()]


def plan_for(
    operator: OpDef,
    case: Case,
    arrays: Arrays,
    outs: Sequence[Array] = (),
    threads: int = 0,
    backend: Backend = CPU,
) -> Plan:
    """Plan a case for the layout of these arrays. With 0 threads it takes the current number."""
    arguments = arguments_of(operator, case) | {name: spec_of(x) for name, x in arrays.items()}
    threads = threads or get_num_threads()
    return Plan(operator, arguments, [*map(spec_of, outs)], threads, False, backend.name)


def spread_out(array: Array, backend: Backend = CPU) -> Array:
    """Copy an array to a layout with reversed axes and gaps, and on a CPU negative strides."""
    backing = np.zeros((2, *array.shape), array.dtype, order="F")
    # The extra axis varies fastest, so taking one of its two slices leaves the gaps.
    view: Array = (np.flip(backing) if backend is CPU else backing)[1, ...]
    view[...] = array
    return view


def broadcast_views(inputs: Arrays) -> Iterator[tuple[str, int, Array]]:
    """Yield, for each axis of each input, a view that repeats its first slice by a stride of 0."""
    for name, array in inputs.items():
        for axis in (axis for axis, length in enumerate(array.shape) if length > 1):
            yield name, axis, np.broadcast_to(array.take([0], axis), array.shape)


def run_over(
    operator: OpDef,
    case: Case,
    inputs: Arrays,
    threads: int = 0,
    *,
    backend: Backend = CPU,
    old_workspace: int = 0,
    old_outputs: int = 0,
    strided_outputs: bool = False,
) -> tuple[Array, ...]:
    """Run a case between the guard bands of `guards.py`, and return its outputs.

    The workspace and the outputs are first filled with the bytes `old_workspace` and `old_outputs`.
    """
    outs = [spec.empty() for spec in checked(operator, case)[1]]
    for out in outs:
        out[...] = np.full(out.itemsize, old_outputs, np.uint8).view(out.dtype)[0]
    outs = [spread_out(out, backend) for out in outs] if strided_outputs else outs
    plan = plan_for(operator, case, inputs, outs, threads, backend)
    workspace = Guarded(np.full(plan.workspace_size, old_workspace, np.uint8), backend)
    guarded = [Guarded(out, backend) for out in outs]
    arrays = tuple(each.array for each in guarded)
    plan.run(*placed(operator, inputs, backend), out=arrays, workspace=workspace.array)
    workspace.read(f"{operator.name}: the workspace")
    pairs = zip(guarded, operator.prototype.outputs, strict=True)
    return tuple(each.read(f"{operator.name}: {operand.name}") for each, operand in pairs)


def same_bits(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))
