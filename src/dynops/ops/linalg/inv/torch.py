"""`inv` under PyTorch."""

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative
from dynops.ops.linalg.substitution.torch import inverse_change


def backward(given: Backward) -> Gradients:
    return [inverse_change(given.outputs[0].mH, given.grads[0])]


def forward(given: Forward) -> Tangents:
    return [inverse_change(given.outputs[0], given.tangents[0])]


INV = Derivative(backward, saves_outputs=lambda _: True, batched=("a",), forward=forward)
