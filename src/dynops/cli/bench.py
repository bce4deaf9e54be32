"""`dynops bench`."""

import statistics
from functools import partial

from dynops.api.planning import call
from dynops.api.registry import find_operator
from dynops.cli.kit_options import CaseOption, OperatorArgument, given_cases
from dynops.cli.terminal import show_table
from dynops.core.errors import KernelError

ROUNDS = 5
PAUSE_SECONDS = 0.12  # NumPy's BLAS threads keep spinning for a while


def bench(source: OperatorArgument, case: CaseOption = None) -> None:
    """Time an operator against its own NumPy reference, which gets halves as float32."""
    from dynops.kit import accuracy, calls, samples, timing
    from dynops.kit.notation import show_case

    operator, rows = find_operator(source), []
    for each in given_cases(operator, case) or samples.workloads(operator):
        inputs, checked = calls.random_inputs(operator, each, 0), calls.checked(operator, each)[0]
        results = calls.run_over(operator, each, inputs)
        outcomes = accuracy.outcomes(operator, checked, inputs, results)
        for output, outcome in zip(operator.prototype.outputs, outcomes, strict=True):
            if complaint := accuracy.complaint(operator, output.name, outcome):
                raise KernelError(f"{operator.name}: a wrong result is not timed. {complaint}")
        arguments = operator.prototype.bind(each.inputs, each.attributes) | inputs
        arrays = [arguments.pop(operand.name) for operand in operator.prototype.inputs]
        contenders = (
            partial(call, operator, arrays, arguments, None),
            partial(operator.reference, checked, accuracy.baseline_inputs(inputs)),
        )
        times = timing.take_turns(contenders, ROUNDS, PAUSE_SECONDS)
        ours, theirs = map(statistics.median, times)
        rows.append((show_case(operator.prototype, each), 1e3 * ours, 1e3 * theirs, theirs / ours))
    show_table(["case", "dynops ms", "NumPy ms", "NumPy / dynops"], rows)
