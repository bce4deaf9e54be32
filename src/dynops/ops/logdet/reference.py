"""Log-determinants in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call


def signed_reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.linalg.slogdet(inputs["a"])))


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    sign, log = signed_reference(call, inputs)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (np.asarray(np.log(sign) + log),)
