"""softmax(q @ k.T / sqrt(d)) @ v, with an online softmax: the scores never exist as a whole.

A tile takes some queries past all the keys. It keeps each query's greatest score so far, and
rescales what it has summed whenever that rises.
"""

import math

import numpy as np

import dynops
from dynops import tl

MAX_KEYS = 256  # in one step of the softmax
LOWEST = float(np.finfo(np.float32).min)  # unlike -inf, it can be subtracted from -inf


def infer(q, k, v):
    if k.shape != v.shape or q.shape != (*k.shape[:2], q.shape[2], k.shape[3]):
        raise ValueError(f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}.")
    return q


def tiling(q, k, device, most_queries):
    def buffers(queries, keys):
        rows = {name: tl.Buffer(queries, "float32") for name in ("top", "higher", "total", "part")}
        return rows | {
            "q": tl.Buffer((depth, queries), "float32", at="l1"),
            "k": tl.Buffer((keys, depth), "float32", at="l1"),
            "v": tl.Buffer((keys, depth), "float32", at="l1"),
            "scores": tl.Buffer((keys, queries), "float32"),
            "y": tl.Buffer((depth, queries), "float32"),
        }

    depth, least = device.align(q.shape[3]), device.tile_alignment
    queries, keys = device.align(min(q.shape[2], most_queries)), device.align(MAX_KEYS)
    # The keys set the order of the sums, so they follow from the device and the depth alone.
    while keys > least and not device.holds(buffers(device.align(64), keys)):
        keys = device.align(keys // 2)
    while queries > least and not device.holds(buffers(queries, keys)):
        queries = device.align(queries // 2)
    return tl.Tiling(
        tl.count(q.shape[:3], (1, 1, queries)),
        data={"queries": queries, "keys": keys, "align": least},
        local=buffers(queries, keys),
    )


@dynops.kernel
def attend(tile, t, q, k, v, y, local):
    """Queries run along the last axis, so that the softmax works on many at once."""
    batch, head, own = tl.block(tile, q.shape[:3], (1, 1, t.queries))
    q, k, v, y = (x[batch.start, head.start] for x in (q, k, v, y))
    tl.copy_in(local.q, q[own].T)
    local.q *= 1 / math.sqrt(q.shape[1])
    local.top, local.total, local.y = LOWEST, 0, 0
    for keys in tl.spans(min(own.stop, k.shape[0]) if t.is_causal else k.shape[0], t.keys):
        count = keys.stop - keys.start
        padded = -(-count // t.align) * t.align
        tl.copy_in(local.k[:padded], k[keys])
        tl.copy_in(local.v[:padded], v[keys])
        tl.gemm(local.k[:padded], local.q, local.scores[:padded], accumulate=False)
        scores = local.scores[:count]
        if t.is_causal and keys.stop > own.start:
            is_seen = tl.arange(keys.start, keys.stop)[:, None] <= own.start + tl.arange(t.queries)
            scores[...] = tl.where(is_seen, scores, -math.inf)

        tl.max(scores, axis=0, out=local.higher)
        local.higher = tl.maximum(local.higher, local.top)
        scores[...] = tl.exp(scores - local.higher)
        tl.sum(scores, axis=0, out=local.part)
        local.top = tl.exp(local.top - local.higher)
        local.total = local.total * local.top + local.part
        local.y *= local.top
        local.top = local.higher
        tl.gemm(local.v[:padded].T, local.scores[:padded], local.y)
    local.y /= local.total
    tl.copy_out(y[own], local.y.T)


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
