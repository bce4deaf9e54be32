"""How tests and benchmarks reach the GPU kernels. The public functions do not run them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dynops.core.spec import Spec
from dynops.runtime.cuda.launch import Gpu, GridLaunch
from dynops.runtime.registry import find_operator


class GpuTiling(NamedTuple):
    """A checked call. Operands go by name, in the prototype's order."""

    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Spec]
    launches: Sequence[GridLaunch]


def tile_call(
    name: str, inputs: Sequence[Spec | str | None], attributes: Mapping[str, object], gpu: Gpu
) -> GpuTiling:
    operator = find_operator(name)
    prototype = operator.prototype
    call = prototype.check(prototype.bind(inputs, attributes))
    outputs = operator.infer(call)
    launches = operator.implementations["cuda"].tiling(call, outputs, gpu)
    named = {operand.name: spec for operand, spec in zip(prototype.outputs, outputs, strict=True)}
    return GpuTiling(call.inputs, named, [launch for launch in launches if launch.programs])
