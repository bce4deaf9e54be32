"""Deciding whether a case's results are accurate enough, by ever more lenient tests.

The exact result is the reference's in float64. The baseline is the reference's in the kernel's own
precision, and the kernel's error may be `BASELINE_FACTOR` times as large as the baseline's. An
output passes at the first of these stages that accepts it:

1. Compare it with the exact result alone, allowing a few ulp. This is quick, and usually enough.
2. Allow for the baseline's error, and excuse what is not finite in an author's reference. On
   hard data, which has one of the patterns in `patterns.py`, also excuse rounding and underflow.
3. Excuse as much of each error as moving the inputs by a few ulp explains (`conditioning.py`).
4. Unless the error is gross, judge it together with runs on other draws of random data.

To excuse an element is to replace it with its exact value. The fairest outcome is the most lenient.

Two things are called measure. `operator.measure` reduces one output's errors to a number, and the
stages use it. `operator.own_measure` judges all the outputs at once, as by a residual. Where
there is one, `_by_own_measure` replaces the stages.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from dynops.compiler.tiles.functions import widened
from dynops.core.dtypes import Array
from dynops.core.forking import cached_property
from dynops.core.measures import differences, in_double, rms
from dynops.core.operator import Case, OpDef
from dynops.kit.verify.accuracy import (
    BASELINE_FACTOR,
    FLOOR_ULPS,
    Outcome,
    ambiguous,
    clean_results,
    complaint,
    epsilon,
    finfo,
    outcomes,
    scaled_errors,
)
from dynops.kit.verify.calls import Arrays, checked
from dynops.kit.verify.conditioning import Neighbourhood
from dynops.kit.verify.dimensions import square_inputs
from dynops.kit.verify.patterns import BEYOND_FORMULAS, NOT_FINITE, PATTERNS, level, ties

# One run says little about an error's size, since a single rounding, as of a mean, may decide it.
# So more are drawn before a case is failed: LEAST_DRAWS to MAX_DRAWS, for ENOUGH_ELEMENTS in all.
# A gross error fails sooner: after FEW_DRAWS, or at once if it has that many elements.
ENOUGH_ELEMENTS, FEW_DRAWS, LEAST_DRAWS, MAX_DRAWS = 256, 4, 8, 64

# On hard data rounding errors add up, since a sum of equal terms rounds the same way every time.
# Such data is there to find the loss of many digits, so the loss of 6 bits is excused, or of 3
# more than the baseline loses.
HARD_DATA_ULPS, HARD_DATA_FACTOR = 64, 8

Run = tuple[Arrays, Sequence[Array]]  # inputs, and their results


def _on_hard_data(outcome: Outcome, is_beyond_formulas: bool) -> Outcome:
    """Return a copy of the outcome in which excused elements have their exact values.

    Errors of rounding and underflow are excused, and on data that is beyond formulas, so are the
    elements where the baseline fails too.
    """
    result, exact = outcome.result, outcome.exact
    if result.dtype.kind in "biu":
        return outcome._replace(result=np.where(outcome.baseline_fails, exact, result))
    error, size = differences(result, exact)
    rounding = HARD_DATA_ULPS * epsilon(widened(result.dtype)) * np.maximum(size, rms(size))
    is_small = error <= np.maximum(rounding, float(finfo(result.dtype).smallest_normal))
    is_excused = is_small | (outcome.baseline_fails & is_beyond_formulas) | np.isnan(exact)
    return outcome._replace(result=np.where(is_excused, exact, in_double(result)))


class Judge:
    """Decides whether one case's results are accurate. `again` runs it on another draw of data."""

    def __init__(self, operator: OpDef, case: Case, again: Callable[[int], Run]) -> None:
        self._operator, self._case, self._again = operator, case, again
        self._call, self._specs = checked(operator, case)
        self._factor = HARD_DATA_FACTOR if case.patterns else BASELINE_FACTOR
        # Whether any exact result so far had a finite number in it. If none does in a whole
        # campaign, passing proves nothing, and `dynops verify` reports a failure.
        self.has_compared = False
        self.disagreement = ""  # an element that differs where the reference's is not finite

    @cached_property
    def _orders(self) -> dict[str, int]:
        """The size n of each input that must be an n x n matrix, by name.

        Elimination rounds each element up to n times, so n is added to the ulps that are allowed.
        """
        return square_inputs(self._operator, self._case)

    @np.errstate(all="ignore")
    def complaint(self, run: Run) -> str:
        """Describe how a run's results miss the reference, or return "" if they pass."""
        operator = self._operator
        quick = outcomes(operator, self._call, *run, strictest=True)
        self.has_compared |= any(np.isfinite(outcome.exact).any() for outcome in quick)
        if operator.own_measure:
            return self._by_own_measure(run)
        if not any(self._complaint(*each) for each in enumerate(quick)):
            return ""
        for index, outcome in enumerate(outcomes(operator, self._call, *run)):
            fair = self._fairest(index, run[0], outcome)
            if self._complaint(index, fair) and self._is_confirmed(index, fair):
                # Report the real errors, but only of elements that are neither right nor excused.
                is_right = differences(fair.result, fair.exact)[0] == 0
                shown = np.where(is_right, outcome.exact, outcome.result)
                shown = shown.astype(outcome.result.dtype)
                return self._complaint(index, outcome._replace(result=shown))
        return ""

    def _complaint(self, index: int, outcome: Outcome) -> str:
        """Describe how the output with this index misses the reference, or return ""."""
        name = self._operator.prototype.outputs[index].name
        return complaint(self._operator, name, outcome, self._specs[index].dtype, self._factor)

    def _where_finite(self, index: int, inputs: Arrays, outcome: Outcome) -> Outcome:
        """Excuse the elements whose exact value is not finite, and note one that differs.

        An infinity that the reference gives on purpose, as a mask does, must still be matched.
        """
        result, exact = outcome.result, outcome.exact
        results_without = partial(clean_results, self._operator, self._call, inputs)
        if result.dtype.kind in "biu":  # NumPy makes any integer of a NaN or an infinity
            has_nans = any(PATTERNS.get(x) in NOT_FINITE for x in self._case.patterns.values())
            is_excused = np.full(exact.shape, has_nans and not results_without("invalid"))
        else:
            is_excused = ~np.isfinite(exact)
            may_be_meant = is_excused.any() and not self._case.patterns
            if may_be_meant and (meant := results_without("overflow", "divide", "invalid")):
                is_excused &= ~np.isinf(meant[index])
        for place in np.argwhere(is_excused & (differences(result, exact)[0] != 0))[:1]:
            name, where = self._operator.prototype.outputs[index].name, ", ".join(map(str, place))
            found = f"is {result[*place]!s}, where the reference has {exact[*place]!s}"
            self.disagreement = self.disagreement or f"{name}[{where}] {found}"
        return outcome._replace(result=np.where(is_excused, exact, in_double(result)))

    def _fairest(self, index: int, inputs: Arrays, outcome: Outcome) -> Outcome:
        """Excuse every error of an output that hard data or ill conditioning explains.

        For a vectorized function, that includes each element of which NumPy loses half the digits,
        or that depends on a choice of signs or bases.
        """
        patterns = [*map(PATTERNS.get, self._case.patterns.values())]
        is_beyond = self._operator.is_vectorized or any(x in BEYOND_FORMULAS for x in patterns)
        fair = self._where_finite(index, inputs, outcome) if self._operator.owner else outcome
        fair = _on_hard_data(fair, is_beyond) if patterns else fair
        if self._operator.is_vectorized:  # its formula is the user's, and may be unstable
            lost = scaled_errors(fair.baseline, fair.exact) > epsilon(outcome.result.dtype) ** 0.5
            lost |= ambiguous(self._operator, self._call, inputs)[index]
            fair = fair._replace(result=np.where(lost, fair.exact, fair.result))
        if self._complaint(index, fair):
            near = Neighbourhood(self._operator, self._call, inputs, self._orders)
            if level in patterns and near.has_no_digit(index, outcome):
                return outcome._replace(result=outcome.exact)
            is_excused = differences(fair.result, fair.exact)[0] == 0
            ulps = HARD_DATA_ULPS if ties in patterns else FLOOR_ULPS
            # Each outcome has its result moved nearer to the exact one than the last had.
            for nearer in near.nearest(index, outcome, ulps, bool(patterns)):
                fair = nearer._replace(result=np.where(is_excused, outcome.exact, nearer.result))
                if not self._complaint(index, fair):
                    break
        return fair

    def _more_runs(self, size: int) -> Iterator[Run]:
        """Run the case on further draws, as many as an output of `size` elements needs."""
        draws = min(max(ENOUGH_ELEMENTS // max(size, 1), LEAST_DRAWS), MAX_DRAWS)
        return map(self._again, range(1, draws))

    def _is_confirmed(self, index: int, first: Outcome) -> bool:
        """Whether an output still fails once it is pooled with runs on other data."""
        drawn, measure = [first], self._operator.measure

        def pooled() -> Outcome:
            fields = zip(*drawn, strict=True)
            return Outcome(*(np.stack([*map(in_double, each)]) for each in fields))

        def is_gross() -> bool:
            """Whether the error would fail even if all the remaining draws were exact."""
            result, exact, baseline, _ = pooled()
            usual = max(measure(baseline, exact), epsilon(self._specs[index].dtype))
            return measure(result, exact) > MAX_DRAWS * self._factor / BASELINE_FACTOR * usual

        if first.result.size >= ENOUGH_ELEMENTS and is_gross():
            return True
        for run in self._more_runs(first.result.size):
            outcome = outcomes(self._operator, self._call, *run)[index]
            drawn.append(self._fairest(index, run[0], outcome))
            if len(drawn) == FEW_DRAWS and is_gross():
                break
        return bool(self._complaint(index, pooled()))

    def _measured(self, run: Run) -> tuple[float, float]:
        """The errors of the result and of the baseline, by the operator's own measure.

        On hard data that defeats the baseline too, both are given as 0, so that the run passes. So
        they are if an author's measure makes nothing of the exact results.
        """
        # NumPy decomposes in double precision whatever the dtype, so it has no other baseline.
        is_lapack = self._operator.runs_as_vectorized
        found = outcomes(self._operator, self._call, *run, strictest=is_lapack)
        results, exacts, baselines, _ = ([*map(in_double, x)] for x in zip(*found, strict=True))
        inputs = {name: in_double(x) for name, x in run[0].items()}
        assert self._operator.own_measure
        measure = partial(self._operator.own_measure, self._call, inputs)
        own, baseline = measure(results, exacts), measure(baselines, exacts)
        is_hopeless = not np.isfinite(baseline) or any(each.baseline_fails.any() for each in found)
        if is_hopeless and self._case.patterns:
            return 0, 0
        if is_hopeless and self._operator.owner and np.isnan(measure(exacts, exacts)):
            return 0, 0
        return own, baseline if np.isfinite(baseline) else 0

    def _by_own_measure(self, run: Run) -> str:
        """Judge a run by the operator's own measure, with more draws if it fails alone."""
        # The coarsest output's epsilon counts. Integers have none, and then the inputs' does.
        eps = max(epsilon(spec.dtype) for spec in self._specs)
        eps = eps or max((epsilon(x.dtype) for x in run[0].values()), default=0)

        def allowed(baseline: float) -> float:
            floor = FLOOR_ULPS + max(self._orders.values(), default=0)
            return max(self._factor * baseline, floor * eps)

        error, baseline = self._measured(run)
        if error <= FLOOR_ULPS * eps or error <= allowed(baseline):
            return ""
        more = map(self._measured, self._more_runs(sum(spec.size for spec in self._specs)))
        errors, baselines = np.transpose([(error, baseline), *more])
        if rms(errors) <= allowed(rms(baselines)):
            return ""
        return (
            f"By the operator's measure, the error is {error:.3e}. At most {allowed(baseline):.3e} "
            f"is allowed; the reference in this precision has {baseline:.3e}."
        )
