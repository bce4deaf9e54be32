"""Checking `backward` against finite differences of the reference, along a random direction."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.forking import import_whole
from dynops.core.measures import in_double, rms
from dynops.core.operator import Case, OpDef
from dynops.core.spec import Spec
from dynops.kit.verify.accuracy import DOUBLES, ambiguous, epsilon, exact_results
from dynops.kit.verify.calls import Arrays, arguments_of, checked, is_accepted, random_inputs

STEP = 2.0**-22  # relative to each element, so that signs and zeros stay as they are
NOISE = 2.0**-24  # the noise in a difference, relative to the output
KINK = 0.01  # if the slopes on the two sides differ by this share, there is no derivative
LEAST_TOLERANCE = 1e-5  # the relative accuracy of the finite differences themselves
CANCELLED_ULPS = 16  # a derivative that is within so many ulps of the outputs is as good as zero
DRAWS = 3  # a case must fail on every draw, since one may be badly conditioned


class Slope(NamedTuple):
    """The outputs' central differences as one input moves, and where they are smooth."""

    direction: Array  # in which the input moves
    changes: list[Array]  # one for each output, as in the next two
    doubts: list[Array]  # how much the slopes on the two sides differ
    are_smooth: list[Array]


def _normal(like: Array, rng: np.random.Generator) -> Array:
    real, imag = rng.standard_normal((2, *like.shape))
    return np.asarray(real + 1j * imag if like.dtype.kind == "c" else real)


def _direction(x: Array, rng: np.random.Generator) -> Array:
    """A random direction in which to move an input, scaled by each element's size."""
    direction = abs(x) * _normal(x, rng)
    if x.ndim > 1 and np.array_equal(x, x.swapaxes(-1, -2).conj()):  # it must stay Hermitian
        direction = direction + direction.swapaxes(-1, -2).conj()
    return np.asarray(direction)


def _norm(x: Array) -> float:
    return rms(abs(x)) * float(np.sqrt(x.size))


def _faults(operator: OpDef, case: Case, inputs: Arrays, rng: np.random.Generator) -> Iterator[str]:
    """Yield a message for each input whose gradient misses the finite differences."""
    call, specs = checked(operator, case)

    def results(**changed: Array) -> list[Array]:
        return [y * 1.0 for y in exact_results(operator, call, {**inputs, **changed})]  # as floats

    def slope(name: str) -> Slope:
        """Take a step to each side of one input."""
        direction = _direction(x := in_double(inputs[name]), rng)
        after, before = (results(**{name: x + step * direction}) for step in (STEP, -STEP))
        found = Slope(direction, [], [], [])
        for above, y, below in zip(after, exacts, before, strict=True):
            right, left = (above - y) / STEP, (y - below) / STEP
            found.changes.append((right + left) / 2)
            found.doubts.append(right - left)
            found.are_smooth.append(abs(right - left) <= KINK * abs(right + left) + NOISE * abs(y))
        return found

    exacts = results()
    slopes = {name: slope(name) for name, x in inputs.items() if x.dtype.kind not in "biu"}
    are_finite = [np.isfinite(y.astype(spec.dtype)) for y, spec in zip(exacts, specs, strict=True)]
    # Random weights reduce the outputs to one number, whose derivative is checked. They are what
    # `backward` gets as the outputs' gradients, and are 0 where there is no derivative.
    weights, are_ambiguous = [], ambiguous(operator, call, inputs)
    for index, (y, spec) in enumerate(zip(exacts, specs, strict=True)):
        is_used = are_finite[index] & ~are_ambiguous[index] & (spec.dtype.kind not in "biu")
        for each in slopes.values():
            is_used &= each.are_smooth[index]
        weights.append(np.where(is_used, _normal(y, rng), 0).astype(spec.dtype))

    def weighed(outputs: list[Array]) -> Array:
        """The outputs' elements times their weights, in one flat array of real numbers."""
        pairs = zip(map(in_double, weights), outputs, strict=True)
        return np.concatenate([np.where(w != 0, w.conj() * y, 0).real.ravel() for w, y in pairs])

    pull_back = import_whole("dynops.bindings.torch.driving").pull_back
    gradients = pull_back(operator, {**arguments_of(operator, case), **inputs}, weights)
    eps = max(epsilon(x.dtype) for x in (*inputs.values(), *weights))
    for name, (direction, changes, doubts, are_smooth) in slopes.items():
        # A gradient that is left out, or passed straight through a step, is so on purpose.
        if (gradient := gradients.get(name)) is None or not (terms := weighed(changes)).any():
            continue
        is_regular = all(each.all() for each in (*are_finite, *are_smooth))
        if not (np.isfinite(gradient := in_double(gradient)).all() or is_regular):
            continue  # a kink or an overflow may leave no finite gradient
        # The conjugate in `vdot` is PyTorch's convention for complex gradients.
        found, expected = float(np.vdot(gradient, direction).real), float(terms.sum())
        rounding = max(2 * eps**0.5, LEAST_TOLERANCE) * _norm(terms)
        unresolved = (CANCELLED_ULPS * eps + NOISE) * _norm(weighed(exacts))
        allowed = rounding + unresolved * max(1, rms(abs(direction))) + _norm(weighed(doubts))
        if not abs(found - expected) <= allowed:
            yield (
                f"The gradient of {name} is wrong. Along a random direction, backward gives a "
                f"derivative of {found:.6g}, but that of the reference is {expected:.6g}."
            )


def gradient_complaint(operator: OpDef, case: Case, seed: int) -> str:
    """Describe a wrong gradient, or return "" if all are right on some draw of the data."""
    first = ""
    for draw in range(DRAWS):
        inputs, rng = random_inputs(operator, case, seed, draw), np.random.default_rng([seed, draw])
        with np.errstate(all="ignore"):
            fault = next(_faults(operator, case, inputs, rng), "")
        if not fault:
            return ""
        first = first or fault
    # A vectorized function's gradient is the same graph in any precision. If it is right in double
    # precision, then the function is too ill-conditioned for single.
    wide = _in_double(case)
    if operator.is_vectorized and wide != case and is_accepted(operator, wide):
        return gradient_complaint(operator, wide, seed) and first
    return first


def _in_double(case: Case) -> Case:
    specs = (
        Spec(x.shape, DOUBLES.get(x.dtype.name, x.dtype)) if isinstance(x, Spec) else x
        for x in case.inputs
    )
    return replace(case, inputs=tuple(specs))
