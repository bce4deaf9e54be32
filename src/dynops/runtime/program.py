"""Phase one: from checked arguments to compiled steps, for one layout of the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from dynops.core.device import Device
from dynops.core.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, show_bytes
from dynops.core.operator import Operator
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.core.tiling import Tiling
from dynops.runtime.pool import Runner

NOTHING_TO_DO = Tiling("empty", "the output has no elements", steps=(), regions=())


@dataclass(frozen=True)
class Program:
    outputs: tuple[Spec, ...]
    tiling: Tiling
    runners: tuple[Runner, ...]


def build_program(
    operator: Operator, call: Call, outputs: tuple[Spec, ...], device: Device
) -> Program:
    _check_addressable(operator, [*call.inputs.values(), *outputs])
    if not any(spec.size for spec in outputs):
        return Program(outputs, NOTHING_TO_DO, ())
    tiling = operator.tiling(call, outputs, device)
    if tiling.workspace_size > device.memory_bytes:
        raise OutOfMemoryError(
            f"{operator.name}: the call needs a workspace of {show_bytes(tiling.workspace_size)}, "
            f"but there is only {show_bytes(device.memory_bytes)} of memory."
        )
    try:
        launches = zip(tiling.steps, operator.kernels(tiling), strict=True)
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{operator.name}: its tables do not fit in memory. {error}"
        ) from None
    return Program(outputs, tiling, tuple(Runner(*pair, tiling) for pair in launches))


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
