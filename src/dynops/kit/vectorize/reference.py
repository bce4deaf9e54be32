"""A vectorized function's reference: the function itself in NumPy, on one item at a time."""

from collections.abc import Mapping, Sequence

import numpy as np

from dynops.compiler.places import describe, located, raising_place
from dynops.core.dtypes import Array
from dynops.core.errors import BeyondReferenceError
from dynops.core.measures import differences, in_double, rms
from dynops.core.prototype import Call
from dynops.core.spec import spec_of
from dynops.kit.vectorize.conventions import WITH_OUR_CONVENTIONS
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.reference_arrays import (
    AtOwnPrecision,
    WithOtherChoices,
    WithOurConventions,
)

LEAST_CHANGE = 2.0**-40  # of a result, as a share of the usual size; rounding explains less


def baseline(operator: ItemOperator, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """Compute a call in NumPy, with the error that is to be expected in its precision."""
    return looped(operator, inputs, AtOwnPrecision)


def ambiguous(operator: ItemOperator, call: Call, inputs: Mapping[str, Array]) -> Sequence[Array]:
    """Mark each output's elements that depend on a decomposition's choice of signs or bases."""
    own = operator.resolve(call)
    if own.function.operators.isdisjoint(WITH_OUR_CONVENTIONS):
        return [np.zeros(spec.shape, bool) for spec in own.outputs]
    inputs = {name: in_double(x) for name, x in inputs.items()}
    with np.errstate(all="ignore"):
        pairs = map(
            differences, looped(operator, inputs, WithOtherChoices), looped(operator, inputs)
        )
        return [change > LEAST_CHANGE * np.maximum(size, rms(size)) for change, size in pairs]


def looped(
    operator: ItemOperator, inputs: Mapping[str, Array], kind: type[Array] | None = None
) -> tuple[Array, ...]:
    """Compute a call in NumPy. A function that uses `np.linalg` gets its arrays as this `kind`."""
    assert operator.source, "a derivative has no reference"
    arrays = [np.asarray(inputs[name]) for name in operator.names]
    specs = dict(zip(operator.names, map(spec_of, arrays), strict=True))
    own = operator.unsummed().resolve(Call(operator.name, specs, {}))
    pairs = zip(arrays, operator.signature.inputs, strict=True)
    arrays = [np.broadcast_to(x, own.batch + x.shape[x.ndim - len(core) :]) for x, core in pairs]
    called = own.function.operators
    if (kind and called) or not called.isdisjoint(WITH_OUR_CONVENTIONS):
        arrays = [x.view(kind or WithOurConventions) for x in arrays]
    results = [spec.empty() for spec in own.outputs]
    for index in np.ndindex(own.batch):
        weighed = zip(arrays, operator.are_weak, strict=True)
        items = [x[index].item() if is_weak else x[index] for x, is_weak in weighed]
        try:
            found = operator.source(*items)
            for result, item in zip(results, _as_tuple(found), strict=True):
                result[index] = item
        except Exception as error:
            message = f"{operator.name}: in NumPy, the function fails: {describe(error)}"
            raise BeyondReferenceError(located(message, raising_place(error))) from error
    batch = tuple(range(len(own.batch)))
    sums = {n: np.asarray(results[n].sum(batch)) for n in operator.summed}
    return tuple(sums.get(n, result) for n, result in enumerate(results))


def _as_tuple(results: object) -> tuple[object, ...]:
    return results if isinstance(results, tuple) else (results,)
