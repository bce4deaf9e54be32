"""An author's plain functions, called with the arguments that they name and checked on return."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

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
from dynops.kit.define.chain import Chain, chain_of, parameters_of
from dynops.kit.define.devices import Profile
from dynops.kit.define.notation import checked_range
from dynops.runtime.cuda.launch import JitFunction
from dynops.runtime.tuned import digest_of

if TYPE_CHECKING:
    from dynops.bindings.torch.binding import Backward

REFUSALS = (ValueError, TypeError, AssertionError)  # what `infer` raises on purpose


class _Function(NamedTuple):
    """One of the author's functions, and the names of the arguments that it asks for."""

    call: Callable[..., object]
    wanted: list[str]


class Definition:
    """An author's functions. Each is called with the arguments that it names, and is checked."""

    def __init__(
        self,
        prototype: Prototype,
        kernel: TileKernel | None,
        functions: Mapping[str, Callable[..., object] | None],
        choices: Mapping[str, Sequence[Choice]],
        ranges: Mapping[str, object],
        cuda: Callable[..., object] | None,
    ) -> None:
        self.prototype, self.name = prototype, prototype.name
        self._kernel, self.ranges, self._cuda = kernel, ranges, cuda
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
            "generate": [*known, "rng"],
            "measure": [*known, *self._outputs, *(f"exact_{name}" for name in self._outputs)],
            "tiling": [*known, *self._outputs, "device", *choices],
        }
        self._functions = {
            role: self._checked_function(role, function, offered[role])
            for role, function in functions.items()
            if function is not None or role in ("infer", "tiling", "reference")
        }
        if kernel:
            parameters_of(prototype, kernel, None)
        for name, span in ranges.items():
            if name not in self._inputs:
                raise InvalidValueError(f"{self.name}: ranges names {name!r}, which is no input.")
            if callable(span):
                role = f"ranges[{name!r}]"
                self._functions[role] = self._checked_function(role, span, known)
        self._cpu_digest = self._digest_with(kernel and kernel.function)

    def _digest_with(self, kernel: object) -> str:
        codes = [getattr(f, "__code__", None) for f in (kernel, self.function("tiling"))]
        return digest_of([Path(code.co_filename) for code in codes if code])

    def digest(self, kind: str) -> str:
        """A digest of the source files on which a tuning for this kind of device depends."""
        return self._cpu_digest if kind == "cpu" else self._digest_with(self.cuda_kernel.fn)

    @cached_property
    def cuda_kernel(self) -> JitFunction:
        """The Triton kernel. If the author gave a function that returns it, that is called now."""
        found: object = self._cuda
        if inspect.isfunction(found) and not inspect.signature(found).parameters:
            try:
                with LOADING:
                    found = found()
            except Exception as error:
                raise self._failure("cuda", error) from error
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

    def _checked_function(self, role: str, function: object, offered: list[str]) -> _Function:
        """Check that one of the author's functions asks only for arguments that are offered."""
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
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return _Function(function, offered)
        return _Function(function, [p.name for p in parameters if p.name in offered])

    def run(self, role: str, inputs: Mapping[str, object], call: Call, /, **more: object) -> Any:
        """Call one of the author's functions, and report its failure with the line at fault."""
        function, wanted = self._functions[role]
        offered = {**inputs, **call.attributes, **more}
        try:
            return function(**{name: offered.get(name) for name in wanted})
        except Exception as error:
            if role == "infer" and isinstance(error, REFUSALS):
                kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
                reason = str(error) or located("infer refuses the call.", raising_place(error))
                raise kind(f"{self.name}: {reason}") from error
            raise self._failure(role, error) from error

    def _failure(self, role: str, error: Exception) -> KernelError:
        message = f"{self.name}: {role} failed: {describe(error)}"
        return KernelError(located(message, raising_place(error)))

    def _one_each(self, role: str, result: object) -> tuple[Any, ...]:
        """Check that a function returned one result for each output, and make a tuple of them."""
        kind = "a dynops.Spec" if role == "infer" else "an array"
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(results) != len(self._outputs) or any(item is None for item in results):
            raise KernelError(
                f"{self.name}: {role} must return {kind} for {', '.join(self._outputs)}."
            )
        return results

    def named(self, outputs: Iterable[Spec]) -> dict[str, Spec]:
        """Give names to the outputs' specs, which come in the prototype's order."""
        return dict(zip(self._outputs, outputs, strict=True))

    def infer(self, call: Call) -> tuple[Spec, ...]:
        """The outputs' specs from the author's `infer`, checked against the prototype."""
        for name, value in call.attributes.items():
            try:
                plain_data(name, value)
            except TypeError as error:
                raise InvalidValueError(f"{self.name}: {error}.") from None
        # Byte order and strides are our business: `return x` then gives a plain result.
        specs = self._one_each("infer", self.run("infer", _plain(call.inputs), call))
        if not all(isinstance(spec, Spec) and not may_overlap_itself(spec) for spec in specs):
            raise KernelError(f"{self.name}: infer must return a dynops.Spec for each output.")
        self.prototype.check_results(specs)
        return specs

    def chain(
        self, call: Call, outputs: Sequence[Spec], device: Profile, /, **choices: Choice
    ) -> Chain:
        """Run the author's tiling function for a call, with defaults for the choices not given."""
        specs = _plain({**call.inputs, **self.named(outputs)})
        defaults = {name: values[0] for name, values in self.choices.items()}
        declared = self.run("tiling", specs, call, device=device, **defaults | choices)
        return chain_of(self.prototype, declared, specs, self._kernel)

    def reference(self, call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        results = self._one_each("reference", self.run("reference", inputs, call))
        return tuple(map(np.asarray, results))

    def backward_needs_outputs(self, _: object) -> bool:
        """Whether the author's `backward` asks for any output, which must then be saved."""
        wanted = self._functions["backward"].wanted if self.has("backward") else []
        return any(name in wanted for name in self._outputs)

    def function(self, role: str) -> object:
        """One of the author's functions, such as "infer" or "kernel", or None."""
        if role == "kernel":
            return self._kernel
        return self._functions[role].call if self.has(role) else None

    def has(self, role: str) -> bool:
        """Whether the author gave an optional function, such as "backward"."""
        return role in self._functions

    def backward(self, given: "Backward") -> tuple[object, ...]:
        if not self.has("backward"):
            raise KernelError(f"{self.name} has no gradient. Give its Operator a backward=.")
        names = [*self._inputs, *self._outputs]
        tensors = dict(zip(names, [*given.inputs, *given.outputs], strict=False))
        tensors |= {f"grad_{n}": grad for n, grad in zip(self._outputs, given.grads, strict=True)}
        result = self.run("backward", tensors, given.call)
        gradients = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(gradients) != len(self._inputs):
            raise KernelError(f"{self.name}: backward must return one for each of {self._inputs}.")
        return gradients

    def data_ranges(self, call: Call) -> dict[str, tuple[float, float]]:
        """The range of random test data for each of a call's inputs that the author gave one."""
        found = {}
        for name in self.ranges.keys() & call.inputs.keys():
            role, span = f"ranges[{name!r}]", self.ranges[name]
            try:
                found[name] = checked_range(
                    self.run(role, call.inputs, call) if callable(span) else span
                )
            except ValueError as error:
                raise InvalidValueError(f"{self.name}: {role}: {error}.") from None
        return found

    def generate(self, call: Call, drawn: Mapping[str, Array], rng: object) -> dict[str, Array]:
        """Let the author's `generate`, if there is one, turn random inputs into test data."""
        found = self.run("generate", drawn, call, rng=rng) if self.has("generate") else {}
        if not isinstance(found, Mapping) or not {*found} <= {*self._inputs}:
            raise KernelError(f"{self.name}: generate must return a dict of inputs, by name.")
        inputs = {**drawn}
        for name in found.keys() & drawn.keys():
            if np.shape(found[name]) != drawn[name].shape:
                raise KernelError(
                    f"{self.name}: generate gives {name} the shape {np.shape(found[name])}, but it "
                    f"must keep {drawn[name].shape}."
                )
            inputs[name] = np.asarray(found[name]).astype(drawn[name].dtype)
        return inputs

    def measure(
        self,
        call: Call,
        inputs: Mapping[str, Array],
        results: Sequence[Array],
        exacts: Sequence[Array],
    ) -> float:
        arrays = {**inputs, **dict(zip(self._outputs, results, strict=True))}
        arrays |= {f"exact_{n}": x for n, x in zip(self._outputs, exacts, strict=True)}
        if np.ndim(error := self.run("measure", arrays, call)) or error is None:
            raise KernelError(f"{self.name}: measure must return one number, not {error!r}.")
        return float(error)

    def flops(self, call: Call) -> int:
        """The author's count of operations, or else one for each element of the largest operand."""
        specs = {**call.inputs, **self.named(self.infer(call))}
        flops = max(spec.size for spec in specs.values())
        if self.has("flops"):
            flops = self.run("flops", _plain(specs), call)
        if not isinstance(flops, int | float | np.number):
            raise KernelError(f"{self.name}: flops must return a number, not {flops!r}.")
        return int(flops)


def _plain(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """Put specs in C order and native byte order, which is how an author sees them."""
    return {
        name: Spec(spec.shape, spec.dtype if spec.dtype.isnative else spec.dtype.newbyteorder())
        for name, spec in specs.items()
    }
