"""An operator's backward pass, run from NumPy arrays: to check it, or to compile it ahead."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dynops.bindings.torch.calls import call, tensor_input
from dynops.core.dtypes import Array
from dynops.core.errors import Error, KernelError
from dynops.core.operator import OpDef
from dynops.runtime.cpu.arrays import as_array


def _forward(
    operator: OpDef, arguments: Mapping[str, object]
) -> tuple[dict[str, Tensor], Sequence[Tensor]]:
    """Run the operator on tensors. Returns the inputs that can have a gradient, and the outputs."""
    arrays = {n: x for n, x in arguments.items() if isinstance(x, np.ndarray)}
    given = {**arguments, **{n: tensor_input(x, operator.name) for n, x in arrays.items()}}
    leaves = {
        name: x.requires_grad_()
        for name, x in given.items()
        if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())
    }
    inputs = tuple(given.pop(operand.name) for operand in operator.prototype.inputs)
    found = call(operator, inputs, tuple(given.values()), None)
    return leaves, found if isinstance(found, tuple) else [found]


def run_backward(operator: OpDef, arguments: Mapping[str, object]) -> None:
    """Run one call and its gradient, so that their kernels are compiled."""
    if results := [y for y in _forward(operator, arguments)[1] if y.requires_grad]:
        broadcast = [y.new_ones(()).expand_as(y) for y in results]  # as the gradient of a sum is
        for grads in ([*map(torch.ones_like, results)], broadcast):
            torch.autograd.backward(results, grads, retain_graph=True)


def pull_back(
    operator: OpDef, arguments: Mapping[str, object], weights: Sequence[Array]
) -> dict[str, Array]:
    """The gradients of the outputs' weighted sum, by name."""
    leaves, outputs = _forward(operator, arguments)
    grads = (tensor_input(weight, operator.name) for weight in weights)
    pairs = [(y, grad) for y, grad in zip(outputs, grads, strict=True) if y.requires_grad]
    try:
        torch.autograd.backward([y for y, _ in pairs], [w for _, w in pairs])
    except Error:
        raise
    except (RuntimeError, AttributeError) as error:  # PyTorch's checks of what it returned
        raise KernelError(f"{operator.name}: backward gave no valid gradient: {error}") from error
    return {
        name: np.array(as_array(x.grad.resolve_conj(), operator.name, name))
        for name, x in leaves.items()
        if x.grad is not None
    }
