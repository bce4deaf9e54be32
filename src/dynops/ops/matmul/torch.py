"""The matrix product under PyTorch."""

from collections.abc import Callable, Sequence

from torch import Tensor

from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents, total
from dynops.core.operator import Derivative
from dynops.ops.gradients.torch import sum_dtype, summed_product
from dynops.ops.matmul import op as definition
from dynops.ops.matmul.op import matmul


def backward(given: Backward) -> Gradients:
    (a, b, bias), (grad,), attributes = given.inputs, given.grads, given.call.attributes
    by_bias = None
    if given.needs[2]:
        by_bias = grad.to(sum_dtype(grad)).contiguous().sum_to_size(bias.shape)
    transposes_a = attributes["transpose_a"] and a.ndim > 1
    transposes_b = attributes["transpose_b"] and b.ndim > 1
    grad = grad[..., None] if b.ndim == 1 else grad
    grad = grad[..., None, :] if a.ndim == 1 else grad
    left = a[None] if a.ndim == 1 else a.mT if transposes_a else a
    right = b[:, None] if b.ndim == 1 else b.mT if transposes_b else b
    by_a = by_b = None
    if given.needs[0]:
        by_a = summed_product(grad, right.mH, left)
        by_a = (by_a.mT if transposes_a else by_a).reshape(a.shape)
    if given.needs[1]:
        by_b = summed_product(left.mH, grad, right)
        by_b = (by_b.mT if transposes_b else by_b).reshape(b.shape)
    return by_a, by_b, by_bias


def forward(given: Forward) -> Tangents:
    (a, b, _), (by_a, by_b, by_bias) = given.inputs, given.tangents
    options = {name: given.call.attributes[name] for name in ("transpose_a", "transpose_b")}
    pairs = [pair for pair in ((by_a, b), (a, by_b)) if pair[0] is not None and pair[1] is not None]
    terms = [matmul(*pair, **options, out_dtype=sum_dtype(a, b)) for pair in pairs]
    return [total([*terms, by_bias if by_bias is None else by_bias.expand_as(given.outputs[0])])]


def batched(
    op: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    settings: Sequence[object],
) -> Tensor:
    """The rule for `vmap`. Vectors become matrices, so that its leading axis stays a batch axis."""
    a, b, bias = (
        x if x is None or is_mapped else x[None]
        for x, is_mapped in zip(inputs, mapped, strict=True)
    )
    names = (attribute.name for attribute in definition.MATMUL.prototype.attributes)
    given = dict(zip(names, settings, strict=True))
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 2]
    a = a[:, None] if a.ndim == 2 else a.mT if given["transpose_a"] else a
    b = b[..., None] if b.ndim == 2 else b.mT if given["transpose_b"] else b
    rank = max(a.ndim, b.ndim)
    a, b = with_rank(a, rank), with_rank(b, rank)
    if bias is not None:
        bias = with_rank(bias, rank - len(vectors))
        for axis in reversed(vectors):
            bias = bias.unsqueeze(axis)
        a = a.expand(len(bias), *a.shape[1:]) if mapped[2] else a
    given.update(transpose_a=False, transpose_b=False)
    return op(a, b, bias, *given.values()).squeeze(tuple(vectors))


MATMUL = Derivative(backward, batched=batched, forward=forward)
