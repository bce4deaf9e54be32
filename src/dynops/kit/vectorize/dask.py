"""An item operator on Dask arrays, which are cut only along their batch axes."""

from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs
from dynops.compiler.items.graph import Shape
from dynops.core.dtypes import Array
from dynops.core.errors import Error, InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.signature import Signature
from dynops.runtime.arrays import unwrap
from dynops.runtime.calls import Values, dispatcher_of
from dynops.runtime.registry import find_operator


def _run_block(record: OpDef, digest: str, *arrays: Array) -> object:
    """Run one block. `digest` is that of the function's graph where the call was made."""
    record.refuse_if_stale()
    operator = ItemOperator.of(record)
    specs = dict(zip(operator.names, (spec_of(np.asarray(x)) for x in arrays), strict=False))
    if operator.resolve(Call(operator.name, specs, {})).function.graph.digest != digest:
        raise InvalidValueError(
            f"{operator.name}: in this Dask worker it is another function than in the caller, "
            "since its code or a value that it captures differs. Pass such a value as an argument."
        )
    return _run_in_batch(record, (), *arrays)


def _run_built_in(name: str, attributes: Values, *arrays: Array) -> object:
    """Run one block of a built-in operator. Given its record, Dask would hash every field."""
    return _run_in_batch(find_operator(name), attributes, *arrays)


def _run_in_batch(record: OpDef, attributes: Values, *arrays: Array) -> object:
    """Run one block, and name an item that fails by its index in the whole batch.

    The arrays are the inputs, and then the block's indices along each batch axis.
    """
    count = len(record.prototype.inputs)
    try:
        return dispatcher_of(record).run(tuple(map(np.asarray, arrays[:count])), attributes)
    except Error as error:
        if "check" not in (facts := vars(error)):
            raise
        pairs = zip(arrays[count:], facts["index"], strict=True)
        index = tuple(int(axis.flat[n]) for axis, n in pairs)
        moved = type(error)(str(error).replace(str([*facts["index"]]), str([*index]), 1))
        vars(moved).update(facts, index=index)
        raise moved from None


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


def _by_blocks(
    run: Callable[..., object], signature: Signature, inputs: Inputs, outputs: Sequence[Spec]
) -> Sequence[da.Array]:
    """Build lazy results. Each item is first joined into one chunk."""
    rank, arrays, chunks = outputs[0].ndim - len(signature.outputs[0]), [], []
    for given, core in zip(inputs.values(), signature.inputs, strict=True):
        array = da.asarray(given).rechunk({-1 - n: -1 for n in range(len(core))})
        arrays.append(array)
        chunks.append(array.chunks[: array.ndim - len(core)])
    lengths = {
        str(axis): length
        for core, spec in zip(signature.outputs, outputs, strict=True)
        for axis, length in zip(core, spec.shape[rank:], strict=True)
    }
    found = da.apply_gufunc(
        run,
        str(signature._replace(inputs=(*signature.inputs, *[()] * rank))),
        *arrays,
        *_indices(outputs[0].shape[:rank], chunks),
        output_sizes=lengths,
        meta=unwrap([np.empty((0,) * spec.ndim, spec.dtype) for spec in outputs]),
        allow_rechunk=True,
    )
    return found if isinstance(found, tuple) else [found]


def chunked(
    operator: ItemOperator, _: OpDef, call: Call, inputs: Inputs, __: Sequence[Spec]
) -> object:
    """Build a vectorized function's lazy results, with the sums over its batch."""
    own = operator.unsummed().resolve(call)
    run = partial(_run_block, operator.unsummed().record, own.function.graph.digest)
    results = enumerate(_by_blocks(run, operator.signature, inputs, own.outputs))
    return unwrap([_total(x, len(own.batch)) if n in operator.summed else x for n, x in results])


def binding(operator: ItemOperator) -> Callable[..., object]:
    return partial(chunked, operator)


def built_in_binding(own: BuiltIn) -> Callable[..., object]:
    """A built-in operator's rule for Dask arrays."""

    def rule(record: OpDef, call: Call, inputs: Inputs, outputs: Sequence[Spec]) -> object:
        attributes = tuple(call.given.get(each.name) for each in record.prototype.attributes)
        run = partial(_run_built_in, record.name, attributes)
        return unwrap(_by_blocks(run, own.operator(call).signature, inputs, outputs))

    return rule
