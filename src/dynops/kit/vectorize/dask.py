"""An item operator on Dask arrays, which are cut only along their batch axes."""

import functools
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from dynops.bindings.dask import Inputs
from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.kit.vectorize.operator import ItemOperator
from dynops.runtime.arrays import unwrap
from dynops.runtime.calls import dispatcher_of


def _block(record: OpDef, token: str, *arrays: Array) -> object:
    """Run one block, and name an item that fails by its index in the whole batch.

    The arrays are the inputs, and then the block's indices along each batch axis. The token keeps
    Dask from taking an earlier result, after something that the function captures has changed.
    """
    record.refuse_if_stale()
    own = ItemOperator.of(record)
    inputs, indices = tuple(map(np.asarray, arrays[: len(own.names)])), arrays[len(own.names) :]
    try:
        return dispatcher_of(record).run(inputs, ())
    except Error as error:
        if not hasattr(error, "check"):
            raise
        call = Call(own.name, dict(zip(own.names, map(spec_of, inputs), strict=True)), {})
        index = tuple(int(axis.flat[n]) for axis, n in zip(indices, error.index, strict=True))  # type: ignore[attr-defined]
        raise own.error_at(own.resolve(call).function, index, error.check) from None


def chunked(
    own: ItemOperator, _: OpDef, call: Call, inputs: Inputs, results: Sequence[Spec]
) -> object:
    """Build the lazy results. Each item is first joined into one chunk."""
    each = own.unsummed()
    resolved, signature = each.resolve(call), own.signature
    batch, arrays = resolved.batch, []
    for name, core in zip(own.names, signature.inputs, strict=True):
        arrays.append(da.asarray(inputs[name]).rechunk({-1 - n: -1 for n in range(len(core))}))
    indices = [
        da.arange(n, chunks=-1)[(..., *[None] * (len(batch) - 1 - axis))]
        for axis, n in enumerate(batch)
    ]
    pairs = zip(signature.outputs, resolved.outputs, strict=True)
    found = da.apply_gufunc(
        functools.partial(_block, each.record, each.record.key),
        str(signature._replace(inputs=(*signature.inputs, *[()] * len(batch)))),
        *arrays,
        *indices,
        output_sizes={
            str(x): n
            for core, spec in pairs
            for x, n in zip(core, spec.shape[len(batch) :], strict=True)
        },
        meta=unwrap([np.empty((0,) * spec.ndim, spec.dtype) for spec in resolved.outputs]),
        allow_rechunk=True,
    )
    axes = tuple(range(len(batch)))
    return unwrap(
        [
            x.sum(axes, np.result_type(x.dtype, "f8") if x.dtype.kind in "fc" else None).astype(
                x.dtype
            )
            if n in own.summed
            else x
            for n, x in enumerate(found if isinstance(found, tuple) else [found])
        ]
    )


def binding(operator: ItemOperator) -> Callable[..., object]:
    return functools.partial(chunked, operator)
