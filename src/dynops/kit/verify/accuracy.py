"""Judging a result against the exact one, which is what the reference gives in float64.

The baseline is what the reference gives in the result's own precision. Its error sets the bar.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler.tiles.functions import convert_array
from dynops.core.dtypes import HALVES, Array, DType, name_of
from dynops.core.errors import KernelError
from dynops.core.measures import differences, in_double, rms
from dynops.core.operator import Noise, OpDef
from dynops.core.prototype import Call
from dynops.kit.verify.calls import Arrays

# A result may have this many times the baseline's error, or this many ulp if that is more.
BASELINE_FACTOR, FLOOR_ULPS = 2, 4
# One wrong element hardly moves a mean. It fails if it is far off the baseline's worst, and has
# lost half its digits.
OUTLIER_FACTOR = 16
SINGLES = {"float64": "float32", "complex128": "complex64"}
DOUBLES = {single: double for double, single in SINGLES.items()}
# float64 has 29 more bits than float32. The root of 2 is there because the reference's own error
# adds to that of the result that it is compared with.
DOUBLE_SCALE = 2.0**-29 * 2**0.5


class Outcome(NamedTuple):
    """One output as the kernel, the float64 reference and the baseline computed it."""

    result: Array
    exact: Array
    baseline: Array
    baseline_fails: Array  # true where the baseline was out of range; it holds `exact` there


def finfo(dtype: DType) -> "np.finfo[np.floating]":
    """The limits of a float dtype. ml_dtypes knows bfloat16, but can take seconds to import."""
    found: np.finfo[np.floating] = sys.modules.get("ml_dtypes", np).finfo(dtype)
    return found


def epsilon(dtype: DType) -> float:
    return 0 if dtype.kind in "biu" else float(finfo(dtype).eps)


def exact_results(
    operator: OpDef, call: Call, inputs: Arrays, noise: Noise | None = None
) -> tuple[Array, ...]:
    """Run the reference in float64, with some noise if the operator has a place for it."""
    doubles = {name: in_double(x) for name, x in inputs.items()}
    with np.errstate(all="ignore"):
        if noise and operator.noisy_reference:
            return operator.noisy_reference(call, doubles, noise)
        return operator.reference(call, doubles)


def clean_results(operator: OpDef, call: Call, inputs: Arrays, *kinds: str) -> tuple[Array, ...]:
    """The exact results, or none if the reference meets such a floating-point error."""
    met = list[str]()
    with np.errstate(all="call", call=lambda kind, _: met.append(kind)):
        found = operator.reference(call, {name: in_double(x) for name, x in inputs.items()})
    return () if any(kind.startswith(kinds) for kind in met) else found


def ambiguous(operator: OpDef, call: Call, inputs: Arrays) -> Sequence[Array]:
    """Mark each output's elements that have several right values, as an eigenvector's may."""
    if operator.domain and operator.domain.ambiguous:
        return operator.domain.ambiguous(call, inputs)
    return [np.zeros(spec.shape, bool) for spec in operator.infer(call)]


def baseline_inputs(inputs: Arrays) -> Arrays:
    """Widen halves to float32, in which PyTorch computes them too."""
    return {n: x.astype(np.float32) if name_of(x.dtype) in HALVES else x for n, x in inputs.items()}


def _baselines(
    operator: OpDef, call: Call, inputs: Arrays, exacts: Sequence[Array]
) -> Sequence[Array]:
    """Run the reference in the inputs' own precision.

    In float64 it would be its own baseline, so there its float32 error is scaled down instead.
    """
    compute = operator.baseline or operator.reference
    single = {n: x.astype(to) for n, x in inputs.items() if (to := SINGLES.get(name_of(x.dtype)))}
    narrow = {**baseline_inputs(inputs), **single}
    found = compute(call, narrow)
    if not single:
        return found
    pairs = zip(exacts, found, exact_results(operator, call, narrow), strict=True)
    return [
        # `rough` and `right` come from the same float32 inputs, computed in float32 and float64.
        exact + (rough - right) * DOUBLE_SCALE if exact.dtype.kind in "fc" else exact
        for exact, rough, right in pairs
    ]


def outcomes(
    operator: OpDef,
    call: Call,
    inputs: Arrays,
    results: Sequence[Array],
    *,
    strictest: bool = False,
) -> list[Outcome]:
    """Pair each result with its exact value and its baseline.

    With `strictest` the baseline is taken to be exact, which is quicker. Most results pass even so.
    """
    exacts, found = exact_results(operator, call, inputs), list[Outcome]()
    with np.errstate(all="ignore"):
        baselines = exacts if strictest else _baselines(operator, call, inputs, exacts)
        for index, (result, exact) in enumerate(zip(results, exacts, strict=True)):
            if exact.shape != result.shape:
                raise KernelError(
                    f"{operator.name}: infer gives {operator.prototype.outputs[index].name} the "
                    f"shape {result.shape}, but the reference gives {exact.shape}."
                )
            rounded, baseline = (convert_array(x, result.dtype) for x in (exact, baselines[index]))
            has_failed = np.isfinite(exact) & ~np.isfinite(baseline)
            if result.dtype.kind in "biu":
                has_failed = (abs(exact.astype(float) - rounded) >= 1) & (result.dtype.kind != "b")
                has_failed |= baseline != rounded  # as an index does, of floats that overflow
                exact = baseline = rounded
            else:  # beyond the dtype's range, the right result is infinite
                exact = np.where(np.isinf(rounded), rounded, exact)
            baseline = np.where(np.isfinite(baseline), baseline, exact)
            found.append(Outcome(result, exact, baseline, has_failed))
    return found


def scaled_errors(result: Array, exact: Array) -> Array:
    """Divide each element's error by its exact value, or by their RMS if that is larger."""
    error, size = differences(result, exact)
    return np.asarray(error / np.maximum(size, rms(size) or 1))


def complaint(operator: OpDef, name: str, outcome: Outcome, dtype: DType, factor: int) -> str:
    """Describe how a result misses the reference, or return "" if it is good enough for `dtype`.

    It may have `factor` times the baseline's error.
    """
    result, exact, baseline, _ = outcome
    if not result.size:
        return ""
    eps, errors = epsilon(dtype), scaled_errors(result, exact)
    error = operator.measure(result, exact)
    if error <= FLOOR_ULPS * eps and errors.max() <= eps**0.5:
        return ""
    expected = operator.measure(baseline, exact)
    allowed = max(factor * expected, FLOOR_ULPS * eps)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    index = ", ".join(map(str, worst))
    element = f"{name}[{index}] is {result[worst]!s}, but should be {exact[worst]!s}."
    if error > allowed:
        return (
            f"{name} has a relative error of {error:.3e}. At most {allowed:.3e} is allowed; the "
            f"reference in this precision has {expected:.3e}.\nThe worst: {element}"
        )
    if errors[worst] > max(OUTLIER_FACTOR * scaled_errors(baseline, exact).max(), eps**0.5):
        return f"{name} is right on average, but {element}"
    return ""
