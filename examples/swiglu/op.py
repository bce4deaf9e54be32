"""The gated activation of many language models, `gate * sigmoid(beta * gate) * up`, in one pass."""

import numpy as np

import dynops
from dynops import tl


def infer(gate, up):
    if gate.shape != up.shape:
        raise ValueError(f"gate has shape {gate.shape}, but up has {up.shape}.")
    return gate


def tiling(y, device, tile_size):
    size = device.align(min(tile_size, device.fit(16)))
    return tl.Tiling(
        tl.count((y.size,), (size,)),
        data={"size": size, "count": y.size},
        local={name: tl.Buffer(size, "float32", double=True) for name in ("gate", "up")},
        shapes=dict.fromkeys(("gate", "up", "y"), y.size),
    )


@dynops.kernel
def swiglu_tile(tile, t, gate, up, y, local):
    (span,) = tl.block(tile, y.shape, (t.size,))
    g = tl.copy_in(local.gate, gate[span])
    u = tl.copy_in(local.up, up[span])
    tl.copy_out(y[span], g * u / (1 + tl.exp(-t.beta * g)))


def on_gpu():
    from .gpu import swiglu_block

    return swiglu_block


def reference(gate, up, beta):
    return gate * up / (1 + np.exp(-beta * gate))


swiglu = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    kernel=swiglu_tile,
    cuda=on_gpu,
    reference=reference,
    flops=lambda y: 20 * y.size,
    choices={"tile_size": (256, 64, 128, 512, 2048, 8192)},
    cases=["gate=float32[3,70]@-100..100 up=float16[3,70] beta=1.7"],
    workloads=["gate=float32[1024,4096] up=float32[1024,4096]"],
)
