"""Layout conversion in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.ops.convert_layout.settings import BLOCKED, lengths


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    x, source, target = inputs["x"], call.attributes["source"], call.attributes["target"]
    n, c, c1, c0, h, w = (lengths(call)[axis] for axis in ("N", "C", "C1", "C0", "H", "W"))
    if source == BLOCKED:
        nchw = x.transpose(0, 1, 4, 2, 3).reshape(n, c1 * c0, h, w)[:, :c]
    else:
        nchw = x.transpose([source.index(axis) for axis in "NCHW"])
    if target != BLOCKED:
        return (nchw.transpose(["NCHW".index(axis) for axis in target]),)
    padded = np.zeros((n, c1 * c0, h, w), x.dtype)
    padded[:, :c] = nchw
    return (padded.reshape(n, c1, c0, h, w).transpose(0, 1, 3, 4, 2),)
