"""Export to ONNX: while either of PyTorch's exporters traces, a call becomes PyTorch's operations.

An operator's `onnx.py` has its rule, which takes the checked call and its inputs by name. The
call's shapes are only the example's, so a rule reads its lengths from the tensors.
"""

import sys
from collections.abc import Mapping
from typing import NoReturn

import torch
from torch import Tensor

from dynops.core.errors import InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.spec import Spec
from dynops.runtime.calls import Values

Inputs = Mapping[str, Tensor]  # absent ones are left out, as are those given by name
UNKNOWN_LENGTH = 1 << 20  # stands for one that depends on the data


def is_exporting() -> bool:
    onnx = not torch.compiler.is_dynamo_compiling() and sys.modules.get("torch.onnx")
    return bool(onnx and onnx.is_in_onnx_export())


def refuse(what: str, way_out: str) -> NoReturn:
    raise InvalidValueError(f"{what} cannot be exported to ONNX. {way_out}")


def refuse_if_exporting(what: str, way_out: str) -> None:
    if is_exporting():
        refuse(what, way_out)


def _example(x: Tensor) -> Spec:
    """A traced tensor's spec in the example, found without tying the graph to its lengths."""
    hints = (n.node.hint if isinstance(n, torch.SymInt) else n for n in x.shape)
    return Spec([UNKNOWN_LENGTH if n is None else int(n) for n in hints], x.dtype)


def exported(operator: OpDef, inputs: Values, attributes: Values) -> Tensor:
    """Check a call, whose inputs are tensors or names, and apply its operator's rule."""
    prototype = operator.prototype
    if not (rule := operator.binding("onnx")):
        refuse(
            operator.name,
            "Only nn.Linear, matmul, stft, spectrogram, log_mel, fbank and mfcc can. Call it "
            "outside the model, or use PyTorch's own operations in its place.",
        )
    pairs = zip(prototype.inputs, inputs, strict=True)
    tensors = {operand.name: x for operand, x in pairs if isinstance(x, Tensor)}
    for name in (name for name, x in tensors.items() if x.is_complex()):
        refuse(f"{operator.name}: a complex {name}", "Pass its real and imaginary parts in turn.")
    specs = [_example(x) if isinstance(x, Tensor) else x for x in inputs]
    operator.infer(call := prototype.check(prototype.bind(specs, prototype.named(attributes))))
    return rule(call, tensors)
