"""Each operator's backward pass. All are made of differentiable operations, so they nest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dynops.core.operator import Operator
from dynops.core.prototype import Call
from dynops.integrations.pytorch import binding, spectral
from dynops.integrations.pytorch.binding import bound, torch_dtype
from dynops.ops.convert_layout.op import CONVERT_LAYOUT
from dynops.ops.convert_layout.settings import lengths
from dynops.ops.istft.adjoint import STFT_ADJOINT
from dynops.ops.istft.op import ISTFT
from dynops.ops.logdet import inverse
from dynops.ops.logdet.op import LOGDET, SLOGDET
from dynops.ops.logdet.settings import result_specs
from dynops.ops.matmul.op import MATMUL
from dynops.ops.spectrogram.op import LOG_MEL, SPECTROGRAM
from dynops.ops.stft.op import STFT
from dynops.runtime.arrays import like

Tensors = Sequence[Any]


def _scaled_inverse(a: Any, scale: Any) -> Any:
    if a.shape[-1] <= inverse.MAX_N:
        return bound(inverse.LOGDET_GRADIENT)(a, scale)
    scale = scale[..., None, None]
    found = torch.linalg.inv_ex(a.to(scale.dtype)).inverse.mH
    return scale * torch.where((scale == 0) & ~found.isfinite(), 0, found)


def _logdet(call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, _: Any) -> Tensors:
    scale = grads[-1].to(torch_dtype(result_specs("logdet", call)[0].dtype))
    if len(grads) == 2 and scale.is_complex():  # the sign turns with the matrix
        scale = scale - 1j * (grads[0].conj() * outputs[0]).imag
    return [_scaled_inverse(inputs[0], scale)]


def _logdet_gradient(
    call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, _: Any
) -> Tensors:
    (a, scale), (grad,) = inputs, grads
    plain = _scaled_inverse(a, torch.ones_like(scale))
    product = bound(MATMUL) if not plain.is_complex() else torch.matmul
    by_a = -product(product(plain, (scale.conj()[..., None, None] * grad).mH), plain)
    return by_a, (plain.conj() * grad).sum((-2, -1))


def _matmul(call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any) -> Tensors:
    (a, b), (grad,) = inputs, grads
    turns_a, turns_b = (
        call.attributes[f"transpose_{n}"] and x.ndim > 1 for n, x in zip("ab", inputs, strict=True)
    )
    grad = grad[..., None] if b.ndim == 1 else grad
    grad = grad[..., None, :] if a.ndim == 1 else grad
    left = a[None] if a.ndim == 1 else a.mT if turns_a else a
    right = b[:, None] if b.ndim == 1 else b.mT if turns_b else b

    def product(first: Any, second: Any, like: Any) -> Any:
        """Summed over the axes that were broadcast, and only then rounded."""
        if like.ndim == 2 and first.shape[:-2] == second.shape[:-2] != ():
            first, second = first.mT.flatten(0, -2).mT, second.flatten(0, -2)
        wide = "float64" if torch.float64 in (first.dtype, second.dtype) else "float32"
        return bound(MATMUL)(first, second, out_dtype=wide).sum_to_size(like.shape)

    by_a = by_b = None
    if needs[0]:
        by_a = product(grad, right.mT, left)
        by_a = (by_a.mT if turns_a else by_a).reshape(a.shape)
    if needs[1]:
        by_b = product(left.mT, grad, right)
        by_b = (by_b.mT if turns_b else by_b).reshape(b.shape)
    return by_a, by_b


def _convert_layout(
    call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, _: Any
) -> Tensors:
    back = {"source": call.attributes["target"], "target": call.attributes["source"]}
    return [
        bound(CONVERT_LAYOUT)(
            grads[0], **back, c0=call.attributes["c0"], channels=lengths(call)["C"]
        )
    ]


RULES: dict[str, Callable[[Call, Tensors, Tensors, Tensors, Any], Tensors]] = {
    "stft": spectral.stft,
    "stft_adjoint": spectral.stft_adjoint,
    "istft": spectral.istft,
    "spectrogram": spectral.spectrogram,
    "log_mel": spectral.log_mel,
    "logdet": _logdet,
    "slogdet": _logdet,
    "logdet_gradient": _logdet_gradient,
    "matmul": _matmul,
    "convert_layout": _convert_layout,
}


def register_built_ins() -> None:
    """Otherwise each is registered at its first use."""
    audio = STFT, STFT_ADJOINT, ISTFT, SPECTROGRAM, LOG_MEL
    for operator in (*audio, LOGDET, SLOGDET, inverse.LOGDET_GRADIENT, MATMUL, CONVERT_LAYOUT):
        bound(operator)


def needs_outputs(operator: Operator, attributes: Mapping[str, Any]) -> bool:
    """Where they are not saved, the caller is free to change them in place."""
    if operator.definition:
        return bool(operator.definition.backward_needs_outputs)
    if operator.name == "spectrogram":
        return attributes["power"] not in (2, None)
    return operator.name == "slogdet"


def gradients(
    operator: Operator, call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any
) -> Tensors:
    if operator.definition is None:
        return RULES[operator.name](call, inputs, outputs, grads, needs)
    prototype = operator.prototype
    names = [operand.name for operand in (*prototype.inputs, *prototype.outputs)]
    tensors = dict(zip(names, [*inputs, *outputs], strict=False))
    tensors |= {f"grad_{o.name}": grad for o, grad in zip(prototype.outputs, grads, strict=True)}
    found: Tensors = operator.definition.backward(call, tensors)
    return found


def run_backward(operator: Operator, arguments: Mapping[str, object]) -> None:
    """One call on NumPy arrays and its gradient, so that their kernels are compiled."""
    attributes = dict(arguments)
    given = [attributes.pop(operand.name) for operand in operator.prototype.inputs]
    inputs = [like(torch.empty(0), x) if isinstance(x, np.ndarray) else x for x in given]
    for tensor in filter(torch.is_tensor, inputs):
        tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())
    found = binding.call(operator, inputs, attributes, None)
    if results := [y for y in (found if isinstance(found, tuple) else [found]) if y.requires_grad]:
        broadcast = [y.new_ones(()).expand_as(y) for y in results]  # as the gradient of a sum is
        for grads in ([*map(torch.ones_like, results)], broadcast):
            torch.autograd.backward(results, grads, retain_graph=True)
