"""How far the exact results move when the inputs move by an ulp. No kernel need do better."""

from collections.abc import Iterator, Mapping

import numpy as np

from dynops.compiler.tiles.functions import convert_array
from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.measures import differences, in_double, rms
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.kit.verify.accuracy import FLOOR_ULPS, Outcome, baseline_inputs, epsilon, exact_results
from dynops.kit.verify.calls import Arrays

DRAWS, INTEGER_DRAWS = 8, 32  # how many nudged sets of inputs to try, for float and integer outputs


def _nudged(x: Array, draw: int, ulps: int, is_matrix: bool) -> Array:
    """Move each element by up to `ulps` units in the last place.

    The move is a function of the value, so that ties stay ties. In a matrix it is random, since
    elimination keeps no ties.
    """
    parts = np.array(in_double(x), ndmin=1, order="C").view(float)
    angles = np.random.default_rng(draw).random(parts.shape) if is_matrix else np.frexp(parts)[0]
    # The sine serves as a hash: a number from -1 to 1 that the draw and the angle decide.
    parts *= 1 + ulps * epsilon(x.dtype) * np.sin(draw**2 + draw * 1e9 * angles)
    return parts.view(complex if x.dtype.kind == "c" else float).reshape(x.shape)


class Neighbourhood:
    """The inputs that lie a few ulp from a case's. `orders` has the n of each n x n input."""

    def __init__(self, operator: OpDef, call: Call, inputs: Arrays, orders: Mapping[str, int]):
        self._operator, self._call, self._inputs, self._orders = operator, call, inputs, orders

    def _results(self, index: int, draws: int, ulps: int) -> Iterator[Array]:
        """Yield one exact output for each of several sets of nudged inputs."""
        floats = {n: x for n, x in baseline_inputs(self._inputs).items() if x.dtype.kind in "fc"}
        for draw in range(1, 1 + draws if floats else 0):  # integer inputs cannot be nudged
            near = {n: _nudged(x, draw, ulps, n in self._orders) for n, x in floats.items()}
            try:
                yield exact_results(self._operator, self._call, {**self._inputs, **near})[index]
            except Error:  # such as a matrix that is no longer positive definite
                continue

    def nearest(self, index: int, outcome: Outcome) -> Iterator[Outcome]:
        """Yield the outcome after each draw, with its result moved nearer to the exact one.

        Each element's error is reduced by its slack: how far nudging the inputs has moved the exact
        value so far, scaled to the ulps that are allowed. An integer is excused if any draw gives
        it.
        """
        result, exact = outcome.result, outcome.exact
        if result.dtype.kind in "biu":
            for near in self._results(index, INTEGER_DRAWS, FLOOR_ULPS):
                result = np.where(convert_array(near, result.dtype) == result, exact, result)
                yield outcome._replace(result=result)
            return
        # Elimination rounds each element up to n times.
        ulps = FLOOR_ULPS + max(self._orders.values(), default=0)
        (error, size), slack = differences(result, exact), np.zeros(exact.shape)
        for near in self._results(index, DRAWS, 1):
            near = np.where(np.isinf(convert_array(near, result.dtype)), near * np.inf, near)
            slack = np.maximum(slack, ulps * differences(near, exact)[0])
            has_no_digit = slack > np.maximum(size, rms(size))
            moved = exact + (in_double(result) - exact) * (1 - slack / error)
            moved = np.where(np.isfinite(error), moved, in_double(result))
            yield outcome._replace(result=np.where(has_no_digit | (error <= slack), exact, moved))
