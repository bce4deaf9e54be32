"""Judging results against the float64 reference, and against its error in their precision."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler.tiles.functions import convert_array
from dynops.core.dtypes import HALVES, Array, DType, name_of
from dynops.core.errors import KernelError
from dynops.core.measures import differences, in_double, rms
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.kit.verify.calls import Arrays

BASELINE_FACTOR, FLOOR_ULPS = 2, 4
# One wrong element hardly moves a mean. It fails if it is far off the baseline's worst, and has
# lost half its digits.
OUTLIER_FACTOR = 16
SINGLES = {"float64": "float32", "complex128": "complex64"}
# 29 more bits; and the reference's own error adds to that of the result that it is compared with.
DOUBLE_SCALE = 2.0**-29 * 2**0.5


class Outcome(NamedTuple):
    """Three versions of one output."""

    result: Array
    exact: Array
    baseline: Array
    baseline_fails: Array  # where it was out of range, so that the exact value stands in


def finfo(dtype: DType) -> "np.finfo[np.floating]":
    """NumPy's does not know bfloat16, and ml_dtypes can take two seconds to import."""
    found: np.finfo[np.floating] = sys.modules.get("ml_dtypes", np).finfo(dtype)
    return found


def epsilon(dtype: DType) -> float:
    return 0 if dtype.kind in "biu" else float(finfo(dtype).eps)


def exact_results(operator: OpDef, call: Call, inputs: Arrays) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        return operator.reference(call, {name: in_double(x) for name, x in inputs.items()})


def baseline_inputs(inputs: Arrays) -> Arrays:
    """Halves are computed in float32, as PyTorch does."""
    return {n: x.astype(np.float32) if name_of(x.dtype) in HALVES else x for n, x in inputs.items()}


def _baselines(
    operator: OpDef, call: Call, inputs: Arrays, exacts: Sequence[Array]
) -> Sequence[Array]:
    """In float64 the reference is its own baseline, so its error is scaled down from float32's."""
    compute = operator.baseline or operator.reference
    single = {
        n: x.astype(SINGLES[name_of(x.dtype)])
        for n, x in inputs.items()
        if name_of(x.dtype) in SINGLES
    }
    narrow = {**baseline_inputs(inputs), **single}
    found = compute(call, narrow)
    if not single:
        return found
    pairs = zip(exacts, found, exact_results(operator, call, narrow), strict=True)
    return [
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
    """With `strictest` the baseline is taken to be exact. Most results pass even so."""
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
                exact = baseline = rounded
            else:  # beyond the dtype's range, the right result is infinite
                exact = np.where(np.isinf(rounded), rounded, exact)
            found.append(
                Outcome(result, exact, np.where(np.isfinite(baseline), baseline, exact), has_failed)
            )
    return found


def scaled_errors(result: Array, exact: Array) -> Array:
    """Relative to each exact value, or to their RMS where cancellation has made it smaller."""
    error, size = differences(result, exact)
    return np.asarray(error / np.maximum(size, rms(size) or 1))


def complaint(operator: OpDef, name: str, outcome: Outcome, dtype: DType) -> str:
    """Empty if the result is accurate enough for an output of this dtype."""
    result, exact, baseline, _ = outcome
    if not result.size:
        return ""
    eps, errors = epsilon(dtype), scaled_errors(result, exact)
    error = operator.measure(result, exact)
    if error <= FLOOR_ULPS * eps and errors.max() <= eps**0.5:
        return ""
    expected = operator.measure(baseline, exact)
    allowed = max(BASELINE_FACTOR * expected, FLOOR_ULPS * eps)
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
