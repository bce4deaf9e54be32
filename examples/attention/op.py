"""softmax(q @ k.T / sqrt(d)) @ v, with an online softmax: the scores never exist as a whole.

A tile takes some queries past all the keys. It keeps each query's greatest score so far, and
rescales what it has summed whenever that rises.
"""

import math

import numpy as np

import dynops
from dynops import tl

MAX_KEYS = 128  # in one step of the softmax
LOWEST = float(np.finfo(np.float32).min)  # unlike -inf, it can be subtracted from -inf


def infer(q, k, v):
    if k.shape != v.shape or q.shape != (*k.shape[:2], q.shape[2], k.shape[3]):
        raise ValueError(f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}.")
    return q


def tiling(q, k, device, most_queries):
    def buffers(queries, keys):
        rows = dict.fromkeys(("top", "higher", "total", "part"), tl.Buffer(queries, "float32"))
        return rows | {
            "q": tl.Buffer((queries, depth), "float32", at="l1"),
            "k": tl.Buffer((depth, keys), "float32", at="l1"),
            "v": tl.Buffer((keys, depth), "float32", at="l1"),
            "scores": tl.Buffer((queries, keys), "float32"),
            "y": tl.Buffer((queries, depth), "float32"),
        }

    def even(length, most, multiple=1):
        """Nearly equal parts, so that the last is not mostly padding."""
        part = -(-length // tl.count((length,), (most,)))
        return device.align(-(-part // multiple) * multiple)

    depth, most_keys = device.align(q.shape[3]), MAX_KEYS
    if not device.holds(buffers(most_queries, most_keys)):
        most_queries = most_keys = device.tile_alignment
    queries, keys = even(q.shape[2], most_queries), even(k.shape[2], most_keys, 16)
    return tl.Tiling(tl.count(q.shape[:3], (1, 1, queries)), local=buffers(queries, keys))


@dynops.kernel
def attend(tile, t, q, k, v, y, local):
    scores, (height, width) = local.scores, local.scores.shape
    batch, head, own = tl.block(tile, q.shape[:3], (1, 1, height))
    q, k, v, y = (x[batch.start, head.start] for x in (q, k, v, y))
    tl.copy_in(local.q, q[own] * (1 / math.sqrt(q.shape[1])))
    local.top, local.total, local.y = LOWEST, 0, 0
    for keys in tl.spans(min(own.stop, k.shape[0]) if t.is_causal else k.shape[0], width):
        tl.copy_in(local.k, k[keys].T)
        tl.copy_in(local.v, v[keys])
        tl.gemm(local.q, local.k, scores, accumulate=False)
        scores[:, keys.stop - keys.start :] = -math.inf
        if t.is_causal and keys.stop > own.start:
            ahead = tl.arange(width, dtype="int32") - tl.arange(height, dtype="int32")[:, None]
            scores[...] = tl.where(ahead > own.start - keys.start, -math.inf, scores)

        tl.max(scores, axis=1, out=local.higher)
        local.higher = tl.maximum(local.higher, local.top)
        scores[...] = tl.exp(scores - local.higher[:, None])
        tl.sum(scores, axis=1, out=local.part)
        local.top = tl.exp(local.top - local.higher)
        local.total = local.total * local.top + local.part
        local.y *= local.top[:, None]
        local.top = local.higher
        tl.gemm(scores, local.v, local.y)
    tl.copy_out(y[own], local.y / local.total[:, None])


def reference(q, k, v, is_causal):
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])
    if is_causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ v


attention = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    kernel=attend,
    reference=reference,
    flops=lambda q, k: 4 * q.size * k.shape[2],
    choices={"most_queries": (128, 64, 256)},
    cases=["q=float32[1,2,300,8] k=float32[1,2,600,8] v=float32[1,2,600,8] is_causal=True"],
    workloads=["q=float32[1,8,1024,64] k=float32[1,8,1024,64] v=float32[1,8,1024,64]"],
)
