"""Layout conversion on a GPU, by the runtime's strided copy."""

from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.convert_layout.settings import copies
from dynops.runtime.cuda.copying import copy_family, copy_launches
from dynops.runtime.cuda.launch import GpuProperties, GpuTiling, GridLaunch, address


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    (out,), launches = outputs, list[GridLaunch]()
    for copy in copies(call, out):
        source = None if copy.source_offset is None else address("x", out, copy.source_offset)
        target = address("out", out, copy.target_offset)
        strides = copy.source_strides, copy.target_strides
        launches += copy_launches(source, target, copy.shape, *strides)
    return GpuTiling("copy", "it is the only one", launches, (copy_family(out.dtype),))


CONVERT_LAYOUT = Implementation(tile)
