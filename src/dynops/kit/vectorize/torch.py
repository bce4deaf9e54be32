"""An item operator under PyTorch: its derivatives, `vmap` and `torch.compile`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dynops.bindings import functions
from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients, bound
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative
from dynops.kit.vectorize import derivatives
from dynops.kit.vectorize.arguments import Form, as_tensor, form_of
from dynops.kit.vectorize.function import FUNCTIONS, Vectorized
from dynops.kit.vectorize.operator import ItemOperator
from dynops.runtime.arrays import unwrap


def _run(operator: ItemOperator, *inputs: Tensor) -> Sequence[Tensor]:
    found = functions.call(operator.record, inputs, (), None)
    return found if isinstance(found, tuple) else [found]


def floats_among(tensors: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """The tensors that can have a derivative, by their places."""
    return {
        place: x
        for place, x in enumerate(tensors)
        if x is not None and (x.is_floating_point() or x.is_complex())
    }


def _batch_ranks(operator: ItemOperator, inputs: Sequence[Tensor]) -> list[int]:
    return [x.ndim - len(core) for x, core in zip(inputs, operator.signature.inputs, strict=True)]


def backward(operator: ItemOperator, given: Backward) -> Gradients:
    """Run one kernel, from the outputs that the loss uses to the inputs that need a gradient."""
    gradients: list[Tensor | None] = [None] * len(given.inputs)
    if not (grads := floats_among(given.grads)):
        return gradients
    ranks = _batch_ranks(operator, given.inputs)
    needed = [n for n in range(len(ranks)) if given.needs[n]]
    # The gradient of what all items share is summed in the kernel.
    summed = [place for place, n in enumerate(needed) if not ranks[n]] if any(ranks) else []
    reverse = operator.relative(derivatives.reverse, (*grads,), (*needed,), (*summed,))
    for n, found in zip(needed, _run(reverse, *given.inputs, *grads.values()), strict=True):
        shape = given.inputs[n].shape
        gradients[n] = found if found.shape == shape else found.sum_to_size(shape)
    return gradients


def forward(operator: ItemOperator, given: Forward) -> Tangents:
    """Run one kernel, from the inputs that have a tangent to all the float outputs."""
    tangents, outputs = floats_among(given.tangents), floats_among(given.outputs)
    found = {}
    if tangents and outputs:
        pushed = operator.relative(derivatives.forward, (*tangents,), (*outputs,))
        converted = [tangent.to(given.inputs[n].dtype) for n, tangent in tangents.items()]
        found = dict(zip(outputs, _run(pushed, *given.inputs, *converted), strict=True))
    return [found.get(n) for n in range(len(given.outputs))]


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
    results = [*_run(operator.unsummed(), *arrays)]
    for n in operator.summed if rank else ():
        results[n] = results[n].sum(tuple(range(1, rank + 1)), dtype=results[n].dtype)
    return unwrap(results)


def binding(operator: ItemOperator) -> Derivative:
    return Derivative(
        partial(backward, operator),
        batched=partial(batched, operator),
        forward=partial(forward, operator),
        skips_unused=True,
    )


def _refresh(key: str) -> None:
    """Start a new edition of a function, if a value that it captures has changed."""
    FUNCTIONS[key]._current()


def _register(key: str, _edition: str, form: Form, dtypes: tuple[torch.dtype, ...]) -> str:
    """Register a function's operator, and return its name."""
    examples = [torch.empty(0, dtype=dtype) for dtype in dtypes]
    return bound(FUNCTIONS[key]._operator(form, examples).record).registered()


# These run outside the graph that `torch.compile` traces.
_refresh, _register = map(torch.compiler.assume_constant_result, (_refresh, _register))
_call_uncompiled = torch._disable_dynamo(Vectorized.__call__)


def call_while_compiling(function: Vectorized, inputs: Sequence[object], out: object) -> object:
    """Put a call in the graph of `torch.compile`, or break the graph where it cannot hold one."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not tensors or out is not None or forward_ad._current_level >= 0:
        return _call_uncompiled(function, *inputs, out=out)
    tensors = [as_tensor(x, tensors[0]) for x in inputs]
    _refresh(function._key)
    assert function._edition is not None
    # Reading the edition's key ties the graph to it, so a new edition is compiled anew.
    dtypes = tuple([x.dtype for x in tensors])
    name = _register(function._key, function._edition.key, form_of(inputs), dtypes)
    return getattr(torch.ops.dynops, name)(*tensors)
