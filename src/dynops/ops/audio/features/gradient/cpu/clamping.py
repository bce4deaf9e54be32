"""A kernel that takes a gradient back through the clamp to a dynamic range.

It goes over one clip at a time, in the cache, where PyTorch makes nine passes over the batch. It
records no gradient itself, so it serves only where none is wanted.
"""

from typing import Protocol

import numpy as np

import dynops.tl as tl
from dynops.compiler.tiles.kernel import kernel
from dynops.compiler.tiles.views import View
from dynops.core.dtypes import Array
from dynops.kit.define.operator import Operator


class Attributes(Protocol):
    dynamic_range: float


@kernel
def through_clamp(
    tile: int, t: Attributes, values: View, grad: View, out: View, local: object
) -> None:
    """Give the gradient of a clip's raised values to its peaks, in equal shares."""
    below = values[tile] - tl.max(values[tile])
    is_raised, is_peak = below <= -t.dynamic_range, below == 0
    share = tl.sum(tl.where(is_raised, grad[tile], 0)) / tl.sum(is_peak)
    out[tile] = tl.where(is_raised, 0, grad[tile]) + tl.where(is_peak, share, 0)


def _reference(values: Array, grad: Array, dynamic_range: float) -> Array:
    below = values - values.max(-1, keepdims=True)
    lost, is_peak = grad * (below <= -dynamic_range), below == 0
    return np.asarray(grad - lost + is_peak * (lost.sum(-1) / is_peak.sum(-1))[:, None])


def _operand(name: str) -> dict[str, object]:
    return {"name": name, "data_type": "float32, float64", "dim_range": [-1, -1]}


THROUGH_CLAMP = Operator(
    {
        "op_name": "through_clamp",
        "input_desc": [_operand("values"), _operand("grad")],
        "output_desc": [_operand("out")],
        "attr_desc": [{"name": "dynamic_range", "data_type": "float"}],
    },
    infer=lambda grad: grad,
    tiling=lambda grad: tl.Tiling(grad.shape[0]),
    flops=lambda grad: 8 * grad.size,
    kernel=through_clamp,
    reference=_reference,
)
