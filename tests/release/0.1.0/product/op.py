"""product: a matrix product. Change it in the kernel and in the reference."""

import math

import dynops
from dynops import tl


def infer(a, b):
    """The output's shape and dtype. Raise ValueError for what the prototype cannot refuse."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("a and b must be matrices.")
    m, k = a.shape
    depth, n = b.shape
    if k != depth:
        raise ValueError(f"a has {k} columns, but b has {depth} rows.")
    return dynops.Spec((m, n), a.dtype)


def tiling(a, b, c, device, tile_rows):
    """How many tiles there are, and which buffers one of them needs."""
    # Square tiles of all three matrices must fit. Round down, or they no longer would.
    sums = "float64" if 8 in (a.dtype.itemsize, b.dtype.itemsize) else "float32"
    each = a.dtype.itemsize + b.dtype.itemsize + dynops.Spec(1, sums).nbytes
    side = min(256, math.isqrt(device.local_buffer_bytes // each))
    side = device.align(side - side % device.tile_alignment)
    height = device.align(min(tile_rows, side, c.shape[0]))
    width = device.align(min(side, c.shape[1]))
    return tl.Tiling(
        tl.count(c.shape, (height, width)),
        data={"height": height, "width": width, "depth": side},
        local={
            "left": tl.Buffer((height, side), a.dtype),
            "right": tl.Buffer((side, width), b.dtype),
            "sums": tl.Buffer((height, width), sums),
        },
    )


@dynops.kernel
def product_tile(tile, t, a, b, c, local):
    """One tile of the result. `t` holds the attributes and the tiling's data."""
    rows, columns = tl.block(tile, c.shape, (t.height, t.width))
    tl.fill(local.sums, 0)
    for span in tl.spans(a.shape[1], t.depth):
        tl.copy_in(local.left, a[rows, span])  # a ragged edge is padded with zeros
        tl.copy_in(local.right, b[span, columns])
        tl.gemm(local.left, local.right, local.sums)
    tl.copy_out(c[rows, columns], local.sums)


def reference(a, b):
    """The same in plain NumPy, to verify against."""
    return a @ b


operator = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    kernel=product_tile,
    reference=reference,
    flops=lambda a, c: 2 * c.size * a.shape[1],
    choices={"tile_rows": (4, 64)},  # for `dynops tune`; the first is the default
)
