"""How large an operator's error is, where it is worst, and how it grows with the reduced length."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.measures import differences
from dynops.core.operator import Case, OpDef
from dynops.kit.verify.accuracy import Outcome, epsilon, finfo, outcomes
from dynops.kit.verify.calls import call_of, is_within, random_inputs
from dynops.kit.verify.dimensions import dimensions, is_reduced
from dynops.kit.verify.edges import MAX_ELEMENTS, MAX_FLOPS
from dynops.kit.verify.verifier import Verifier

LENGTHS = [4**power for power in range(2, 11)]


class Errors(NamedTuple):
    """The errors of one output: a row of the table that `--precision` prints."""

    output: str
    absolute: float  # this and the next two are each the greatest error of any element
    relative: float
    ulps: float
    worst: str  # the element with the greatest absolute error
    overall: float  # the error by `operator.measure`, in units of the dtype's epsilon
    baseline: float  # the same, for the reference in the result's precision


def _spacing(size: Array, dtype: DType) -> Array:
    """The gap between neighbouring numbers of the dtype, at each of these magnitudes."""
    if dtype.kind in "biu":
        return np.ones_like(size)
    exponent = np.floor(np.log2(np.maximum(size, float(finfo(dtype).smallest_normal))))
    return np.asarray(epsilon(dtype) * 2**exponent)


def _errors(operator: OpDef, name: str, outcome: Outcome) -> Errors:
    result, exact, baseline, _ = outcome
    (error, size), unit = differences(result, exact), epsilon(result.dtype) or 1
    worst = np.unravel_index(error.argmax(), error.shape)
    return Errors(
        name,
        float(error.max()),
        float((error / np.where(size > 0, size, 1)).max()),
        float((error / _spacing(size, result.dtype)).max()),
        f"[{', '.join(map(str, worst))}]",
        operator.measure(result, exact) / unit,
        operator.measure(baseline, exact) / unit,
    )


def measure(verifier: Verifier, case: Case) -> list[Errors]:
    """Run a case, and measure the errors of each output that has a finite exact value."""
    operator = verifier.operator
    inputs = random_inputs(operator, case, verifier.seed)
    found = outcomes(operator, call_of(operator, case), inputs, verifier.results(case, inputs))
    pairs = zip(operator.prototype.outputs, found, strict=True)
    return [_errors(operator, o.name, each) for o, each in pairs if np.isfinite(each.exact).any()]


def growing(operator: OpDef, case: Case) -> tuple[str, dict[int, Case]]:
    """Return the name of the reduced length, and a case for each of several values of it.

    If the outputs keep every axis, as with softmax, the first input's last stands in.
    """
    if operator.samples.reducing:
        name, series = "length", {n: operator.samples.reducing(n) for n in LENGTHS}
    else:
        free = dimensions(operator, case)
        of_first = [each for each in free if each.axes[0][0] == 0] or free
        chosen = [each for each in free if is_reduced(operator, case, each)] or of_first
        if not chosen:
            return "length", {}
        lengths = dict.fromkeys(map(chosen[-1].clip, LENGTHS))
        name, series = chosen[-1].name, {n: chosen[-1].set_to(case, n) for n in lengths}
    limits = 8 * MAX_ELEMENTS, 2 * MAX_FLOPS
    if operator.runs_as_vectorized and (domain := operator.domain):  # only its batch can grow
        series = {n: x for n, x in series.items() if domain.is_affordable(call_of(operator, x))}
    return name, {n: each for n, each in series.items() if is_within(operator, each, *limits)}


def growth_exponent(errors: dict[int, float]) -> float | None:
    """Fit the errors to c * n^p, and return p; or None if there are too few points."""
    points = [(math.log(n), math.log(e)) for n, e in errors.items() if n and 0 < e < math.inf]
    if len(points) < 2:
        return None
    return statistics.linear_regression(*zip(*points, strict=True)).slope
