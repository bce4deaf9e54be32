"""A built-in operator's rules for PyTorch, which are those of each call's item operator.

An item operator's name lasts for one process, but PyTorch keeps compiled graphs on disk. So a graph
holds only the built-in operator, and for its gradient `torch.ops.dynops.items_backward`.
"""

import json
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import LIBRARY, Backward, Gradients, bound
from dynops.core.operator import Derivative
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.kit.vectorize.torch import backward, floats_among, forward
from dynops.runtime.calls import Values
from dynops.runtime.registry import find_operator


def _run_backward(
    name: str,
    settings: str,
    inputs: list[Tensor],
    grads: list[Tensor],
    used: list[int],
    needed: list[int],
) -> list[Tensor]:
    """The gradients of the `needed` inputs, from those of the `used` outputs."""
    binding = bound(find_operator(name))
    call = binding.checked_again(inputs, tuple(json.loads(settings)))
    by_place = dict(zip(used, grads, strict=True))
    all_grads = [by_place.get(n) for n in range(max(used) + 1)]
    needs = [n in needed for n in range(len(inputs))]
    with torch.no_grad():
        found = binding.derivative.backward(Backward(call, inputs, (), all_grads, needs))
    return [cast(Tensor, found[n]).contiguous() for n in needed]


def _fake_backward(
    _name: str, _settings: str, inputs: list[Tensor], _grads: object, _: object, needed: list[int]
) -> list[Tensor]:
    return [inputs[n].new_empty(inputs[n].shape) for n in needed]


LIBRARY.define(
    "items_backward(str name, str settings, Tensor[] inputs, Tensor[] grads, int[] used, "
    "int[] needed) -> Tensor[]"
)
LIBRARY.impl("items_backward", _run_backward, "CompositeExplicitAutograd")
torch.library.register_fake("dynops::items_backward", _fake_backward, lib=LIBRARY)


def _is_compiled(given: Backward) -> bool:
    """Whether PyTorch's compiler is tracing a gradient, which it never differentiates again."""
    is_traced = any(type(x) is FunctionalTensor for x in given.inputs)
    return is_traced and not torch.is_grad_enabled()


def built_in_binding(own: BuiltIn) -> Derivative:
    """A built-in operator's derivatives, and its rule for `vmap`."""

    def reverse(given: Backward) -> Gradients:
        if not (_is_compiled(given) and (grads := floats_among(given.grads))):
            return backward(own.operator(given.call), given)
        needed = [n for n in range(len(given.inputs)) if given.needs[n]]
        settings = json.dumps([*given.call.attributes.values()])
        operands = [*given.inputs], [*grads.values()], [*grads], needed
        found = torch.ops.dynops.items_backward(own.record.name, settings, *operands)
        return [*map(dict(zip(needed, found, strict=True)).get, range(len(given.inputs)))]

    def mapped(
        op: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Tensor],
        are_mapped: Sequence[bool],
        settings: Values,
    ) -> Sequence[Tensor]:
        *matrices, last = inputs
        if are_mapped[-1] and last.ndim == 2:  # a batch of vectors is one of single columns
            solution, *others = mapped(op, [*matrices, last[..., None]], are_mapped, settings)
            return solution[..., 0], *others
        rank = max(x.ndim - is_mapped for x, is_mapped in zip(inputs, are_mapped, strict=True))
        pairs = zip(inputs, are_mapped, strict=True)
        return op(
            *(with_rank(x, rank + 1) if is_mapped else x for x, is_mapped in pairs), *settings
        )

    return Derivative(
        reverse,
        batched=mapped,
        forward=lambda given: forward(own.operator(given.call), given),
        skips_unused=True,
    )
