"""The k largest of each row, by selection. They leave the chip a tile's width at a time."""

import math

import numpy as np

import dynops
from dynops import tl

WIDTH = 96


def infer(x, k):
    if not 1 <= k <= x.shape[1]:
        raise ValueError("k must be from 1 to the length of a row.")
    return dynops.Spec((x.shape[0], k), "float32")


def tiling(x):
    local = {"row": tl.Buffer(x.shape[1], "float32"), "best": tl.Buffer(WIDTH, "float32")}
    return tl.Tiling(x.shape[0], local=local)


@dynops.kernel
def select(tile, t, x, y, local):
    row = tl.copy_in(local.row, x[tile])
    for span in tl.spans(t.k, WIDTH):
        for place in range(span.stop - span.start):
            index = tl.argmax(row)
            local.best[place], row[index] = row[index], -math.inf
        tl.copy_out(y[tile, span], local.best)


operator = dynops.Operator(
    {
        "op_name": "top_k",
        "input_desc": [{"name": "x", "data_type": "float32", "dim_range": [[1, -1], [1, 2048]]}],
        "output_desc": [{"name": "y", "data_type": "float32"}],
        "attr_desc": [{"name": "k", "data_type": "int"}],
    },
    infer=infer,
    tiling=tiling,
    kernel=select,
    reference=lambda x, k: np.sort(x)[:, ::-1][:, :k],
)
