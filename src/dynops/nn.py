"""Layers for PyTorch models.

Importing this imports PyTorch and registers the operators with it, so that saved programs load.
"""

import functools
from functools import partial
from typing import TypeVar

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from dynops.bindings.torch import binding
from dynops.bindings.torch.openmp import on_torch_threads
from dynops.core.dtypes import REALS
from dynops.core.errors import Error, warn
from dynops.ops.matmul.op import matmul
from dynops.runtime.arrays import has_own_dispatch, is_traced
from dynops.runtime.devices import card_backend
from dynops.runtime.registry import all_built_in

__all__ = ["Linear", "swap_linears"]

FLOATS = {getattr(torch, name): name for name in REALS}

Model = TypeVar("Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):
    """The same parameters and results, and a row gets the same bits in any batch.

    Sums and the bias are in float32, and are rounded once. The weight is read in place.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():
            result = torch.ops.dynops.linear(input, self.weight, self.bias)
        else:
            result = linear(input, self.weight, self.bias)
        return result


@functools.cache
def _opens(card: int) -> bool:
    try:
        card_backend(card)
    except Error as error:
        warn(f"dynops.nn.Linear runs PyTorch's own product on this card: {error}")
        return False
    return True


@torch.compiler.assume_constant_result
def _has_kernels(card: int) -> bool:
    """A model that ran on a card before dynops had kernels for one must still run."""
    return _opens(card)


def _is_ours(tensor: torch.Tensor) -> bool:
    """Whether the kernels can take it, or could once it is no longer fake."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        is_plain = not is_traceable_wrapper_subclass(tensor)
    else:
        is_plain = not has_own_dispatch(tensor)
    is_reached = tensor.is_cpu or (tensor.is_cuda and _has_kernels(tensor.device.index))
    return is_plain and is_reached and tensor.dtype in FLOATS and tensor.layout is torch.strided


def _nested(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """All the parts' rows go through one product."""
    if x.layout is torch.jagged:
        rows = linear(x.values(), weight, bias)
        ragged = x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen
        return torch.nested.nested_tensor_from_jagged(rows, x.offsets(), x.lengths(), *ragged)
    parts = x.unbind()
    rows = linear(torch.cat([part.reshape(-1, part.shape[-1]) for part in parts]), weight, bias)
    pieces = zip(rows.split([part.shape[:-1].numel() for part in parts]), parts, strict=True)
    shaped = [own.view(*part.shape[:-1], len(weight)) for own, part in pieces]
    return torch.nested.as_nested_tensor(shaped)


@torch.fx.wrap  # to torch.fx it is one call, as PyTorch's own is
def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if x.is_nested:
        return _nested(x, weight, bias)
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not all(map(_is_ours, tensors)) or torch.autograd.forward_ad._current_level >= 0:
        return torch.nn.functional.linear(x, weight, bias)
    if torch.is_autocast_enabled(x.device.type):
        half = torch.get_autocast_dtype(x.device.type)
        tensors = [each if each.dtype is torch.float64 else each.to(half) for each in tensors]
    x, weight, *biases = tensors

    # The rows of a contiguous batch make one product, which reads the weight once.
    operands = x.contiguous() if x.ndim > 2 else x, weight
    sums = "float32" if biases and x.dtype is not torch.float64 else FLOATS[x.dtype]
    if any(map(is_traced, tensors)):
        found: torch.Tensor = matmul(*operands, transpose_b=True, out_dtype=sums)
        return (found + biases[0]).to(x.dtype) if biases else found
    found = on_torch_threads(partial(matmul, *operands, transpose_b=True, out_dtype=sums))
    return found.add_(biases[0]).to(x.dtype) if biases else found


for _operator in all_built_in():  # otherwise each is registered at its first use
    binding.bound(_operator)
binding.LIBRARY.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")  # for TorchScript
binding.LIBRARY.impl("linear", linear, "CompositeImplicitAutograd")


def swap_linears(model: Model) -> Model:
    """Make every plain `torch.nn.Linear` in a model a `dynops.nn.Linear`, in place. Returns it.

    Parameters, ties between them and hooks all stay as they are.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model
