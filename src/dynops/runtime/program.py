"""Phase one: from checked arguments to compiled steps, for one layout of the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dynops.core.device import Device
from dynops.core.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from dynops.core.operator import Operator
from dynops.core.prototype import Call
from dynops.core.spec import Spec, check_fits
from dynops.core.tiling import CHECKS_BOUNDS, Tiling
from dynops.runtime.checking import checked_launch
from dynops.runtime.pool import Runner
from dynops.runtime.tuned import default_choices, tuned_choices
from dynops.runtime.watching import WatchedRunner

NOTHING_TO_DO = Tiling("empty", "the output has no elements", steps=(), regions=())


@dataclass(frozen=True)
class Program:
    outputs: tuple[Spec, ...]
    tiling: Tiling
    runners: tuple[Runner, ...]
    tuned: Mapping[str, Any] | None = None  # the choices that came from a tuning file


def build_program(
    operator: Operator, call: Call, outputs: tuple[Spec, ...], device: Device
) -> Program:
    _check_addressable(operator, [*call.inputs.values(), *outputs])
    if not any(spec.size for spec in outputs):
        return Program(outputs, NOTHING_TO_DO, ())
    tuned = tuned_choices(operator, call, outputs, device)
    tiling = operator.tiling(call, outputs, device, **(tuned or default_choices(operator)))
    check_fits(f"{operator.name}: the workspace needs", tiling.workspace_size)
    try:
        launches = [*zip(tiling.steps, operator.kernels(tiling), strict=True)]
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{operator.name}: its tables do not fit in memory. {error}"
        ) from None
    if CHECKS_BOUNDS:
        prototype = operator.prototype
        operands = {o.name: (call.inputs.get(o.name), False) for o in prototype.inputs}
        operands |= {o.name: (s, True) for o, s in zip(prototype.outputs, outputs, strict=True)}
        launches = [(s, checked_launch(operator.name, operands, tiling, s, k)) for s, k in launches]
    runner = WatchedRunner if tiling.is_watched else Runner
    runners = tuple(runner(step, launch, tiling) for step, launch in launches)
    return Program(outputs, tiling, runners, tuned)


def check_outs(operator: Operator, outs: Sequence[Spec], inferred: Sequence[Spec]) -> None:
    """The caller's outputs may differ from the inferred ones in strides alone."""
    for out, expected in zip(outs, inferred, strict=True):
        if out.dtype != expected.dtype:
            raise InvalidTypeError(
                f"{operator.name}: out has dtype {out.dtype}, but the result is {expected.dtype}."
            )
        if out.shape != expected.shape:
            raise InvalidValueError(
                f"{operator.name}: out has shape {out.shape}, but the result has {expected.shape}."
            )


def _check_addressable(operator: Operator, specs: Sequence[Spec]) -> None:
    """Kernels count in 64-bit integers."""
    for spec in specs:
        if max(spec.nbytes, *spec.shape, *map(abs, spec.strides), 0) >= 2**62:
            raise OutOfMemoryError(f"{operator.name}: {spec} is too large to address.")
