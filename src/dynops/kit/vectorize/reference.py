"""A vectorized function's reference: the function itself in NumPy, on one item at a time."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dynops.compiler.items.control import leaves, rebuilt
from dynops.compiler.items.traced import LINALG
from dynops.compiler.places import describe, located, raising_place
from dynops.core.dtypes import Array
from dynops.core.errors import BeyondReferenceError
from dynops.core.prototype import Call
from dynops.core.spec import spec_of
from dynops.kit.vectorize.conventions import WITH_OUR_CONVENTIONS
from dynops.kit.vectorize.operator import ItemOperator

ELIMINATION_ULPS = 2  # how far an elimination's rounding moves its matrix, roughly


class _WithOurConventions(np.ndarray[Any, Any]):
    """An array on which `np.linalg` chooses the signs that dynops does."""

    def __array_function__(
        self,
        func: Callable[..., object],
        types: Iterable[type],
        args: Iterable[Any],
        kwargs: Mapping[str, object],
    ) -> object:
        if own := WITH_OUR_CONVENTIONS.get(func.__name__):
            found = own(
                *(np.asarray(x) if isinstance(x, np.ndarray) else x for x in args), **kwargs
            )
        else:
            found = super().__array_function__(func, types, args, kwargs)
        return rebuilt(
            found, (x.view(type(self)) if type(x) is np.ndarray else x for x in leaves(found))
        )


class _AtOwnPrecision(_WithOurConventions):
    """An array on which `np.linalg` errs as it would in single precision.

    NumPy eliminates in double precision whatever the dtype, which would set too high a bar.
    """

    def __array_function__(
        self,
        func: Callable[..., object],
        types: Iterable[type],
        args: Iterable[Any],
        kwargs: Mapping[str, object],
    ) -> object:
        if func.__name__ in (*LINALG, "svd") and args:
            matrix, *others = args
            noise = np.random.default_rng(0).uniform(-1, 1, np.shape(matrix))
            ulp = np.finfo(dtype := np.result_type(matrix, np.float32)).eps
            args = (matrix * (1 + ELIMINATION_ULPS * float(ulp) * noise)).astype(dtype), *others
        return super().__array_function__(func, types, args, kwargs)


def baseline(operator: ItemOperator, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """Compute a call in NumPy, with the error that is to be expected in its precision."""
    return looped(operator, inputs, _AtOwnPrecision)


def looped(
    operator: ItemOperator, inputs: Mapping[str, Array], kind: type[Array] = _WithOurConventions
) -> tuple[Array, ...]:
    """Compute a call in NumPy. The function gets its arrays as this `kind`."""
    assert operator.source, "a derivative has no reference"
    arrays = [np.asarray(inputs[name]) for name in operator.names]
    specs = dict(zip(operator.names, map(spec_of, arrays), strict=True))
    own = operator.unsummed().resolve(Call(operator.name, specs, {}))
    pairs = zip(arrays, operator.signature.inputs, strict=True)
    arrays = [np.broadcast_to(x, own.batch + x.shape[x.ndim - len(core) :]) for x, core in pairs]
    arrays = [x.view(kind) for x in arrays]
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
