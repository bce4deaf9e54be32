"""Layer normalisation along the last axis. Its backward pass is an operator too."""

import dynops
from dynops import tl

from .backward import layer_norm_backward
from .rows import check, normalise, normalised

ROWS = 16  # in a tile


def infer(x, weight, bias):
    check(x, weight)
    check(x, bias)
    return x


def tiling(x, weight, device):
    shape = rows, width = x.size // weight.size, weight.size
    return tl.Tiling(
        tl.count((rows,), (ROWS,)),
        local={"x": tl.Buffer(device.align(width), "float32", double=True)},
        shapes={"x": shape, "y": shape},
    )


@dynops.kernel
def forward(tile, t, x, weight, bias, y, local):
    (rows,) = tl.block(tile, x.shape[:1], (ROWS,))
    for i in range(rows.start, rows.stop):
        unit, _ = normalise(tl.copy_in(local.x, x[i], pad=None), t.eps)
        y[i] = unit * weight + bias


layer_norm = dynops.Operator(
    "prototype.json",
    name="LayerNorm",
    infer=infer,
    tiling=tiling,
    kernel=forward,
    reference=lambda x, weight, bias, eps: normalised(x, eps)[0] * weight + bias,
    backward=lambda x, weight, grad_y, eps: layer_norm_backward(x, weight, grad_y, eps=eps),
    flops=lambda x: 8 * x.size,
    workloads=["x=float32[4096,1024] weight=float32[1024] bias=float32[1024]"],
)
