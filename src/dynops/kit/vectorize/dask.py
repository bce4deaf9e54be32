"""An item operator on Dask arrays, which are cut only along their batch axes."""

from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs
from dynops.core.dtypes import Array
from dynops.core.errors import Error, InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.kit.vectorize.operator import ItemOperator, Shape
from dynops.runtime.arrays import unwrap
from dynops.runtime.calls import dispatcher_of


def _run_block(record: OpDef, digest: str, *arrays: Array) -> object:
    """Run one block, and name an item that fails by its index in the whole batch.

    The arrays are the inputs, and then the block's indices along each batch axis. `digest` is that
    of the function's graph where the call was made.
    """
    record.refuse_if_stale()
    operator = ItemOperator.of(record)
    count = len(operator.names)
    inputs, indices = tuple(map(np.asarray, arrays[:count])), arrays[count:]
    specs = dict(zip(operator.names, map(spec_of, inputs), strict=True))
    function = operator.resolve(Call(operator.name, specs, {})).function
    if function.graph.digest != digest:
        raise InvalidValueError(
            f"{operator.name}: in this Dask worker it is another function than in the caller, "
            "since its code or a value that it captures differs. Pass such a value as an argument."
        )
    try:
        return dispatcher_of(record).run(inputs, ())
    except Error as error:
        if "check" not in (facts := vars(error)):
            raise
        index = tuple(int(axis.flat[n]) for axis, n in zip(indices, facts["index"], strict=True))
        raise operator.error_at(function, index, facts["check"]) from None


def _indices(batch: Shape, chunks: Sequence[Sequence[Shape]]) -> list[da.Array]:
    """Number the items along each batch axis. `chunks` has each input's, for its batch axes."""
    found = []
    for axis, length in enumerate(batch, -len(batch)):
        cuts = [own[axis] for own in chunks if len(own) >= -axis and sum(own[axis]) == length]
        numbers = da.arange(length, chunks=(max(cuts, key=len),))
        found.append(numbers[(..., *[None] * (-1 - axis))])
    return found


def _total(items: da.Array, rank: int) -> da.Array:
    """Sum over the batch axes, in double precision as a kernel does."""
    wide = np.result_type(items.dtype, "f8") if items.dtype.kind in "fc" else items.dtype
    return items.sum(tuple(range(rank)), wide).astype(items.dtype)


def chunked(
    operator: ItemOperator, _: OpDef, call: Call, inputs: Inputs, __: Sequence[Spec]
) -> object:
    """Build the lazy results. Each item is first joined into one chunk."""
    unsummed, signature = operator.unsummed(), operator.signature
    own = unsummed.resolve(call)
    rank, arrays, chunks = len(own.batch), [], []
    for name, core in zip(operator.names, signature.inputs, strict=True):
        array = da.asarray(inputs[name]).rechunk({-1 - n: -1 for n in range(len(core))})
        arrays.append(array)
        chunks.append(array.chunks[: array.ndim - len(core)])
    lengths = {
        str(axis): length
        for core, spec in zip(signature.outputs, own.outputs, strict=True)
        for axis, length in zip(core, spec.shape[rank:], strict=True)
    }
    found = da.apply_gufunc(
        partial(_run_block, unsummed.record, own.function.graph.digest),
        str(signature._replace(inputs=(*signature.inputs, *[()] * rank))),
        *arrays,
        *_indices(own.batch, chunks),
        output_sizes=lengths,
        meta=unwrap([np.empty((0,) * spec.ndim, spec.dtype) for spec in own.outputs]),
        allow_rechunk=True,
    )
    results = enumerate(found if isinstance(found, tuple) else [found])
    return unwrap([_total(x, rank) if n in operator.summed else x for n, x in results])


def binding(operator: ItemOperator) -> Callable[..., object]:
    return partial(chunked, operator)
