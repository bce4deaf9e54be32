"""A vectorized function's reference: the function itself, on one item at a time."""

from collections.abc import Callable, Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.core.spec import spec_of
from dynops.kit.vectorize.operator import ItemOperator


def looped(
    function: Callable[..., object], operator: ItemOperator, call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    """Compute a call in NumPy, in the precision of the arrays that it is given."""
    specs = {name: spec_of(np.asarray(array)) for name, array in inputs.items()}
    own = operator.unsummed().resolve(Call(call.operator, specs, {}))
    arrays = [
        np.broadcast_to(inputs[name], own.batch + specs[name].shape[specs[name].ndim - len(core) :])
        for name, core in zip(operator.names, operator.signature.inputs, strict=True)
    ]
    results = [spec.empty() for spec in own.outputs]
    for index in np.ndindex(own.batch):
        pairs = zip(arrays, operator.are_weak, strict=True)
        found = function(*(x[index].item() if is_weak else x[index] for x, is_weak in pairs))
        for result, item in zip(
            results, found if isinstance(found, tuple) else [found], strict=True
        ):
            result[index] = item
    batch = tuple(range(len(own.batch)))
    return tuple(
        np.asarray(x.sum(batch)) if n in operator.summed else x for n, x in enumerate(results)
    )
