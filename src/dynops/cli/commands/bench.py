"""`dynops bench`."""

import statistics
from functools import partial

from dynops.bindings.functions import call
from dynops.cli.commands.options import CaseOption, OperatorArgument, given_cases
from dynops.cli.io.terminal import show_table
from dynops.core.errors import KernelError
from dynops.runtime.registry import find_operator

ROUNDS = 5
PAUSE_SECONDS = 0.12  # NumPy's BLAS threads keep spinning for a while


def bench(source: OperatorArgument, case: CaseOption = None) -> None:
    """Time an operator against its own NumPy reference, which gets halves as float32."""
    from dynops.kit.define.notation import show_case
    from dynops.kit.perf import timing
    from dynops.kit.verify import accuracy, calls, samples

    operator, rows = find_operator(source), []
    for each in given_cases(operator, case) or samples.workloads(operator):
        inputs, checked = calls.random_inputs(operator, each, 0), calls.checked(operator, each)[0]
        results = calls.run_over(operator, each, inputs)
        outcomes = accuracy.outcomes(operator, checked, inputs, results)
        for output, outcome in zip(operator.prototype.outputs, outcomes, strict=True):
            if complaint := accuracy.complaint(operator, output.name, outcome):
                raise KernelError(f"{operator.name}: a wrong result is not timed. {complaint}")
        arguments = operator.prototype.bind(each.inputs, each.attributes) | inputs
        arrays = tuple(arguments.pop(operand.name) for operand in operator.prototype.inputs)
        contenders = (
            partial(call, operator, arrays, tuple(arguments.values()), None),
            partial(operator.reference, checked, accuracy.baseline_inputs(inputs)),
        )
        times = timing.take_turns(contenders, ROUNDS, PAUSE_SECONDS)
        ours, theirs = map(statistics.median, times)
        rows.append((show_case(operator.prototype, each), 1e3 * ours, 1e3 * theirs, theirs / ours))
    show_table(["case", "dynops ms", "NumPy ms", "NumPy / dynops"], rows)
