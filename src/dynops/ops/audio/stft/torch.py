"""The STFT under PyTorch."""

import torch

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import multilinear
from dynops.core.operator import Derivative
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.audio.framing.torch import through_stft


def backward(given: Backward) -> Gradients:
    s, (grad,) = resolve(given.call), given.grads
    grad = grad if s.return_complex else torch.complex(*grad.unbind(-1))
    return through_stft(s, given.inputs, grad, given.needs)


STFT = Derivative(backward, batched=("x", "lengths"), forward=multilinear)
