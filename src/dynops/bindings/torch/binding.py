"""An operator's record as a PyTorch operator, `torch.ops.dynops.NAME`.

Its arguments are the inputs, the attributes, and last the name of each input that has presets.
"""

import itertools
import re
import uuid
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from dynops.bindings.torch import batching, onnx
from dynops.bindings.torch.tangents import Forward, transposed
from dynops.core.dtypes import as_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.forking import LOADING, cached_property
from dynops.core.operator import BY_KEY, Derivative, OpDef
from dynops.core.prototype import NUMBER_OR_NAME, Call
from dynops.core.spec import Formatted, Spec
from dynops.core.tables import Dependents
from dynops.runtime.arrays import check_dense, is_proxy, needs_dispatcher, result_example, unwrap
from dynops.runtime.calls import MOST_KEYS, Values, dispatcher_of
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.arrays import as_input, like
from dynops.runtime.tensors import PLAIN

SCHEMA_TYPES: dict[object, str] = {
    **{int: "int", float: "float", bool: "bool", str: "str", np.dtype: "str"},
    **{NUMBER_OR_NAME: "str", list[int]: "int[]", list[float]: "float[]"},
}

LIBRARY = torch.library.Library("dynops", "FRAGMENT")
_NAMES: set[str] = set()  # that are taken in the library

Aliases = tuple[tuple[int, str, object], ...]  # an attribute's place, a word, and its value
Gradients = Sequence[Tensor | None]  # one for each input; those at the end may be left out


class Backward(NamedTuple):
    """What an operator's backward rule is given.

    A rule made of differentiable operations can itself be differentiated.

    The order of PyTorch's sums follows the strides, so make a tensor contiguous before summing it.
    """

    call: Call
    inputs: Sequence[Tensor]  # None for one that is absent
    outputs: Sequence[Tensor]  # if it saves them
    grads: Sequence[Tensor]  # one for each output; see `Derivative.skips_unused`
    needs: Sequence[bool]  # whether each input's gradient is wanted


def torch_dtype(dtype: object) -> torch.dtype:
    return getattr(torch, as_dtype(dtype).name)


def _spec(tensor: Tensor) -> Spec:
    try:
        return Spec(tensor.shape, tensor.dtype)
    except InvalidTypeError:
        raise InvalidTypeError(f"dynops has no dtype {tensor.dtype}.") from None


class Binding:
    """One operator as PyTorch knows it, with its fake, vmap and autograd rules."""

    def __init__(self, operator: OpDef) -> None:
        self.operator, self.name, prototype = operator, operator.name, operator.prototype
        self.count, self._calls = len(prototype.inputs), Dependents[Call](MOST_KEYS)
        self.presets = tuple(n for n, operand in enumerate(prototype.inputs) if operand.presets)
        self.function, self._registered = self._as_function(), ""
        # Without the part in Python, which is for torch.func and takes ten times a small call.
        self._apply = vars(torch._C._FunctionBase)["apply"].__get__(None, self.function)
        if not operator.is_vectorized:  # a saved program looks for it by name
            self.registered()
        if operator.runs_as_vectorized:  # a cached graph looks for its gradient by name, too
            operator.binding("torch")

    def registered(self) -> str:
        """The operator's name in `torch.ops.dynops`. The first call registers it, for good."""
        with LOADING:
            if not self._registered:
                self._register(name := _free_name(self.operator))
                self._registered = name
        return self._registered

    @cached_property
    def op(self) -> Any:
        return getattr(torch.ops.dynops, self.registered()).default

    def _register(self, name: str) -> None:
        prototype = self.operator.prototype
        inputs = enumerate(prototype.inputs)  # by their places, since a schema takes only ASCII
        parameters = [f"Tensor{'?' * (not o.required)} input{n}" for n, o in inputs]
        parameters += [
            f"{'SymInt' if a.is_length else SCHEMA_TYPES[a.type]}? {a.name}_"
            for a in prototype.attributes
        ]
        parameters += [f"str? {prototype.inputs[index].name}_name" for index in self.presets]
        results = ", ".join(["Tensor"] * len(prototype.outputs))
        LIBRARY.define(f"{name}({', '.join(parameters)}) -> ({results})")
        LIBRARY.impl(name, torch.no_grad()(self._run_if_fresh), "CompositeExplicitAutograd")
        op = getattr(torch.ops.dynops, name).default
        torch.library.register_fake(op, self.fake, lib=LIBRARY)
        torch.library.register_vmap(op, partial(batching.batched, self.operator, op), lib=LIBRARY)
        torch.library.register_autograd(op, self.backward, setup_context=self.save, lib=LIBRARY)

    @cached_property
    def derivative(self) -> Derivative:
        found: Derivative = self.operator.bindings["torch"]
        return found

    def _as_function(binding: "Binding") -> Any:
        """Wrap the rules in an `autograd.Function`, which `torch.func` needs and is cheaper."""

        class Function(torch.autograd.Function):
            setup_context, backward = staticmethod(binding.save), staticmethod(binding.backward)
            jvp = staticmethod(binding.jvp)

            @staticmethod
            def vmap(info: object, axes: Sequence[int | None], *arguments: object) -> object:
                return batching.batched(binding.operator, Function.apply, info, axes, *arguments)

            @staticmethod
            def forward(*arguments: object) -> object:
                is_plain = forward_ad._current_level < 0
                is_plain = is_plain and not torch._C._are_functorch_transforms_active()
                return (binding.run if is_plain else binding.op)(*arguments)

        Function.__name__ = f"dynops_{binding.name}"
        return Function

    def record(self, inputs: Values, attributes: Values) -> object:
        """Run a call in eager mode and record it for autograd, bypassing PyTorch's dispatcher."""
        if self.presets or str in map(type, inputs):
            inputs, presets = _as_arguments(self.name, self.presets, inputs)
            attributes += presets
        return self._apply(*inputs, *attributes)

    def split(self, arguments: Values) -> tuple[Values, Values]:
        """Split the schema's arguments into inputs, with presets in place, and attributes."""
        inputs, end = arguments[: self.count], len(arguments) - len(self.presets)
        for place, index in enumerate(self.presets, end):
            if arguments[place]:
                inputs = (*inputs[:index], arguments[place], *inputs[index + 1 :])
        return inputs, arguments[self.count : end]

    def checked_again(self, inputs: Sequence[Tensor], settings: Values) -> Call:
        """Check a call for its derivative, with a cache: it costs as much as a small backward."""
        if all(x is None or type(x) in PLAIN for x in inputs) and (
            key := entry.describe(0, settings)
        ):
            form = key, *(x if x is None else (x.shape, x.dtype) for x in inputs)
            return self._calls.get(form) or self._calls.find(
                form, self.checked, (*inputs, *settings)
            )
        return self.checked((*inputs, *settings))

    def checked(self, arguments: Values) -> Call:
        prototype, (inputs, attributes) = self.operator.prototype, self.split(arguments)
        specs = [_spec(each) if isinstance(each, Tensor) else each for each in inputs]
        return prototype.check(prototype.bind(specs, prototype.named(attributes)))

    def _run_if_fresh(self, *arguments: object) -> object:
        """Run a call from PyTorch's dispatcher, which may come from a graph made long ago."""
        self.operator.refuse_if_stale()
        return self.run(*arguments)

    def run(self, *arguments: object) -> object:
        found = dispatcher_of(self.operator).run(*self.split(arguments))
        if arguments[0] is not None:
            return found
        example = next(each for each in arguments if isinstance(each, Tensor))
        results = found if type(found) is tuple else (found,)
        return unwrap([x if isinstance(x, Tensor) else like(example, x) for x in results])

    def result_example(self, arguments: Values) -> Tensor:
        names = (operand.name for operand in self.operator.prototype.inputs)
        return result_example(self.operator.name, dict(zip(names, arguments, strict=False)))

    def fake(self, *arguments: object) -> object:
        """The results' shapes, dtypes and strides with no data, for PyTorch's tracers."""

        def empty(spec: Spec) -> Tensor:
            strides = [stride // spec.dtype.itemsize for stride in spec.strides]
            return example.new_empty_strided(spec.shape, strides, dtype=torch_dtype(spec.dtype))

        onnx.refuse_if_exporting(
            f"{self.name}, in a captured program,", "Export the module itself."
        )
        example = self.result_example(arguments)
        return unwrap([*map(empty, self.operator.infer(self.checked(arguments)))])

    def save(self, ctx: FunctionCtx, inputs: Values, output: object) -> None:
        """Save what the derivative needs. Outputs that are not saved may be changed in place."""
        saved, ctx.settings = inputs[: self.count], inputs[self.count :]
        is_dual, rule = forward_ad._current_level >= 0, self.derivative.saves_outputs
        if is_dual or (rule and rule(self.operator.prototype.named(self.split(inputs)[1]))):
            saved += output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*saved)
        if is_dual:
            ctx.save_for_forward(*saved)
        if is_dual or self.derivative.skips_unused:
            ctx.set_materialize_grads(False)

    def backward(self, ctx: FunctionCtx, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        # A `torch.func.vjp` that has already returned leaves its wrappers on what was saved.
        saved = torch._functorch.utils.unwrap_dead_wrappers(ctx.saved_tensors)
        whole, count = [*grads], self.count
        for n, grad in enumerate(grads):
            if grad is None and not self.derivative.skips_unused:
                whole[n] = torch.zeros_like(saved[count + n])
        if batching.is_batched_by_old_vmap(whole):
            return batching.through_vmap(partial(self.backward, ctx), whole)
        call = self.checked_again(saved[:count], ctx.settings)
        own = self._gradients(call, saved, ctx.needs_input_grad, *whole)
        return (*own, *[None] * (count - len(own) + len(ctx.settings)))

    def _gradients(
        self, call: Call, saved: Sequence[Tensor], needs: Sequence[bool], *grads: Tensor
    ) -> Gradients:
        inputs = saved[: self.count]
        with torch._C._DisableAutocast():
            given = Backward(call, inputs, saved[self.count :], grads, needs)
            found = self.derivative.backward(given)
        return [
            _conformed(grad, x) if is_needed and grad is not None else None
            for grad, x, is_needed in zip(found, inputs, needs, strict=False)
        ]

    def jvp(self, ctx: FunctionCtx, *tangents: Tensor | None) -> object:
        """Compute the outputs' tangents.

        PyTorch turns forward mode off in here, which would drop the tangents of outer levels, so it
        is turned on again.
        """

        def again(inputs: Sequence[Tensor | None]) -> Tensor:
            return self.function.apply(*inputs, *ctx.settings)

        if batching.is_batched_by_old_vmap(tangents):
            return unwrap(batching.through_vmap(partial(self.jvp, ctx), tangents))
        with forward_ad._set_fwd_grad_enabled(True), torch._C._DisableAutocast():
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]
            inputs, outputs, own = saved[: self.count], saved[self.count :], tangents[: self.count]
            call, needs = self.checked_again(inputs, ctx.settings), [t is not None for t in own]
            backward = partial(self._gradients, call, saved, needs)
            rule = self.derivative.forward or partial(transposed, backward)
            found = rule(Forward(call, inputs, outputs, own, again))
            return unwrap([_tangent(*pair) for pair in zip(found, outputs, strict=True)])


def _tangent(found: Tensor | None, output: Tensor) -> Tensor | None:
    """An output's tangent as PyTorch wants it: None for integers, and otherwise a tensor."""
    if not (output.is_floating_point() or output.is_complex()):
        return None
    return torch.zeros_like(output) if found is None else _conformed(found, output)


def _conformed(grad: Tensor, x: Tensor) -> Tensor:
    """Convert a gradient or tangent to the dtype of the tensor that it belongs to."""
    if grad.dtype is x.dtype:
        return grad
    return (grad.real if grad.is_complex() and not x.is_complex() else grad).to(x.dtype)


def _free_name(operator: OpDef) -> str:
    """Take a name for an operator in the library."""
    stem = "user_" * bool(operator.owner) + re.sub("[^A-Za-z0-9]+", "_", operator.name)
    if operator.is_vectorized:
        # PyTorch's caches outlast a process, and know an operator only by its name. In the next
        # process, a vectorized function may have other results and its derivatives other names.
        stem += f"_{uuid.uuid4().hex[:12]}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    _NAMES.add(name := next(each for each in names if each not in _NAMES))
    return name


def bound(operator: OpDef) -> Binding:
    """An operator's binding, which is made on first use."""
    if "torch" not in operator.registered:
        with LOADING:
            if "torch" not in operator.registered:
                operator.registered["torch"] = Binding(operator)
    found: Binding = operator.registered["torch"]
    return found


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
    return like(torch.empty(0, device="cpu"), np.array(array, array.dtype.type))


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
    if not torch.compiler.is_compiling():
        if _is_eager(inputs, attributes):
            return bound(operator).record(inputs, attributes)
        return _dispatch_uncompiled(operator, inputs, attributes)
    if torch.compiler.is_dynamo_compiling() and forward_ad._current_level >= 0:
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
    is_recorded = any(needs_dispatcher(each) for each in tensors if each is not None)
    is_recorded &= forward_ad._current_level < 0
    settings = _for_schema(prototype.checked_values(attributes), texts, aliases)
    arguments = *tensors, *settings, *presets
    return (binding.op if is_recorded else binding.function.apply)(*arguments)


# A registered operator cannot be given a forward mode, and would drop the tangents. Also, where
# `torch.compile` gives up on a function it still compiles those that it calls, and must not reach
# the runtime, whose addresses it would free.
_dispatch_uncompiled = torch._disable_dynamo(_dispatch)
