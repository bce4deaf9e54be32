"""Turning an author's tiling into a launch of their Triton kernel, one program for each tile."""

import inspect

from dynops.core.errors import InvalidValueError
from dynops.core.operator import Choice
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.define.definition import Definition
from dynops.kit.define.devices import gpu_profile
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    NeedsDense,
    address,
)

LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 1}  # which the tiling's data may set


def tile(
    definition: Definition,
    call: Call,
    outputs: tuple[Spec, ...],
    gpu: GpuProperties,
    /,
    **choices: Choice,
) -> GpuTiling:
    """Plan a user's operator on a GPU. The kernel gets by name whatever it declares."""
    kernel, prototype = definition.cuda_kernel, definition.prototype
    chain = definition.chain(call, outputs, gpu_profile(gpu), **choices)
    if len(chain.stages) > 1 or chain.workspace or chain.tables:
        raise InvalidValueError(
            f"{definition.name}: for a GPU, the tiling must be one step with no workspace, tables "
            "or sums. It can tell by device.name."
        )
    declared = chain.stages[0].tiling
    offered: dict[str, Argument] = {**LAUNCH_OPTIONS, **call.attributes, **declared.data}
    offered |= dict.fromkeys(operand.name for operand in prototype.inputs)
    for name, spec in {**call.inputs, **definition.named(outputs)}.items():
        if spec != Spec(spec.shape, spec.dtype):
            raise NeedsDense(name)
        offered[name] = address(name, spec)
    for name, parameter in inspect.signature(kernel.fn).parameters.items():
        if name not in offered and parameter.default is parameter.empty:
            raise InvalidValueError(
                f"{definition.name}: the cuda kernel asks for {name!r}, but it can be given only "
                f"these, by name: {', '.join(offered)}. The tiling's data can add more."
            )
        offered.setdefault(name, parameter.default)
    warps, stages = (int(str(offered[name])) for name in LAUNCH_OPTIONS)
    launch = GridLaunch(kernel, declared.tiles, offered, warps, stages)
    return GpuTiling("Triton kernel", f"{definition.name} has one", [launch])
