"""`dynops bench`."""

import statistics
from functools import partial

import typer

from dynops.bindings.functions import call
from dynops.cli.commands.options import CaseOption, DeviceOption, OperatorArgument, timing_setup
from dynops.cli.io.terminal import show_table
from dynops.core.errors import KernelError

ROUNDS = 5
PAUSE_SECONDS = 0.12  # NumPy's BLAS threads keep spinning for a while


def bench(source: OperatorArgument, case: CaseOption = None, device: DeviceOption = "cpu") -> None:
    """Time an operator against its own NumPy reference, which gets halves as float32."""
    from dynops.kit.define.notation import show_case
    from dynops.kit.perf import timing
    from dynops.kit.verify import accuracy, calls, guards
    from dynops.kit.verify.verifier import Verifier

    operator, backend, cases = timing_setup(source, case, device)
    gpu, rows = guards.gpu_of(backend), []
    for each in cases:
        inputs, checked = calls.random_inputs(operator, each, 0), calls.call_of(operator, each)
        if failure := Verifier(operator, backend=backend).inaccuracy(each, inputs):
            raise KernelError(f"{operator.name}: a wrong result is not timed. {failure}")
        arguments = calls.arguments_of(operator, each)
        named = [arguments.pop(operand.name) for operand in operator.prototype.inputs]
        pairs = zip(calls.placed(operator, inputs, backend), named, strict=True)
        arrays = tuple(name if array is None else array for array, name in pairs)
        whole = partial(call, operator, arrays, tuple(arguments.values()), None)
        if gpu and gpu.is_interpreted:  # its tensors look like the host's
            whole = partial(calls.plan_for(operator, each, inputs, backend=backend).run, *arrays)
        contenders = (
            timing.on_device(whole, backend),
            partial(operator.reference, checked, accuracy.baseline_inputs(inputs)),
        )
        times = timing.take_turns(contenders, ROUNDS, PAUSE_SECONDS)
        ours, theirs = map(statistics.median, times)
        rows.append((show_case(operator.prototype, each), 1e3 * ours, 1e3 * theirs, theirs / ours))
    show_table(["case", "dynops ms", "NumPy ms", "NumPy / dynops"], rows)
    if operator.is_vectorized:
        typer.echo("NumPy runs the function on one item at a time, as numpy.vectorize does.")
