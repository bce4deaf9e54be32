"""Log-determinants in plain NumPy and float64."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call


def signed_reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    a = inputs["a"]
    exact = a.astype(np.complex128 if a.dtype.kind == "c" else np.float64)
    return tuple(map(np.asarray, np.linalg.slogdet(exact)))


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    sign, log = signed_reference(call, inputs)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (np.asarray(np.log(sign) + log),)
