"""The launches of `logdet`, `slogdet` and `det`."""

from dynops.core.batches import merge_axes
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.cuda.tiling import batch_arguments
from dynops.ops.linalg.batch.settings import square_batch
from dynops.ops.linalg.det.cuda.kernels import logdet_blocked, logdet_fallback, logdet_resident
from dynops.ops.linalg.lu.cuda import tiling as lu
from dynops.runtime.cuda.launch import GpuProperties, GpuTiling, GridLaunch, NeedsDense, address

CHOICES = {"warps": (1, 2, 4)}  # of a program whose matrices are resident
RESULTS = {  # the kernels' arguments, and the outputs that they get
    "logdet": [("logs", "out")],
    "slogdet": [("signs", "sign"), ("logs", "logabsdet")],
    "det": [("signs", "out")],
}


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, warps: int) -> GpuTiling:
    spec = call.inputs["a"]
    a = square_batch(call, outputs, merge_axes(spec.shape[:-2], spec.strides[:-2]), None)
    given = batch_arguments(call, a) | {"signs": None, "logs": None}
    for (argument, name), out in zip(RESULTS[call.operator], outputs, strict=True):
        if out != Spec(out.shape, out.dtype):
            raise NeedsDense(name)
        given[argument] = address(name, out)

    steps = list[GridLaunch]()
    if lu.resident_side(a):
        steps.append(lu.resident_launch(logdet_resident, a, a.batch, given, gpu, warps))
    else:
        for count, own in lu.factor_chunks(call, a, given):
            steps += lu.blocked_launches(a, count, own, gpu)
            steps.append(GridLaunch(logdet_blocked, count, own, warps=1))
    steps.append(lu.fallback_launch(logdet_fallback, a, given, gpu))
    return GpuTiling(*lu.strategy_of(a), steps)
