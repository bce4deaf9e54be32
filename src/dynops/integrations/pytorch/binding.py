"""An operator's record as a PyTorch operator, `torch.ops.dynops.NAME`.

Its arguments are the inputs, the attributes, and last the name of each input that has presets.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from dynops.core.dtypes import as_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.forking import LOADING
from dynops.core.operator import BY_KEY, Operator
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.integrations.pytorch import batching
from dynops.integrations.pytorch.teams import run_on_team
from dynops.ops.matmul.packed import PackedMatrix, unpacked
from dynops.runtime.arrays import as_array, check_dense, is_proxy, like, needs_dispatcher
from dynops.runtime.plan import unwrap

SCHEMA_TYPES: dict[Any, str] = {
    int: "int",
    float: "float",
    bool: "bool",
    str: "str",
    np.dtype: "str",
}
SCHEMA_TYPES |= {list[int]: "int[]", list[float]: "float[]"}

LIBRARY = torch.library.Library("dynops", "FRAGMENT")
_BINDINGS: dict[Operator, "Binding"] = {}


def torch_dtype(dtype: Any) -> Any:
    return getattr(torch, as_dtype(dtype).name)


def _spec(tensor: Any) -> Spec:
    try:
        return Spec(tensor.shape, tensor.dtype)
    except InvalidTypeError:
        raise InvalidTypeError(f"dynops has no dtype {tensor.dtype}.") from None


class Binding:
    def __init__(self, operator: Operator, name: str) -> None:
        self.operator, self.name, prototype = operator, name, operator.prototype
        self.inputs = [operand.name for operand in prototype.inputs]
        self.attributes = [attribute.name for attribute in prototype.attributes]
        self.presets = [operand.name for operand in prototype.inputs if operand.presets]
        parameters = [f"Tensor{'?' * (not o.required)} {o.name}_" for o in prototype.inputs]
        parameters += [
            f"{'SymInt' if a.is_length else SCHEMA_TYPES[a.type]}? {a.name}_"
            for a in prototype.attributes
        ]
        parameters += [f"str? {name}_name" for name in self.presets]
        results = ", ".join(["Tensor"] * len(prototype.outputs))
        LIBRARY.define(f"{name}({', '.join(parameters)}) -> ({results})")
        LIBRARY.impl(name, self.run, "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.dynops, name).default
        torch.library.register_fake(self.op, self.fake, lib=LIBRARY)
        torch.library.register_vmap(self.op, self.batched, lib=LIBRARY)
        torch.library.register_autograd(
            self.op, self.backward, setup_context=self.save, lib=LIBRARY
        )
        self.function = self._as_function()

    def _as_function(binding: "Binding") -> Any:
        """The same gradient again: `torch.func` takes only this form, and it costs less to call."""

        class Function(torch.autograd.Function):
            generate_vmap_rule = True
            setup_context, backward = staticmethod(binding.save), staticmethod(binding.backward)

            @staticmethod
            def forward(*arguments: Any) -> Any:
                is_wrapped = torch._C._are_functorch_transforms_active()
                return (binding.op if is_wrapped else binding.run)(*arguments)

            @staticmethod
            def jvp(*_: Any) -> None:
                raise InvalidValueError(
                    f"{binding.operator.name}: an input requires a gradient in forward mode, but "
                    "dynops has only reverse mode. Use backward, grad or jacrev."
                )

        Function.__name__ = f"dynops_{binding.name}"
        return Function

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        rest = iter(arguments)
        inputs = dict(zip(self.inputs, rest, strict=False))
        attributes = dict(zip(self.attributes, rest, strict=False))
        inputs |= {name: preset for name, preset in zip(self.presets, rest, strict=True) if preset}
        return [*inputs.values()], attributes

    def checked(self, arguments: Sequence[Any]) -> Call:
        inputs, attributes = self.split(arguments)
        specs = [_spec(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        return self.operator.prototype.check(self.operator.prototype.bind(specs, attributes))

    def run(self, *arguments: Any) -> Any:
        inputs, attributes = self.split(arguments)
        with torch.no_grad():
            found = run_on_team(self.operator, inputs, attributes)
        example = next(each for each in inputs if isinstance(each, torch.Tensor))
        results = found if isinstance(found, tuple) else (found,)
        return unwrap([like(example, r) if isinstance(r, np.ndarray) else r for r in results])

    def fake(self, *arguments: Any) -> Any:
        def empty(spec: Spec) -> Any:
            strides = [stride // spec.dtype.itemsize for stride in spec.strides]
            return example.new_empty_strided(spec.shape, strides, dtype=torch_dtype(spec.dtype))

        example = next(each for each in arguments if isinstance(each, torch.Tensor))
        return unwrap([*map(empty, self.operator.infer(self.checked(arguments)))])

    def batched(self, info: Any, axes: Sequence[int | None], *arguments: Any) -> Any:
        return batching.batched(self, info.batch_size, axes, arguments)

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        keeps = _gradients().needs_outputs(self.operator, dict(self.split(inputs)[1]))
        ctx.save_for_backward(*inputs[: len(self.inputs)], *(outputs if keeps else ()))
        ctx.settings = tuple(inputs[len(self.inputs) :])

    def backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if any(map(torch._C._functorch.is_legacy_batchedtensor, grads)):
            return batching.through_vmap(partial(self.backward, ctx), grads)
        saved, count = ctx.saved_tensors, len(self.inputs)
        inputs, call = saved[:count], self.checked([*saved[:count], *ctx.settings])
        with torch.autocast("cpu", enabled=False):
            found = _gradients().gradients(
                self.operator, call, inputs, saved[count:], grads, ctx.needs_input_grad
            )
        wanted = zip(found, inputs, ctx.needs_input_grad, strict=False)
        own = [
            _conformed(grad, x) if is_needed and grad is not None else None
            for grad, x, is_needed in wanted
        ]
        return (*own, *[None] * (count - len(own) + len(ctx.settings)))

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        """For gradients, which know their arguments to be right."""
        absent = [None] * (len(self.inputs) - len(inputs))
        settings = [attributes.get(name) for name in (*self.attributes, *self.presets)]
        return self.apply(*inputs, *absent, *settings)

    def apply(self, *arguments: Any) -> Any:
        tensors = (each for each in arguments if isinstance(each, torch.Tensor))
        is_recorded = torch.compiler.is_compiling() or any(map(needs_dispatcher, tensors))
        return (self.op if is_recorded else self.function.apply)(*arguments)


def _gradients() -> Any:
    """They are written in terms of bindings, so they cannot be imported first."""
    from dynops.integrations.pytorch import gradients

    return gradients


def _conformed(grad: Any, x: Any) -> Any:
    return (grad.real if grad.is_complex() and not x.is_complex() else grad).to(x.dtype)


def bound(operator: Operator) -> Binding:
    if operator not in _BINDINGS:
        with LOADING:
            stem = operator.name if operator.definition is None else f"user_{operator.name}"
            taken = {binding.name for binding in _BINDINGS.values()}
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            if operator not in _BINDINGS:
                _BINDINGS[operator] = Binding(operator, next(n for n in names if n not in taken))
    return _BINDINGS[operator]


@torch.compiler.assume_constant_result
def _layout(key: str) -> tuple[Any, ...]:
    """Run, not traced, by the compiler: it registers the operator."""
    binding = bound(operator := BY_KEY[key])
    dtypes = tuple(a.name for a in operator.prototype.attributes if a.type is np.dtype)
    named = tuple(binding.inputs.index(name) for name in binding.presets)
    return binding.name, tuple(binding.attributes), dtypes, named


def _as_tensor(value: Any, operator: str, name: str) -> Any:
    if isinstance(value, torch.Tensor):
        check_dense(value, f"{operator}: {name}")
    if value is None or isinstance(value, torch.Tensor) or is_proxy(value):
        return value
    if torch.compiler.is_compiling():
        return torch.as_tensor(value)
    array = unpacked(value) if isinstance(value, PackedMatrix) else as_array(value, operator, name)
    return like(torch.empty(0, device="cpu"), np.array(array, array.dtype.type))


def call(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any], out: Any) -> Any:
    if out is not None:
        raise InvalidValueError(
            f"{operator.name}: out= cannot be used on a tensor that requires a gradient, or one "
            "that PyTorch traces, compiles or batches. Leave it out."
        )
    name, names, dtypes, named = _layout(operator.key)
    presets = [inputs[index] if isinstance(inputs[index], str) else None for index in named]
    tensors = [
        None if index in named and isinstance(value, str) else _as_tensor(value, name, "an input")
        for index, value in enumerate(inputs)
    ]
    if torch.compiler.is_compiling() or any(map(is_proxy, tensors)):
        settings = [attributes.get(each) for each in names]
        for index, each in enumerate(names):
            if each in dtypes and settings[index] is not None:
                settings[index] = str(settings[index]).removeprefix("torch.")
        return getattr(torch.ops.dynops, name)(*tensors, *settings, *presets)

    # PyTorch's own checks of the arguments would come first, and say less.
    prototype = operator.prototype
    prototype.bind(inputs, attributes)
    settings = [prototype.check_attribute(a, attributes.get(a.name)) for a in prototype.attributes]
    return bound(operator).apply(*tensors, *settings, *presets)
