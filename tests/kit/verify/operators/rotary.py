"""A rotary embedding. Its tables are half a head wide, with at least `offset + positions` rows."""

import numpy as np

import dynops
from dynops import tl

POSITIONS = 24  # in a tile


def infer(x, cos, sin, offset):
    if cos.shape != sin.shape or x.shape[2] != 2 * cos.shape[1]:
        raise ValueError("the tables must be alike, and half as wide as x.")
    if offset < 0 or cos.shape[0] < offset + x.shape[1]:
        raise ValueError("the tables are too short.")
    return x


@dynops.kernel
def rotate(tile, t, x, cos, sin, y, local):
    head, own = tl.block(tile, x.shape[:2], (1, POSITIONS))
    half, rows = cos.shape[1], slice(t.offset + own.start, t.offset + own.stop)
    a, b = x[head.start, own, :half], x[head.start, own, half:]
    y[head.start, own, :half] = a * cos[rows] - b * sin[rows]
    y[head.start, own, half:] = a * sin[rows] + b * cos[rows]


def reference(x, cos, sin, offset):
    (a, b), rows = np.split(x, 2, -1), slice(offset, offset + x.shape[1])
    return np.concatenate([a * cos[rows] - b * sin[rows], a * sin[rows] + b * cos[rows]], -1)


def operand(name, rank):
    return {"name": name, "data_type": "float32", "dim_range": [[1, -1]] * rank}


operator = dynops.Operator(
    {
        "op_name": "rotary",
        "input_desc": [operand("x", 3), operand("cos", 2), operand("sin", 2)],
        "output_desc": [operand("y", 3)],
        "attr_desc": [{"name": "offset", "data_type": "int", "value": 0}],
    },
    infer=infer,
    tiling=lambda x: tl.Tiling(tl.count(x.shape[:2], (1, POSITIONS))),
    kernel=rotate,
    reference=reference,
)
