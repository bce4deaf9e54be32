"""Forward mode: what a rule is given, and the rules that serve many operators."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dynops.core.prototype import Call

Tangents = Sequence[Tensor | None]  # one for each output; None stands for zeros


class Forward(NamedTuple):
    """What an operator's forward-mode rule is given."""

    call: Call
    inputs: Sequence[Tensor]  # None for one that is absent
    outputs: Sequence[Tensor]
    tangents: Tangents  # one for each input
    again: Callable[[Sequence[Tensor | None]], Tensor]  # the same call, on other inputs


def total(terms: Sequence[Tensor | None]) -> Tensor | None:
    """The sum of the terms that are not None, or None if there are none."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def multilinear(given: Forward) -> Tangents:
    """The forward rule of an operator that is linear in each input that can have a tangent."""
    inputs = given.inputs
    terms = [
        given.again([*inputs[:place], tangent, *inputs[place + 1 :]])
        for place, tangent in enumerate(given.tangents)
        if tangent is not None
    ]
    return [total(terms)]


def transposed(backward: Callable[..., Sequence[Tensor | None]], given: Forward) -> Tangents:
    """Derive a forward rule from a backward one.

    A backward pass is linear in the gradients that it gets, so its own backward is the forward
    mode.
    """
    moving = [n for n, y in enumerate(given.outputs) if y.is_floating_point() or y.is_complex()]
    zeros, reached = [*map(torch.zeros_like, given.outputs)], list[Tensor]()

    def linear(*own: Tensor) -> list[Tensor]:
        grads = dict(enumerate(zeros)) | dict(zip(moving, own, strict=True))
        pairs = zip(backward(*grads.values()), given.tangents, strict=False)
        found = [pair for pair in pairs if pair[0] is not None and pair[1] is not None]
        reached.extend(tangent for _, tangent in found)
        return [grad for grad, _ in found]

    _, pull_back = torch.func.vjp(linear, *(zeros[n] for n in moving))
    tangents = dict(zip(moving, pull_back(reached), strict=True))
    return [tangents.get(n) for n in range(len(zeros))]
