"""The gradients of layer normalisation, in one pass over the rows."""

import dynops
from dynops import tl

from .rows import check, normalise, normalised

ROWS = 64  # in a tile. It sets the order of the sums across rows, so it is no choice to tune.


def infer(x, weight, grad_y):
    check(x, weight)
    if grad_y.shape != x.shape:
        raise ValueError(f"grad_y has shape {grad_y.shape}, but x has {x.shape}.")
    return x, *[dynops.Spec(weight.shape, "float32")] * 2


def tiling(x, weight):
    shape = rows, _ = x.size // weight.size, weight.size
    return tl.Tiling(
        tl.count((rows,), (ROWS,)),
        shapes=dict.fromkeys(("x", "grad_y", "grad_x"), shape),
        sums={"grad_weight": "float32", "grad_bias": "float32"},
    )


@dynops.kernel
def differentiate(tile, t, x, weight, grad_y, grad_x, grad_weight, grad_bias, local):
    (rows,) = tl.block(tile, x.shape[:1], (ROWS,))
    for i in range(rows.start, rows.stop):
        (unit, scale), g = normalise(x[i], t.eps), grad_y[i] * weight
        # The output ignores a shift or a stretch of the row, so the gradient has no part of either.
        shift, stretch = tl.sum(g) / g.size, tl.sum(g * unit) / g.size
        grad_x[i] = (g - shift - stretch * unit) * scale
        grad_weight += grad_y[i] * unit
        grad_bias += grad_y[i]


def reference(x, weight, grad_y, eps):
    (unit, scale), g, rows = normalised(x, eps), grad_y * weight, tuple(range(x.ndim - 1))
    shift, stretch = (each.mean(-1, keepdims=True) for each in (g, g * unit))
    return (g - shift - stretch * unit) * scale, (grad_y * unit).sum(rows), grad_y.sum(rows)


layer_norm_backward = dynops.Operator(
    "prototype.json",
    name="LayerNormBackward",
    infer=infer,
    tiling=tiling,
    kernel=differentiate,
    reference=reference,
    flops=lambda x: 20 * x.size,
    workloads=["x=float32[4096,1024] weight=float32[1024] grad_y=float32[4096,1024]"],
)
