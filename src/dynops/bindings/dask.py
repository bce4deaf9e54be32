"""Dask arrays in, lazy Dask arrays out. A block is an ordinary call, with the same bits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.spec import Spec, spec_of
from dynops.runtime.arrays import is_lazy
from dynops.runtime.calls import Values, dispatcher_of
from dynops.runtime.cpu.arrays import as_input

Inputs = dict[str, Any]  # by name
Labelled = tuple[object, Sequence[int | str]]  # an input, and a label for each of its axes


def call(operator: OpDef, inputs: Values, attributes: Values, out: object) -> object:
    """Check a call on Dask arrays now, and build its lazy result by the operator's chunk rule."""
    name, prototype = operator.name, operator.prototype
    if not (rule := operator.binding("dask")):
        raise InvalidValueError(
            f"{name} takes no Dask array. Use its map_blocks, or compute it first."
        )
    if out is not None:
        raise InvalidValueError(f"{name}: out= cannot be used with Dask. Use the result's store().")
    arguments, given = prototype.bind(inputs, prototype.named(attributes)), Inputs()
    for operand in prototype.inputs:
        value: Any = arguments[operand.name]
        given[operand.name] = value
        if is_lazy(value):
            if any(length != length for length in value.shape):
                raise InvalidValueError(
                    f"{name}: {operand.name} needs compute_chunk_sizes() first."
                )
            arguments[operand.name] = Spec(value.shape, value.dtype)
        elif not isinstance(value, str | None):
            array = as_input(value, name, operand.name)
            arguments[operand.name] = spec_of(array)
            # The caller may change it before the result is computed. A packed one is constant.
            given[operand.name] = array.copy() if isinstance(array, np.ndarray) else array
    checked = prototype.check(arguments)
    return rule(operator, checked, given, operator.infer(checked))


def run_block(*arrays: object, operator: OpDef, attributes: Values) -> object:
    """Run the operator on one block. Several results are stacked on a new last axis."""
    found = dispatcher_of(operator).run(arrays, attributes)
    return np.stack(found, -1) if isinstance(found, tuple) else found


def blockwise(
    operator: OpDef,
    attributes: Mapping[str, object],
    inputs: Sequence[Labelled],
    index: Sequence[int | str],
    result: Spec,
    block: Callable[..., object] = run_block,
    **options: object,
) -> da.Array:
    """Map an operator over blocks with `dask.array.blockwise`, which also gets `options`.

    `index` has a label for each axis of the result.
    """
    pairs = [(x, tuple(map(str, labels)) if is_lazy(x) else None) for x, labels in inputs]
    return da.blockwise(
        block,
        tuple(map(str, index)),
        *(part for pair in pairs for part in pair),
        operator=operator,
        attributes=tuple(attributes.get(each.name) for each in operator.prototype.attributes),
        meta=np.empty((0,) * len(index), result.dtype),
        concatenate=True,
        token=f"dynops-{operator.name}",
        **options,
    )
