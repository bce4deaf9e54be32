"""The cross-entropy of each row of logits, in one pass with a running maximum."""

import numpy as np

import dynops
from dynops import tl

WIDTH = 512
LOWEST = float(np.finfo(np.float32).min)


def infer(logits, target):
    if target.shape != logits.shape[:1]:
        raise ValueError("each row needs one target.")
    return dynops.Spec(target.shape, "float32")


@dynops.kernel
def row_loss(tile, t, logits, target, loss, local):
    if target[tile] == t.ignore_index:
        loss[tile] = 0
        return
    peak, total = LOWEST, 0.0
    for span in tl.spans(logits.shape[1], WIDTH):
        higher = tl.maximum(peak, tl.max(logits[tile, span]))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(logits[tile, span] - higher))
        peak = higher
    loss[tile] = tl.log(total) + (peak - logits[tile, target[tile]])


def reference(logits, target, ignore_index):
    is_kept, shifted = target != ignore_index, logits - logits.max(1, keepdims=True)
    picked = shifted[np.arange(len(target)), np.where(is_kept, target, 0)]
    return np.where(is_kept, np.log(np.exp(shifted).sum(1)) - picked, 0)


operator = dynops.Operator(
    {
        "op_name": "cross_entropy",
        "input_desc": [
            {"name": "logits", "data_type": "float32", "dim_range": [[1, -1], [1, -1]]},
            {"name": "target", "data_type": "int64", "dim_range": [[1, -1]]},
        ],
        "output_desc": [{"name": "loss", "data_type": "float32"}],
        "attr_desc": [{"name": "ignore_index", "data_type": "int", "value": -100}],
    },
    infer=infer,
    tiling=lambda target: tl.Tiling(target.size),
    kernel=row_loss,
    reference=reference,
    ranges={"target": lambda logits: (0, logits.shape[1] - 1)},
)
