"""An item operator under PyTorch: its derivatives, `vmap` and `torch.compile`."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dynops.bindings import functions
from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative, OpDef
from dynops.kit.vectorize import derivatives
from dynops.kit.vectorize.function import FUNCTIONS, Form, Vectorized
from dynops.kit.vectorize.operator import ItemOperator
from dynops.runtime.arrays import unwrap


def _run(operator: ItemOperator, *inputs: Tensor) -> Sequence[Tensor]:
    found = functions.call(operator.record, inputs, (), None)
    return found if isinstance(found, tuple) else [found]


def _can_move(x: Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _batch_ranks(operator: ItemOperator, inputs: Sequence[Tensor]) -> list[int]:
    return [x.ndim - len(core) for x, core in zip(inputs, operator.signature.inputs, strict=True)]


def backward(operator: ItemOperator, given: Backward) -> Gradients:
    ranks = _batch_ranks(operator, given.inputs)
    outputs = tuple(n for n, grad in enumerate(given.grads) if _can_move(grad))
    inputs = tuple(n for n in range(len(ranks)) if given.needs[n])
    # The gradient of what all items share is summed in the kernel.
    summed = tuple(place for place, n in enumerate(inputs) if max(ranks) and not ranks[n])
    own = derivatives.reverse(operator, outputs, inputs, summed)
    found = dict(
        zip(inputs, _run(own, *given.inputs, *(given.grads[n] for n in outputs)), strict=True)
    )
    return [
        found[n].sum_to_size(x.shape) if n in found else None for n, x in enumerate(given.inputs)
    ]


def forward(operator: ItemOperator, given: Forward) -> Tangents:
    inputs = tuple(n for n, x in enumerate(given.tangents) if x is not None and _can_move(x))
    outputs = tuple(n for n, y in enumerate(given.outputs) if _can_move(y))
    if not (inputs and outputs):
        return [None] * len(given.outputs)
    tangents = (given.tangents[n].to(given.inputs[n].dtype) for n in inputs)  # type: ignore[union-attr]
    found = _run(derivatives.forward(operator, inputs, outputs), *given.inputs, *tangents)
    return [*map(dict(zip(outputs, found, strict=True)).get, range(len(given.outputs)))]


def batched(
    operator: ItemOperator,
    op: Callable[..., object],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    _: object,
) -> object:
    """Make the mapped axis a first batch axis, over which nothing is summed."""
    ranks = _batch_ranks(operator, inputs)
    rank = max(own - is_mapped for own, is_mapped in zip(ranks, mapped, strict=True))
    arrays = [
        with_rank(x, x.ndim - own + rank + 1) if is_mapped else x
        for x, own, is_mapped in zip(inputs, ranks, mapped, strict=True)
    ]
    if not operator.summed:
        return op(*arrays)
    found, axes = _run(operator.unsummed(), *arrays), tuple(range(1, rank + 1))
    return unwrap(
        [x.sum(axes) if n in operator.summed and rank else x for n, x in enumerate(found)]
    )


def binding(operator: ItemOperator) -> Derivative:
    rules = (functools.partial(rule, operator) for rule in (backward, batched, forward))
    return Derivative(next(rules), None, *rules)


@torch.compiler.assume_constant_result
def _prepare(key: int, form: Form, dtypes: tuple[torch.dtype, ...]) -> None:
    """Make a function's record, outside the graph that `torch.compile` traces."""
    FUNCTIONS[key]._operator(form, [torch.empty(0, dtype=dtype) for dtype in dtypes])


def record_while_compiling(function: Vectorized, form: Form, inputs: Sequence[Tensor]) -> OpDef:
    _prepare(function._key, form, tuple([x.dtype for x in inputs]))
    return function._traces.records[form if any(form) else len(form)]  # type: ignore[union-attr]
