"""The matrix product on a CPU: a file for each strategy."""

from dataclasses import replace

from dynops.compiler.microkernel import microkernel
from dynops.core.device import Device
from dynops.core.dtypes import as_dtype, name_of
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.matmul.cpu import blocked, direct, lanes, narrow, split_k
from dynops.ops.matmul.cpu.pair_speed import pairs_pay
from dynops.ops.matmul.cpu.tiling import CHOICES, MatmulTiling, tile
from dynops.runtime.cpu.steps import Launch

LAUNCHES = {"lanes": lanes.launch, "narrow": narrow.launch, "direct": direct.launch}


def as_measured(call: Call, device: Device) -> Device:
    """The device without its bfloat16 dot instruction, if the call would be no faster with it."""
    if device.dots_bfloat16 and all(name_of(call.inputs[x].dtype) == "bfloat16" for x in "ab"):
        return replace(device, dots_bfloat16=pairs_pay(microkernel(as_dtype("float32"), device)))
    return device


def tile_as_measured(
    call: Call, outputs: tuple[Spec, ...], device: Device, **choices: float
) -> MatmulTiling:
    return tile(call, outputs, as_measured(call, device), **choices)


def kernels(tiling: MatmulTiling) -> list[Launch]:
    multiply = LAUNCHES.get(tiling.tiles.strategy, blocked.launch)(tiling)
    return [multiply, split_k.launch(tiling)] if tiling.job.chunks > 1 else [multiply]


MATMUL = Implementation(tile_as_measured, kernels, CHOICES)
