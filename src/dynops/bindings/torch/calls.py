"""A one-call function's way into PyTorch: its arguments as the schema takes them, and the route.

In eager mode autograd records the call directly. Tracers and the transforms of `torch.func` get the
registered operator, and dual tensors its `autograd.Function`.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from dynops.bindings.torch import onnx
from dynops.bindings.torch.binding import bound
from dynops.core.errors import InvalidValueError
from dynops.core.operator import BY_KEY, OpDef
from dynops.core.prototype import NUMBER_OR_NAME
from dynops.core.spec import Formatted
from dynops.runtime.arrays import check_dense, is_proxy, needs_dispatcher
from dynops.runtime.calls import Values
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.arrays import as_input, as_tensor
from dynops.runtime.dynamo import is_under_dynamo
from dynops.runtime.tensors import PLAIN

Aliases = tuple[tuple[int, str, object], ...]  # an attribute's place, a word, and its value


@torch.compiler.assume_constant_result
def _layout(key: str) -> tuple[str, tuple[int, ...], tuple[int, ...], Aliases]:
    """Register an operator, and return the constants that a compiled call needs.

    They are its name, the positions of the inputs with presets and of the attributes that the
    schema takes as text, and its aliases.
    """
    binding = bound(operator := BY_KEY[key])
    attributes = [*enumerate(operator.prototype.attributes)]
    texts = (n for n, each in attributes if each.type in (np.dtype, NUMBER_OR_NAME))
    aliases = ((n, *alias) for n, each in attributes for alias in each.aliases)
    return binding.registered(), binding.presets, tuple(texts), tuple(aliases)


def _for_schema(attributes: Values, texts: tuple[int, ...], aliases: Aliases) -> list[object]:
    """Convert attributes to the types of the PyTorch schema, and resolve their aliases."""
    settings = [*attributes]
    for index in texts:
        if settings[index] is not None:
            settings[index] = str(settings[index]).removeprefix("torch.")
    for index, word, value in aliases:
        if isinstance(settings[index], str) and settings[index] == word:
            settings[index] = value
    return settings


def tensor_input(value: object, operator: str) -> Tensor | None:
    """Copy an input that is some other kind of array to a tensor. None stays None."""
    if isinstance(value, Tensor):
        check_dense(value, f"{operator}: an input")
    if value is None or isinstance(value, Tensor) or is_proxy(value):
        return value
    if torch.compiler.is_compiling():
        return torch.as_tensor(value._unpacked() if isinstance(value, Formatted) else value)
    array = as_input(value, operator, "an input")
    array = array._unpacked() if isinstance(array, Formatted) else array
    return as_tensor(np.array(array, array.dtype.type))


def _as_arguments(name: str, named: tuple[int, ...], inputs: Values) -> tuple[Values, Values]:
    """Split inputs into tensors and the names of presets, as the schema takes them."""
    presets = [inputs[index] if isinstance(inputs[index], str) else None for index in named]
    tensors = [
        None if index in named and isinstance(value, str) else tensor_input(value, name)
        for index, value in enumerate(inputs)
    ]
    return tuple(tensors), tuple(presets)


def _is_eager(inputs: Sequence[Tensor], attributes: Values) -> bool:
    """Whether only autograd must see the call, and it can keep the arguments as they are."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return False
    for x in inputs:
        if not (x is None or type(x) is str or (type(x) in PLAIN and not x.is_meta)):
            return False
    return bool(entry.describe(0, attributes))


def call(operator: OpDef, inputs: Values, attributes: Values, out: object) -> object:
    """Make a call that PyTorch must see: for autograd, a transform, a trace or compilation."""
    if out is not None:
        raise InvalidValueError(
            f"{operator.name}: out= cannot be used on a tensor that requires a gradient, or one "
            "that PyTorch traces, compiles or batches. Leave it out."
        )
    if not torch.compiler.is_compiling() and _is_eager(inputs, attributes):
        binding = bound(operator)
        if binding.presets or str in map(type, inputs):
            inputs, presets = _as_arguments(binding.name, binding.presets, inputs)
            attributes += presets
        return binding.record(*inputs, *attributes)
    if is_under_dynamo() and forward_ad._current_level >= 0:
        return _dispatch_uncompiled(operator, inputs, attributes)
    return _dispatch(operator, inputs, attributes)


def _dispatch(operator: OpDef, inputs: Values, attributes: Values) -> object:
    """Make a call through the registered operator, or through its `autograd.Function`."""
    if onnx.is_exporting():
        # The older exporter warns of each table and each shape that is read, which are meant.
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            given = (x if isinstance(x, str) else tensor_input(x, operator.name) for x in inputs)
            return onnx.exported(operator, (*given,), attributes)
    name, named, texts, aliases = _layout(operator.key)
    tensors, presets = _as_arguments(operator.prototype.name, named, inputs)
    if torch.compiler.is_compiling() or any(map(is_proxy, tensors)):
        settings = _for_schema(attributes, texts, aliases)
        return getattr(torch.ops.dynops, name)(*tensors, *settings, *presets)

    # PyTorch's own checks of the arguments would come first, and say less.
    prototype, binding = operator.prototype, bound(operator)
    prototype.bind(inputs, prototype.named(attributes))
    binding.result_example(tensors)
    is_dispatched = torch._C._are_functorch_transforms_active() or (
        forward_ad._current_level < 0 and any(needs_dispatcher(x) for x in tensors if x is not None)
    )
    settings = _for_schema(prototype.checked_values(attributes), texts, aliases)
    arguments = *tensors, *settings, *presets
    return (binding.op if is_dispatched else binding.function.apply)(*arguments)


# A graph would hold the registered operator, which drops a dual tensor's tangent.
_dispatch_uncompiled = torch._disable_dynamo(_dispatch)
