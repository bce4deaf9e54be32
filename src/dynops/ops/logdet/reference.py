"""Log-determinants in plain NumPy."""

from collections.abc import Callable, Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call

Reference = Callable[[Call, Mapping[str, Array]], tuple[Array, ...]]


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.linalg.slogdet(inputs["a"])))


def baseline(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """The textbook LU, in the precision of the input. NumPy's own always works in float64."""
    *batch, n, _ = inputs["a"].shape
    a = inputs["a"].reshape(int(np.prod(batch)), n, n).astype(np.result_type(inputs["a"], "f4"))
    each, sign = np.arange(len(a)), np.ones(len(a), a.dtype)
    for k in range(n):
        row = k + abs(a[:, k:, k]).argmax(-1)
        a[each, row], a[each, k] = a[each, k], a[each, row]
        sign *= np.where(row == k, 1, -1) * np.sign(a[:, k, k])
        lower = a[:, k + 1 :, k] / np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None]
        a[:, k + 1 :, k + 1 :] -= lower[:, :, None] * a[:, None, k, k + 1 :]
    return sign.reshape(batch), np.log(abs(a.diagonal(0, 1, 2))).sum(-1).reshape(batch)


def unsigned(signed: Reference) -> Reference:
    """The same for logdet, from one for slogdet."""

    def joined(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        sign, log = signed(call, inputs)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (np.asarray(np.log(sign) + log),)

    return joined
