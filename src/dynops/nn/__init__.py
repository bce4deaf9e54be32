"""Layers for PyTorch models.

Importing this imports PyTorch and registers the operators with it, so that saved programs load.
"""

import functools
from typing import TypeVar

import torch

from dynops.nn import shortcuts  # noqa: F401, since importing registers them
from dynops.nn.frozen import freeze
from dynops.nn.product import linear

__all__ = ["Linear", "swap_linears"]

Model = TypeVar("Model", bound=torch.nn.Module)

torch.fx.wrap("linear")  # to torch.fx it is one call, as PyTorch's own is


def _weight_and_bias(layer: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Fetch a layer's parameters directly: a module's own lookup takes a fifth of a small call."""
    own = layer._parameters
    if "weight" in own and "bias" in own:  # not if it is pruned or parametrised, for example
        return own["weight"], own["bias"]
    return layer.weight, layer.bias


class Linear(torch.nn.Linear):
    """A `torch.nn.Linear` that runs on dynops, and gives a row the same bits in any batch.

    Sums and the bias are in float32, and are rounded once. The weight is read in place.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():
            result = torch.ops.dynops.linear(input, self.weight, self.bias)
        else:
            result = linear(input, *_weight_and_bias(self))
        return result


class _Conv1D(torch.nn.Module):
    """Transformers' linear layer whose weight has shape (in, out). It is mixed into that class."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():
            result = torch.ops.dynops.linear(x, self.weight.t(), self.bias)
        else:
            result = linear(x, *_weight_and_bias(self), transpose=False)
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return _new_conv1d, type(self).__bases__[1:], self.__getstate__()


@functools.cache
def _conv1d_class(original: type) -> type[_Conv1D]:
    """Subclass Transformers' `Conv1D`, since it and its adapters find the layer by `isinstance`."""
    return type("Conv1D", (_Conv1D, original), {})


def _new_conv1d(original: type) -> _Conv1D:
    return object.__new__(_conv1d_class(original))


def swap_linears(model: Model, *, frozen: bool = False) -> Model:
    """Make a model's linear layers run on dynops, in place. Returns it.

    It takes every plain `torch.nn.Linear`, and Transformers' `Conv1D`. Parameters, ties between
    them and hooks all stay as they are, and no memory is added.

    Args:
        frozen: For inference: pack the weights that are on the CPU, and free the originals.
            `state_dict` and `load_state_dict` still work. Training such a weight is refused,
            and so is writing to a part of it.
    """
    transposes = {}
    for module in model.modules():
        kind: type = type(module)
        if kind is torch.nn.Linear:
            module.__class__ = Linear
        elif kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
            module.__class__ = _conv1d_class(kind)
        if type(module) is Linear or isinstance(module, _Conv1D):
            transposes[module] = type(module) is Linear
    if frozen:
        freeze(model, transposes)
    return model
