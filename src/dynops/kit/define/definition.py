"""An author's plain functions, called with the arguments that they name and checked on return."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dynops.compiler.places import describe, located, raising_place
from dynops.compiler.tiles.arguments import plain_data
from dynops.compiler.tiles.kernel import TileKernel
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError, KernelError
from dynops.core.forking import LOADING, cached_property
from dynops.core.operator import Choice
from dynops.core.prototype import Call, Prototype
from dynops.core.spec import Spec, may_overlap_itself
from dynops.kit.define.declarations import Tiling
from dynops.kit.define.devices import Profile
from dynops.kit.define.notation import checked_range
from dynops.runtime.cuda.launch import JitFunction
from dynops.runtime.tuned import digest_of

if TYPE_CHECKING:
    from dynops.bindings.torch.binding import Backward

REFUSALS = (ValueError, TypeError, AssertionError)  # what `infer` raises on purpose


class Definition:
    def __init__(
        self,
        prototype: Prototype,
        kernel: TileKernel,
        functions: Mapping[str, Callable[..., object] | None],
        choices: Mapping[str, Sequence[Choice]],
        ranges: Mapping[str, object],
        cuda: Callable[..., object] | None,
    ) -> None:
        self.prototype, self.name = prototype, prototype.name
        self.kernel, self.ranges, self._cuda = kernel, ranges, cuda
        self.owner: object = None  # the user's object, by which it is pickled
        self._inputs, self._outputs, attributes = (
            [item.name for item in part]
            for part in (prototype.inputs, prototype.outputs, prototype.attributes)
        )
        known = [*self._inputs, *attributes]
        self.choices = self._checked_choices(choices, [*known, *self._outputs, "device"])
        offered = {
            "infer": known,
            "reference": known,
            "flops": [*known, *self._outputs],
            "backward": [*known, *self._outputs, *(f"grad_{name}" for name in self._outputs)],
            "tiling": [*known, *self._outputs, "device", *choices],
        }
        self._functions: dict[str, tuple[Any, list[str]]] = {
            role: (function, self._wanted(role, function, offered[role]))
            for role, function in functions.items()
            if function is not None or role not in ("flops", "backward")
        }
        self._check_kernel()
        for name, span in ranges.items():
            if name not in self._inputs:
                raise InvalidValueError(f"{self.name}: ranges names {name!r}, which is no input.")
            role = f"ranges[{name!r}]"
            function = span if callable(span) else lambda span=span: span
            self._functions[role] = function, self._wanted(role, function, known)
        self._tiling_function = functions["tiling"]
        self._cpu_digest = self._digest_with(kernel.function)

    def _digest_with(self, kernel: object) -> str:
        codes = [getattr(f, "__code__", None) for f in (kernel, self._tiling_function)]
        return digest_of([Path(code.co_filename) for code in codes if code])

    def digest(self, kind: str) -> str:
        """Of the sources on which a tuning for this kind of device rests."""
        return self._cpu_digest if kind == "cpu" else self._digest_with(self.cuda_kernel.fn)

    @cached_property
    def cuda_kernel(self) -> JitFunction:
        found: object = self._cuda
        if inspect.isfunction(found) and not inspect.signature(found).parameters:
            try:
                with LOADING:
                    found = found()
            except Exception as error:
                message = f"{self.name}: cuda failed: {describe(error)}"
                raise KernelError(located(message, raising_place(error))) from error
        if not hasattr(found, "arg_names") or not inspect.isfunction(getattr(found, "fn", None)):
            raise InvalidTypeError(
                f"{self.name}: cuda must be a function under @triton.jit alone, or one with no "
                f"parameters that returns it, but is {found!r}."
            )
        return cast(JitFunction, found)

    def _checked_choices(
        self, choices: Mapping[str, Sequence[Choice]], taken: list[str]
    ) -> dict[str, tuple[Choice, ...]]:
        for name, values in choices.items():
            is_list = isinstance(values, tuple | list | range) and len(values) > 0
            if not (is_list and all(type(v) in (bool, int, float, str) for v in values)):
                raise InvalidTypeError(
                    f"{self.name}: choices[{name!r}] must be a list of numbers or strings."
                )
            if name in taken:
                raise InvalidValueError(f"{self.name}: the choice {name!r} has an argument's name.")
        return {name: tuple(dict.fromkeys(values)) for name, values in choices.items()}

    def _wanted(self, role: str, function: object, offered: list[str]) -> list[str]:
        if not callable(function):
            raise InvalidTypeError(f"{self.name}: {role}={function!r} must be a function.")
        parameters = inspect.signature(function).parameters.values()
        for p in parameters:
            is_needed = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if is_needed and (p.name not in offered or p.kind is p.POSITIONAL_ONLY):
                raise InvalidValueError(
                    f"{self.name}: {role} asks for {p.name!r}, but it can be given only these, "
                    f"by name: {', '.join(offered)}."
                )
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return offered if takes_all else [p.name for p in parameters if p.name in offered]

    def _check_kernel(self) -> None:
        names = ["tile", "t", *self._inputs, *self._outputs, "local"]
        try:
            bound = inspect.signature(self.kernel.function).bind(*names).arguments
            if any(own != given and own in names[2:-1] for own, given in bound.items()):
                raise TypeError  # the operands' own names, in another order
        except TypeError:
            raise InvalidTypeError(
                f"{self.name}: the kernel {self.kernel.function.__name__} must take "
                f"({', '.join(names)})."
            ) from None

    def _run(self, role: str, inputs: Mapping[str, object], call: Call, **more: object) -> Any:
        function, wanted = self._functions[role]
        offered = {**inputs, **call.attributes, **more}
        try:
            return function(**{name: offered.get(name) for name in wanted})
        except Exception as error:
            if role == "infer" and isinstance(error, REFUSALS):
                kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
                reason = str(error) or located("infer refuses the call.", raising_place(error))
                raise kind(f"{self.name}: {reason}") from error
            message = f"{self.name}: {role} failed: {describe(error)}"
            raise KernelError(located(message, raising_place(error))) from error

    def _one_each(self, role: str, result: object) -> tuple[Any, ...]:
        kind = "a dynops.Spec" if role == "infer" else "an array"
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(results) != len(self._outputs) or any(item is None for item in results):
            raise KernelError(
                f"{self.name}: {role} must return {kind} for {', '.join(self._outputs)}."
            )
        return results

    def named(self, outputs: Iterable[Spec]) -> dict[str, Spec]:
        return dict(zip(self._outputs, outputs, strict=True))

    def infer(self, call: Call) -> tuple[Spec, ...]:
        for name, value in call.attributes.items():
            try:
                plain_data(name, value)
            except TypeError as error:
                raise InvalidValueError(f"{self.name}: {error}.") from None
        # Byte order and strides are our business: `return x` then gives a plain result.
        specs = self._one_each("infer", self._run("infer", _plain(call.inputs), call))
        if not all(isinstance(spec, Spec) and not may_overlap_itself(spec) for spec in specs):
            raise KernelError(f"{self.name}: infer must return a dynops.Spec for each output.")
        self.prototype.check_results(specs)
        return specs

    def tiling(
        self, call: Call, outputs: Sequence[Spec], device: Profile, **choices: Choice
    ) -> Tiling:
        specs = _plain({**call.inputs, **self.named(outputs)})
        defaults = {name: values[0] for name, values in self.choices.items()}
        tiling = self._run("tiling", specs, call, device=device, **defaults | choices)
        if not isinstance(tiling, Tiling):
            raise KernelError(f"{self.name}: tiling must return a tl.Tiling, not {tiling!r}.")
        for name, shape in tiling.shapes.items():
            if name not in (*self._inputs, *self._outputs):
                raise KernelError(
                    f"{self.name}: the tiling reshapes {name!r}, which is no operand."
                )
            if name in specs and math.prod(shape) != specs[name].size:
                raise KernelError(
                    f"{self.name}: the tiling gives {name} the shape {shape}, but it has "
                    f"{specs[name].size} elements."
                )
        return tiling

    def reference(self, call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        results = self._one_each("reference", self._run("reference", inputs, call))
        return tuple(map(np.asarray, results))

    def backward_needs_outputs(self, _: object) -> bool:
        return not {*self._functions.get("backward", (None, ()))[1]}.isdisjoint(self._outputs)

    @property
    def has_backward(self) -> bool:
        return "backward" in self._functions

    def backward(self, given: "Backward") -> tuple[object, ...]:
        if not self.has_backward:
            raise KernelError(f"{self.name} has no gradient. Give its Operator a backward=.")
        names = [*self._inputs, *self._outputs]
        tensors = dict(zip(names, [*given.inputs, *given.outputs], strict=False))
        grads = zip(self._outputs, given.grads, strict=True)
        result = self._run(
            "backward", tensors | {f"grad_{n}": grad for n, grad in grads}, given.call
        )
        gradients = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(gradients) != len(self._inputs):
            raise KernelError(f"{self.name}: backward must return one for each of {self._inputs}.")
        return gradients

    def data_ranges(self, call: Call) -> dict[str, tuple[float, float]]:
        found = {}
        for name in self.ranges.keys() & call.inputs.keys():
            try:
                found[name] = checked_range(self._run(f"ranges[{name!r}]", call.inputs, call))
            except ValueError as error:
                raise InvalidValueError(f"{self.name}: ranges[{name!r}]: {error}.") from None
        return found

    def flops(self, call: Call) -> int:
        specs = {**call.inputs, **self.named(self.infer(call))}
        flops = max(spec.size for spec in specs.values())
        if "flops" in self._functions:
            flops = self._run("flops", _plain(specs), call)
        if not isinstance(flops, int | float | np.number):
            raise KernelError(f"{self.name}: flops must return a number, not {flops!r}.")
        return int(flops)


def _plain(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    return {
        name: Spec(spec.shape, spec.dtype if spec.dtype.isnative else spec.dtype.newbyteorder())
        for name, spec in specs.items()
    }
