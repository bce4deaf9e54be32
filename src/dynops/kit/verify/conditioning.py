"""How far the exact results move when the inputs move by an ulp. No kernel need do better."""

from collections.abc import Iterator, Mapping

import numpy as np

from dynops.compiler.tiles.functions import convert_array
from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.measures import differences, in_double, rms
from dynops.core.operator import Noise, OpDef
from dynops.core.prototype import Call
from dynops.kit.verify.accuracy import FLOOR_ULPS, Outcome, baseline_inputs, epsilon, exact_results
from dynops.kit.verify.calls import Arrays

DRAWS, INTEGER_DRAWS = 8, 32  # how many nudged sets of inputs to try, for float and integer outputs
# On hard data a result may jump a little further off, as a softmax of huge scores does. A move is a
# jump if it is so many times what the small nudges foretell.
JUMP_DRAWS, JUMP_ULPS, JUMP_FACTOR = 16, 32, 4
HASH_RADIANS = 1e17  # so many that neighbouring doubles get unrelated nudges


def _nudged(x: Array, draw: int, ulps: int, is_untied: bool) -> Array:
    """Move each element by up to `ulps` units in the last place.

    The move is a function of the value, so that ties stay ties. Untied, it is random, as suits
    a matrix, since elimination keeps no ties.
    """
    parts = np.array(in_double(x), ndmin=1, order="C").view(float)
    angles = np.random.default_rng(draw).random(parts.shape) if is_untied else np.frexp(parts)[0]
    angles[~np.isfinite(angles)] = 0
    # The sine serves as a hash: a number from -1 to 1 that the draw and the angle decide.
    # The square keeps an angle near 0 from giving small moves in every draw.
    angles = HASH_RADIANS * angles % (2 * np.pi)
    parts *= 1 + ulps * epsilon(x.dtype) * np.sin(draw**2 + draw * angles)
    return parts.view(complex if x.dtype.kind == "c" else float).reshape(x.shape)


class Neighbourhood:
    """The inputs that lie a few ulp from a case's. `orders` has the n of each n x n input."""

    def __init__(self, operator: OpDef, call: Call, inputs: Arrays, orders: Mapping[str, int]):
        self._operator, self._call, self._inputs, self._orders = operator, call, {**inputs}, orders

    def _results(
        self, index: int, draws: int, ulps: int, is_untied: bool = False
    ) -> Iterator[Array]:
        """Yield one exact output for each of several sets of nudged inputs."""
        floats = {n: x for n, x in baseline_inputs(self._inputs).items() if x.dtype.kind in "fc"}
        size = ulps * epsilon(self._operator.infer(self._call)[index].dtype)
        can_move = floats or self._operator.noisy_reference  # integer inputs cannot be nudged
        untied = floats if is_untied else self._orders
        for draw in range(1, 1 + draws if can_move else 0):
            near = {n: _nudged(x, draw, ulps, n in untied) for n, x in floats.items()}
            noise = Noise(size, draw)
            try:
                yield exact_results(self._operator, self._call, self._inputs | near, noise)[index]
            except Error:  # such as a matrix that is no longer positive definite
                continue

    def has_no_digit(self, index: int, outcome: Outcome) -> bool:
        """Whether an output as a whole is noise once the ties in the inputs are broken."""
        moves = (differences(x, outcome.exact) for x in self._results(index, 1, FLOOR_ULPS, True))
        return any(2 * rms(move) > rms(size) for move, size in moves)

    def nearest(self, index: int, outcome: Outcome, ulps: int, is_hard: bool) -> Iterator[Outcome]:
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
        ulps += max(self._orders.values(), default=0)  # elimination rounds an element up to n times
        (error, size), slack = differences(result, exact), np.zeros(exact.shape)

        def moves(draws: int, ulps: int) -> Iterator[Array]:
            for near in self._results(index, draws, ulps):
                near = np.where(np.isinf(convert_array(near, result.dtype)), near * np.inf, near)
                yield differences(near, exact)[0]

        def nearer(slack: Array) -> Outcome:
            has_no_digit = slack > np.maximum(size, rms(size))
            moved = exact + (in_double(result) - exact) * (1 - slack / error)
            moved = np.where(np.isfinite(error), moved, in_double(result))
            return outcome._replace(result=np.where(has_no_digit | (error <= slack), exact, moved))

        for move in moves(DRAWS, 1):
            yield nearer(slack := np.maximum(slack, ulps * move))
        foreseen = slack * (JUMP_FACTOR * JUMP_ULPS / ulps)
        for move in moves(JUMP_DRAWS * is_hard, JUMP_ULPS):
            is_jump = (move > foreseen) & np.isfinite(error)
            yield nearer(slack := np.maximum(slack, np.where(is_jump, 2 * move, 0)))
