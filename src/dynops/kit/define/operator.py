"""`dynops.Operator`: an operator of one's own."""

import functools
import inspect
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dynops.bindings.functions import call
from dynops.compiler.tiles.kernel import TileKernel
from dynops.core.errors import Error, InvalidTypeError
from dynops.core.operator import (
    Authored,
    Case,
    Choice,
    Derivative,
    Implementation,
    OpDef,
    Refusal,
    Samples,
)
from dynops.kit.define import cuda as on_gpu
from dynops.kit.define import lowering
from dynops.kit.define.definition import Definition
from dynops.kit.define.loading import recipe_by_name
from dynops.kit.define.notation import parse_case
from dynops.kit.define.prototypes import load_prototype


class Operator(Authored):
    """Joins an operator's parts. Call it to run it, or pass it to `dynops.plan`.

    `infer`, `tiling`, `reference` and `flops` get, by name, whichever arguments they declare.

    Args:
        prototype: A JSON file, relative to the file of `kernel`, or else of `tiling`; or the same
            content as a dict.
        infer: From the inputs' specs and the attributes, a `Spec` for each output. It raises
            ValueError for a call that the prototype alone cannot refuse.
        tiling: From those, the outputs' specs, `device` and the choices, a `tl.Tiling`; or a
            list of them, which run in order.
        kernel: A `@dynops.kernel`, for each tiling that names none of its own.
        reference: The result in plain NumPy, at the precision of the arrays that it is given.
        flops: The arithmetic in a call. Default: one operation for each element.
        backward: For PyTorch: a gradient or None for each input, in torch operations. It gets the
            inputs and outputs as tensors, the attributes, and `grad_y` for each output `y`.
        cuda: For a GPU: a `@triton.jit` kernel; or, so that Triton is imported only then, a
            function that returns one. A program runs for each tile, and gets by name whichever it
            declares of the operands, in C order, the attributes and the tiling's data.
        choices: Values to tune, for arguments of `tiling`. The first of each is the default.
        name: Which prototype to take, if the file lists several.
        cases: More calls to verify, such as "x=float32[3,70] axis=1".
        refusals: Calls that must be refused.
        workloads: Calls of a realistic size, to profile and to tune.
        ranges: For an input, the least and the greatest of its random test data; or a function
            that gives them, from the same arguments as `infer`.
        generate: For test data that needs some structure. From the inputs as random arrays, the
            attributes and `rng`, a dict of the inputs to use in their place.
        measure: For results that are not unique, or are best judged by a residual. From the inputs
            and outputs as arrays, the attributes, and `exact_y` for each output `y`, a relative
            error. `verify` uses it in place of a comparison with the reference.
    """

    def __init__(
        self,
        prototype: str | os.PathLike[str] | Mapping[str, object],
        *,
        infer: Callable[..., object],
        tiling: Callable[..., object],
        reference: Callable[..., object],
        kernel: TileKernel | None = None,
        flops: Callable[..., int] | None = None,
        choices: Mapping[str, Sequence[Choice]] | None = None,
        backward: Callable[..., object] | None = None,
        cuda: Callable[..., object] | None = None,
        name: str | None = None,
        cases: Sequence[str] = (),
        refusals: Sequence[str] = (),
        workloads: Sequence[str] = (),
        ranges: Mapping[str, tuple[float, float] | Callable[..., tuple[float, float]]]
        | None = None,
        generate: Callable[..., Mapping[str, object]] | None = None,
        measure: Callable[..., float] | None = None,
    ) -> None:
        if not isinstance(kernel, TileKernel | None):
            raise InvalidTypeError(f"Operator: kernel={kernel!r} needs @dynops.kernel above it.")
        self._home = kernel.function if kernel else tiling  # its module is the operator's
        if not inspect.isfunction(self._home):
            raise InvalidTypeError(f"Operator: tiling={tiling!r} must be a function.")
        loaded = load_prototype(prototype, name, Path(self._home.__code__.co_filename).parent)
        functions = {
            "infer": infer,
            "tiling": tiling,
            "reference": reference,
            "flops": flops,
            "backward": backward,
            "generate": generate,
            "measure": measure,
        }
        definition = Definition(loaded, kernel, functions, choices or {}, ranges or {}, cuda)

        def parsed(texts: Sequence[str]) -> list[Case]:
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise InvalidTypeError(f"{loaded.name}: {texts!r} must be a list of strings.")
            return [parse_case(loaded, text) for text in texts]

        refused = [Refusal(case, Error, "") for case in parsed(refusals)]
        samples = Samples(parsed(cases), refused, parsed(workloads))
        lowered = functools.partial(lowering.tile, definition)
        implementations = {"cpu": Implementation(lowered, lowering.kernels, definition.choices)}
        if cuda is not None:
            launched = functools.partial(on_gpu.tile, definition)
            implementations["cuda"] = Implementation(launched, choices=definition.choices)
        self._record = OpDef(
            loaded,
            definition.infer,
            definition.reference,
            definition.flops,
            implementations,
            {"torch": Derivative(definition.backward, definition.backward_needs_outputs)},
            lambda: samples,
            own_measure=definition.measure if definition.has("measure") else None,
            definition=definition,
            owner=self,
        )
        self._inputs = len(loaded.inputs)
        self._attributes = dict.fromkeys(each.name for each in loaded.attributes)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the operator by its variable's name in its kernel's module, as for a function."""
        if recipe := recipe_by_name(self):
            return recipe
        raise pickle.PicklingError(f"{self} must be a variable of its kernel's module.")

    def __call__(self, /, *inputs: object, out: object = None, **attributes: object) -> Any:
        """Run the operator. Inputs go by position or by name, and attributes by name."""
        values = tuple((self._attributes | attributes).values())
        if len(inputs) != self._inputs or len(values) != len(self._attributes):
            bound = tuple(self._record.prototype.bind(inputs, attributes).values())
            inputs, values = bound[: self._inputs], bound[self._inputs :]
        return call(self._record, inputs, values, out)
