"""The launches of a determinant's gradient, for any n that `logdet` takes."""

from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.det.cuda.gradient import (
    apply_panel,
    invert_panel,
    invert_resident,
    store_inverse,
)
from dynops.ops.linalg.det.cuda.tiling import INT32, PANEL_BYTES, GpuBatch, dense, matrices_of
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    address,
    batch_stride,
    power_of_two,
)

LARGEST_RESIDENT_INVERSE = {4: 32, 8: 32, 16: 16}  # n, by the size of an entry in bytes
INVERSE_WARPS = 2


def _blocked_inverse(
    b: GpuBatch, given: dict[str, Argument], gpu: GpuProperties
) -> list[GridLaunch]:
    """Two launches for each panel, between alternating buffers, and one to store the result."""
    n, buffers, steps = b.n, b.buffers(), list[GridLaunch]()
    rows, width, warps = b.panel(n, gpu, PANEL_BYTES // 2)  # its steps need more registers
    given = given | {name: Scratch(name, INT32, b.chunk * n) for name in ("steps", "pivots")}
    for matrices, own in b.chunks(given | {"ROWS": rows, "WIDTH": width, "width": width}, gpu):
        tiles = matrices * ceil_div(n, b.tile) ** 2
        for done in range(0, n, width):
            own = own | {"done": done, "target": buffers[0]}
            steps += [
                GridLaunch(invert_panel, matrices, own, warps),
                GridLaunch(apply_panel, tiles, own),
            ]
            own = own | b.reading(buffers[0])
            buffers.reverse()
        steps.append(GridLaunch(store_inverse, tiles, own))
    return steps


def tile_gradient(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    (b, given), scale = matrices_of(call), call.inputs["scale"]
    given |= {
        "source": address("a", b.a),
        "scales": address("scale", scale),
        "scale_stride": batch_stride("scale", scale, 0),
        "out": dense("out", outputs[0]),
    }
    largest = LARGEST_RESIDENT_INVERSE[b.entry_bytes]
    if b.n > largest:
        return GpuTiling("blocked", f"n is above {largest}", _blocked_inverse(b, given, gpu))
    side = max(2, power_of_two(b.n))
    matrices = INVERSE_WARPS * gpu.warp_size // side
    given |= {"SIDE": side, "MATRICES": matrices}
    launch = GridLaunch(invert_resident, ceil_div(b.batch, matrices), given, INVERSE_WARPS)
    return GpuTiling("resident", "a row fits in the registers of a thread", [launch])
