"""The matrix product in operations that ONNX has."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import torch_dtype
from dynops.bindings.torch.onnx import Inputs
from dynops.core.prototype import Call
from dynops.ops.matmul.settings import result_spec, sum_dtype


def product(call: Call, inputs: Inputs) -> Tensor:
    """A product that is all float16 stays so. ONNX Runtime has none in bfloat16 on a CPU."""
    result = torch_dtype(result_spec(call).dtype)
    is_half = {result, *(x.dtype for x in inputs.values())} == {torch.float16}

    def operand(name: str) -> Tensor:
        x = inputs[name] if is_half else inputs[name].to(torch_dtype(sum_dtype(call)))
        return x.transpose(-1, -2) if call.attributes.get(f"transpose_{name}") and x.ndim > 1 else x

    sums = operand("a") @ operand("b")
    return (sums + operand("bias") if "bias" in inputs else sums).to(result)


MATMUL = product
