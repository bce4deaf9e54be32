"""The matrix product under PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.core.operator import Derivative
from dynops.ops.matmul.op import matmul


def backward(given: Backward) -> Gradients:
    (a, b, bias), (grad,), attributes = given.inputs, given.grads, given.call.attributes
    by_bias = None
    if given.needs[2]:
        by_bias = grad.to(torch.promote_types(grad.dtype, torch.float32)).sum_to_size(bias.shape)
    turns_a = attributes["transpose_a"] and a.ndim > 1
    turns_b = attributes["transpose_b"] and b.ndim > 1
    grad = grad[..., None] if b.ndim == 1 else grad
    grad = grad[..., None, :] if a.ndim == 1 else grad
    left = a[None] if a.ndim == 1 else a.mT if turns_a else a
    right = b[:, None] if b.ndim == 1 else b.mT if turns_b else b
    by_a = by_b = None
    if given.needs[0]:
        by_a = _summed_product(grad, right.mT, left)
        by_a = (by_a.mT if turns_a else by_a).reshape(a.shape)
    if given.needs[1]:
        by_b = _summed_product(left.mT, grad, right)
        by_b = (by_b.mT if turns_b else by_b).reshape(b.shape)
    return by_a, by_b, by_bias


def _summed_product(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
    """Summed over the axes that were broadcast, and only then rounded."""
    if like.ndim == 2 and first.shape[:-2] == second.shape[:-2] != ():
        first, second = first.mT.flatten(0, -2).mT, second.flatten(0, -2)
    wide = "float64" if torch.float64 in (first.dtype, second.dtype) else "float32"
    return matmul(first, second, out_dtype=wide).sum_to_size(like.shape)


def batched(
    op: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    settings: Sequence[object],
) -> Tensor:
    """The mapped axis is first. Vectors become matrices, so that it stays a batch axis."""
    a, b, bias = (
        x if x is None or is_mapped else x[None]
        for x, is_mapped in zip(inputs, mapped, strict=True)
    )
    transpose_a, transpose_b, out_dtype = settings
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 2]
    a = a[:, None] if a.ndim == 2 else a.mT if transpose_a else a
    b = b[..., None] if b.ndim == 2 else b.mT if transpose_b else b
    rank = max(a.ndim, b.ndim)
    a, b = _padded(a, rank), _padded(b, rank)
    if bias is not None:
        bias = _padded(bias, rank - len(vectors))
        for axis in reversed(vectors):
            bias = bias.unsqueeze(axis)
        a = a.expand(len(bias), *a.shape[1:]) if mapped[2] else a
    return op(a, b, bias, False, False, out_dtype).squeeze(tuple(vectors))


def _padded(x: Tensor, rank: int) -> Tensor:
    """With new axes after the mapped one."""
    return x[(slice(None), *[None] * (rank - x.ndim))]


MATMUL = Derivative(backward, batched=batched)
