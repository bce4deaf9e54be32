"""Log-determinants by LU with partial pivoting, in one of two ways.

A matrix that fits the device's buffer stays there. A larger one is factored in the workspace, a
panel of columns at a time, and only tiles of it come on the chip.
"""

import math

import numpy as np

import dynops
from dynops import tl

MAX_ORDER = 4096
PANEL = 32  # columns that are factored before the rest of the matrix hears of them
MAX_BLOCK = 256  # rows and columns in a tile of that rest
MAX_RESIDENT = 256  # past this, products beat row operations even where the matrix would fit


def infer(a):
    if a.ndim < 2 or not a.shape[-2] == a.shape[-1] <= MAX_ORDER:
        raise ValueError(f"a has shape {a.shape}, but must be square, of order up to {MAX_ORDER}.")
    return [dynops.Spec(a.shape[:-2], a.dtype)] * 2


def tiling(a, sign, device):
    batch, n = sign.size, a.shape[-1]
    shapes = {"a": (batch, n, n), "sign": batch, "logabsdet": batch}
    whole = {"matrix": tl.Buffer((n, device.align(n)), "float32")}
    if n <= MAX_RESIDENT and device.holds(whole):
        return tl.Tiling(batch, kernel=resident, local=whole, shapes=shapes)

    def tiles(block):
        return {
            "left": tl.Buffer((block, panel), "float32", at="l1"),
            "top": tl.Buffer((panel, block), "float32", at="l1"),
            "rest": tl.Buffer((block, block), "float32"),
        }

    panel, block, workers = device.align(PANEL), device.align(MAX_BLOCK), min(batch, device.cores)
    while block > panel and not device.holds(tiles(block)):
        block = device.align(block // 2)
    return tl.Tiling(
        workers,
        kernel=blocked,
        local=tiles(block),
        workspace={"matrices": tl.Buffer((workers, n, n), "float32")},
        shapes=shapes,
    )


def factor_panel(matrix, panel):
    """Eliminate below the diagonal in these columns. Returns the sign and log of their pivots."""
    sign, log = 1.0, 0.0
    for k in range(panel.start, panel.stop):
        best = k + tl.argmax(abs(matrix[k:, k]))
        tl.swap(matrix[k], matrix[best])
        if (pivot := matrix[k, k]) == 0:
            return 0.0, -math.inf
        sign *= (1 if best == k else -1) * pivot / abs(pivot)
        log += math.log(abs(pivot))
        factors, right = matrix[k + 1 :, k], slice(k + 1, panel.stop)
        factors /= pivot
        matrix[k + 1 :, right] -= factors[:, None] * matrix[k, right]
    return sign, log


def update_rest(matrix, panel, local):
    """Finish the panel's rows of U, and take L @ U from what lies below them."""
    right, lower = matrix[panel, panel.stop :], matrix[panel.stop :, panel]
    rest, triangle = matrix[panel.stop :, panel.stop :], matrix[panel, panel]
    for columns in tl.spans(rest.shape[1], local.rest.shape[1]):
        top = tl.copy_in(local.top, right[:, columns])
        for k in range(top.shape[0]):
            top[k + 1 :] -= triangle[k + 1 :, k, None] * top[k]
        for rows in tl.spans(rest.shape[0], local.rest.shape[0]):
            tl.copy_in(local.left, -lower[rows])
            tl.copy_in(local.rest, rest[rows, columns])
            tl.gemm(local.left, local.top, local.rest)
            tl.copy_out(rest[rows, columns], local.rest)


@dynops.kernel
def resident(tile, t, a, sign, logabsdet, local):
    matrix = tl.copy_in(local.matrix, a[tile], pad=None)
    sign[tile], logabsdet[tile] = factor_panel(matrix, slice(0, matrix.shape[0]))


@dynops.kernel
def blocked(tile, t, a, sign, logabsdet, matrices, local):
    matrix = matrices[tile]
    for index in range(tile, a.shape[0], matrices.shape[0]):
        matrix[...] = a[index]
        own_sign, log = 1.0, 0.0
        for panel in tl.spans(matrix.shape[0], local.top.shape[0]):
            panel_sign, panel_log = factor_panel(matrix, panel)
            own_sign, log = own_sign * panel_sign, log + panel_log
            if own_sign == 0:
                break
            update_rest(matrix, panel, local)
        sign[index], logabsdet[index] = own_sign, log


blocked_lu = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    reference=lambda a: np.linalg.slogdet(a),
    flops=lambda a: 2 * a.size * a.shape[-1] // 3,
    cases=["a=float32[2,300,300]"],
    refusals=["a=float32[2,3]", "a=float32[4097,4097]"],
    workloads=["a=float32[4096,32,32]", "a=float32[2,1024,1024]"],
)
