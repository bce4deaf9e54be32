"""`torch.vmap`: one more batch axis where an operator has them, and otherwise a loop."""

from collections.abc import Callable, Sequence
from itertools import compress

import torch
from torch import Tensor
from torch._functorch.autograd_function import VmapInfo

from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef


def batched(
    operator: OpDef,
    op: Callable[..., Tensor],
    info: VmapInfo,
    axes: Sequence[int | None],
    *arguments: Tensor,
) -> object:
    """Apply an operator's vmap rule. Returns the results, and the axis that each is mapped over."""
    prototype, rule = operator.prototype, operator.bindings["torch"].batched
    count = len(prototype.inputs)
    pairs = zip(arguments[:count], axes, strict=False)
    inputs = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
    mapped, settings = [axis is not None for axis in axes[:count]], arguments[count:]
    for operand, x, is_mapped in zip(prototype.inputs, inputs, mapped, strict=True):
        if is_mapped and x.ndim <= operand.min_rank:
            raise InvalidValueError(
                f"{prototype.name}: {operand.name} has too few axes inside vmap."
            )

    names = [operand.name for operand in prototype.inputs]
    if callable(rule):
        results = rule(op, inputs, mapped, settings)
    elif not (looped := [name for name in compress(names, mapped) if name not in rule]):
        for index, x in enumerate(inputs):
            if names[index] in rule and x is not None and not mapped[index]:
                inputs[index] = x.expand(info.batch_size, *x.shape)
        results = op(*inputs, *settings)
    elif not info.batch_size:
        raise InvalidValueError(
            f"{prototype.name}: vmap loops over {looped[0]}, so its mapped axis cannot be empty. "
            "Skip the call when the batch has no items."
        )
    else:
        each = [
            op(*(x[n] if m else x for x, m in zip(inputs, mapped, strict=True)), *settings)
            for n in range(info.batch_size)
        ]
        is_tuple = isinstance(each[0], tuple)
        results = (
            tuple(map(torch.stack, zip(*each, strict=True))) if is_tuple else torch.stack(each)
        )
    return results, (0,) * len(results) if isinstance(results, tuple) else 0


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Raise a tensor's rank by inserting axes of length 1 after the mapped one."""
    return x[(slice(None), *[None] * (rank - x.ndim))]


def is_batched_by_old_vmap(tensors: Sequence[Tensor | None]) -> bool:
    """Whether PyTorch's older vmap has batched any of the tensors.

    `vectorize=True` and `is_grads_batched` still use that one, which lacks rules for most views.
    """
    return any(x is not None and torch._C._functorch.is_legacy_batchedtensor(x) for x in tensors)


def through_vmap(
    derivative: Callable[..., object], tensors: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """Run a derivative under `torch.vmap`, on tensors that the older vmap has batched."""
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    plain = [torch._remove_batch_dim(x, level, 1, 0) for x in tensors if x is not None]
    present: list[bool] = []

    def tensors_alone(*own: Tensor) -> list[Tensor]:
        given = iter(own)
        found = derivative(*(x if x is None else next(given) for x in tensors))
        results = found if isinstance(found, tuple) else (found,)
        present.extend(each is not None for each in results)
        return [each for each in results if each is not None]

    size = max(map(len, plain))  # one that was not batched has got an axis of 1
    results = iter(torch.vmap(tensors_alone)(*(p.expand(size, *p.shape[1:]) for p in plain)))
    return tuple(
        torch._add_batch_dim(next(results), 0, level) if is_there else None for is_there in present
    )
