"""Softmax along the last axis, for rows of any length."""

import math

import numpy as np

import dynops
from dynops import tl

LOWEST = float(np.finfo(np.float32).min)  # unlike -inf, it can be subtracted from -inf
PLAIN_SUM_LENGTH = 2048  # longer plain sums lose too many digits


def infer(x):
    if not x.ndim:
        raise ValueError("x needs an axis to normalise.")
    return x


def tiling(x, device, tile_size):
    rows, length = math.prod(x.shape[:-1]), x.shape[-1]
    width = device.align(min(length, device.fit(16)))
    height = max(1, min(tile_size, device.fit(32)) // width)
    return tl.Tiling(
        tl.count((rows,), (height,)),
        data={
            "height": height,
            "width": width,
            "rows_fit": length <= width,
            "method": "plain" if length <= PLAIN_SUM_LENGTH else "pairwise",
        },
        local={
            "x": tl.Buffer((height, width), "float32", double=True),
            "stats": tl.Buffer(device.align(height), "float32"),
        },
        shapes={"x": (rows, length), "y": (rows, length)},
    )


def whole_rows(x, y, local, method):
    block = tl.copy_in(local.x, x, pad=None)
    stats = local.stats[: block.shape[0]]
    tl.max(block, axis=1, out=stats)
    block[:] = tl.exp(block - stats[:, None])
    tl.sum(block, axis=1, out=stats, method=method)
    stats[:] = 1 / stats
    tl.copy_out(y, block * stats[:, None])


def long_row(x, y, buffer):
    """Two passes. The first rescales its sum whenever it meets a larger element."""
    top, total = LOWEST, 0.0
    for span in tl.spans(x.shape[0], buffer.shape[0]):
        part = tl.copy_in(buffer, x[span], pad=None)
        higher = tl.maximum(top, tl.max(part))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(part - higher))
        top = higher
    for span in tl.spans(x.shape[0], buffer.shape[0]):
        part = tl.copy_in(buffer, x[span], pad=None)
        tl.copy_out(y[span], tl.exp(part - top) * (1 / total))


@dynops.kernel
def softmax_tile(tile, t, x, y, local):
    (rows,) = tl.block(tile, x.shape[:1], (t.height,))
    if t.rows_fit:
        whole_rows(x[rows], y[rows], local, t.method)
    else:
        long_row(x[tile], y[tile], local.x[0, : min(t.width, PLAIN_SUM_LENGTH)])


def reference(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


softmax = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    kernel=softmax_tile,
    reference=reference,
    backward=lambda y, grad_y: y * (grad_y - (grad_y * y).sum(-1, keepdim=True)),
    flops=lambda x: 20 * x.size,
    choices={"tile_size": (4096, 1024, 16384, 65536)},
    cases=["x=float32[2,300000]@-30..30"],
    workloads=["x=float32[4096,1024]"],
)
