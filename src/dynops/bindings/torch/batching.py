"""`torch.vmap`: one more batch axis where an operator has them, and otherwise a loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef


def batched(
    operator: OpDef, op: Callable[..., Any], info: Any, axes: Sequence[int | None], *arguments: Any
) -> object:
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

    if callable(rule):
        results = rule(op, inputs, mapped, settings)
    elif all(o.name in rule or not m for o, m in zip(prototype.inputs, mapped, strict=True)):
        for index, x in enumerate(inputs):
            if prototype.inputs[index].name in rule and x is not None and not mapped[index]:
                inputs[index] = x.expand(info.batch_size, *x.shape)
        results = op(*inputs, *settings)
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


def with_rank(x: torch.Tensor, rank: int) -> torch.Tensor:
    """With new axes after the mapped one."""
    return x[(slice(None), *[None] * (rank - x.ndim))]


def through_vmap(
    backward: Callable[..., tuple[torch.Tensor | None, ...]], grads: Sequence[torch.Tensor]
) -> tuple[torch.Tensor | None, ...]:
    """Run a backward pass under `torch.vmap`, on gradients that the older vmap has batched.

    `vectorize=True` and `is_grads_batched` still use that one, and it lacks rules for most views.
    """
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    plain = [torch._remove_batch_dim(grad, level, 1, 0) for grad in grads]
    present: list[bool] = []

    def tensors_alone(*own: torch.Tensor) -> list[torch.Tensor]:
        found = backward(*own)
        present.extend(each is not None for each in found)
        return [each for each in found if each is not None]

    size = max(map(len, plain))  # a gradient that was not batched has got an axis of 1
    results = iter(torch.vmap(tensors_alone)(*(p.expand(size, *p.shape[1:]) for p in plain)))
    return tuple(
        torch._add_batch_dim(next(results), 0, level) if is_there else None for is_there in present
    )
