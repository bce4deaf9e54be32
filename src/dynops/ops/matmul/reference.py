"""The matrix product in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.prototype import Call


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    def operand(name: str) -> Array:
        array = inputs[name]
        is_transposed = call.attributes[f"transpose_{name}"] and array.ndim > 1
        return array.swapaxes(-1, -2) if is_transposed else array

    return (np.asarray(operand("a") @ operand("b")),)
