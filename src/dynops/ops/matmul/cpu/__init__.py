"""The matrix product on a CPU: a file for each strategy."""

from dataclasses import replace

from dynops.compiler.microkernel import microkernel
from dynops.core.device import Device
from dynops.core.dtypes import as_dtype, name_of
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.matmul.complexes import as_real
from dynops.ops.matmul.cpu import blocked, complex_rows, lanes, narrow, small, split_k, staging
from dynops.ops.matmul.cpu.pair_speed import pairs_pay
from dynops.ops.matmul.cpu.tiling import CHOICES, MatmulTiling, tile
from dynops.ops.matmul.settings import is_complex, resolve
from dynops.runtime.cpu.steps import Launch

AnyTiling = MatmulTiling | staging.ComplexTiling | complex_rows.ComplexRowsTiling

LAUNCHES = {"lanes": lanes.launch, "narrow": narrow.launch, "small": small.launch}


def tile_as_measured(
    call: Call, outputs: tuple[Spec, ...], device: Device, **choices: float
) -> AnyTiling:
    """Tile a real or complex product, using the bfloat16 dot instruction if it measures faster."""
    if is_complex(call):
        if in_place := complex_rows.tile(resolve(call, outputs[0]), device):
            return in_place
        real = as_real(call, outputs[0])
        product = tile(real.call, (real.out,), device, **choices)
        return staging.with_staging(product, real.stagings, device.cores)
    if device.dots_bfloat16 and all(name_of(call.inputs[x].dtype) == "bfloat16" for x in "ab"):
        device = replace(device, dots_bfloat16=pairs_pay(microkernel(as_dtype("float32"), device)))
    return tile(call, outputs, device, **choices)


def kernels(tiling: AnyTiling) -> list[Launch]:
    if isinstance(tiling, complex_rows.ComplexRowsTiling):
        return [complex_rows.launch(tiling)]
    if isinstance(tiling, staging.ComplexTiling):
        return staging.launches(tiling, kernels(tiling.real))
    multiply = LAUNCHES.get(tiling.tiles.strategy, blocked.launch)(tiling)
    return [multiply, split_k.launch(tiling)] if tiling.chunks > 1 else [multiply]


MATMUL = Implementation(tile_as_measured, kernels, CHOICES)
