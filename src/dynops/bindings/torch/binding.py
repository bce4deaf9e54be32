"""An operator's record as a PyTorch operator, `torch.ops.dynops.NAME`.

Its arguments are the inputs, the attributes, and last the name of each input that has presets.
"""

import itertools
import re
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._functorch import pyfunctorch
from torch._functorch.autograd_function import VmapInfo
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import Function, forward_ad
from torch.autograd.function import FunctionCtx
from torch.utils import _pytree

from dynops.bindings.functions import NAMED_TUPLES
from dynops.bindings.torch import batching, onnx
from dynops.bindings.torch.tangents import Forward, transposed
from dynops.core.dtypes import as_dtype
from dynops.core.errors import InvalidTypeError
from dynops.core.forking import LOADING, cached_property
from dynops.core.operator import Derivative, OpDef
from dynops.core.prototype import NUMBER_OR_NAME, Call
from dynops.core.spec import Spec
from dynops.core.tables import Dependents
from dynops.runtime.arrays import needs_dispatcher, result_example, unwrap
from dynops.runtime.calls import MOST_KEYS, Values, dispatcher_of
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.arrays import as_tensor
from dynops.runtime.tensors import PLAIN

SCHEMA_TYPES: dict[object, str] = {
    **{int: "int", float: "float", bool: "bool", str: "str", np.dtype: "str"},
    **{NUMBER_OR_NAME: "str", list[int]: "int[]", list[float]: "float[]"},
}

LIBRARY = torch.library.Library("dynops", "FRAGMENT")
_NAMES: set[str] = set()  # that are taken in the library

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
        self.function, self._registered = self._as_function(self._run_or_dispatch), ""
        # Runs a call on plain tensors, and records it for autograd. It leaves out `apply`'s part in
        # Python, which is for torch.func and takes ten times a small call.
        eager = self._as_function(self.run)
        self.record = vars(torch._C._FunctionBase)["apply"].__get__(None, eager)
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
    def op(self) -> torch._ops.OpOverload:
        return getattr(torch.ops.dynops, self.registered()).default

    def _register(self, name: str) -> None:
        """Define the operator's schema, and register its kernel and its rules."""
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
        LIBRARY.impl(name, self._run_transformed, "FuncTorchDynamicLayerFrontMode")
        op = getattr(torch.ops.dynops, name).default
        torch.library.register_fake(op, self.fake, lib=LIBRARY)
        torch.library.register_autograd(op, self.backward, setup_context=self.save, lib=LIBRARY)
        for kind in NAMED_TUPLES:  # or else no program that returns one could be saved
            if kind not in _pytree.SUPPORTED_NODES:
                _pytree._register_namedtuple(kind, serialized_type_name=f"dynops.{kind.__name__}")

    @cached_property
    def derivative(self) -> Derivative:
        found: Derivative = self.operator.bindings["torch"]
        return found

    def _as_function(self, forward: Callable[..., object]) -> type[Function]:
        """Wrap the rules in an `autograd.Function`, which `torch.func` needs and is cheaper."""
        rules = {
            "forward": forward,
            "setup_context": self.save,
            "backward": self.backward,
            "jvp": self.jvp,
            "vmap": self.vmap,
        }
        methods = {name: staticmethod(rule) for name, rule in rules.items()}
        return type(f"dynops_{self.name}", (Function,), methods)

    def _run_or_dispatch(self, *arguments: object) -> object:
        """Run a call below the transforms: through the operator, if PyTorch must still see it."""
        tensors = (x for x in arguments if isinstance(x, Tensor))
        is_seen = forward_ad._current_level >= 0 or any(map(needs_dispatcher, tensors))
        return (self.op if is_seen else self.run)(*arguments)

    def _run_transformed(self, *arguments: object) -> object:
        """Run the registered operator under a transform of `torch.func`.

        All but `functionalize` need the `autograd.Function`, and that one cannot take it.
        """
        transform = pyfunctorch.retrieve_current_functorch_interpreter()
        if not isinstance(transform, pyfunctorch.FunctionalizeInterpreter):
            return self.function.apply(*arguments)
        functional = FunctorchFunctionalizeAPI(transform)
        unwrapped = functional.unwrap_tensors(arguments)
        with functional.redispatch_to_next():
            return functional.wrap_tensors(self.op(*unwrapped))

    def vmap(self, info: VmapInfo, axes: Sequence[int | None], *arguments: object) -> object:
        return batching.batched(self.operator, self.function.apply, info, axes, *arguments)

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
        """Check the schema's arguments against the prototype."""
        prototype, (inputs, attributes) = self.operator.prototype, self.split(arguments)
        specs = [_spec(each) if isinstance(each, Tensor) else each for each in inputs]
        return prototype.check(prototype.bind(specs, prototype.named(attributes)))

    def _run_if_fresh(self, *arguments: object) -> object:
        """Run a call from PyTorch's dispatcher, which may come from a graph made long ago."""
        self.operator.refuse_if_stale()
        return self.run(*arguments)

    def run(self, *arguments: object) -> object:
        """Run a call on real tensors. The results are tensors even if the first input is absent."""
        found = dispatcher_of(self.operator).run(*self.split(arguments))
        if arguments[0] is not None:
            return found
        results = found if type(found) is tuple else (found,)
        return unwrap([x if isinstance(x, Tensor) else as_tensor(x) for x in results])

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
        """Compute a gradient, or None, for each of the schema's arguments."""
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
        """Apply the backward rule, and convert each wanted gradient to its input's dtype."""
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
