"""Layout conversion under PyTorch."""

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import multilinear
from dynops.core.operator import Derivative
from dynops.ops.convert_layout.op import convert_layout
from dynops.ops.convert_layout.settings import lengths


def backward(given: Backward) -> Gradients:
    source, target, c0 = (given.call.attributes[name] for name in ("source", "target", "c0"))
    channels = lengths(given.call)["C"]
    return [convert_layout(given.grads[0], target, source, c0=c0, channels=channels)]


CONVERT_LAYOUT = Derivative(backward, forward=multilinear)
