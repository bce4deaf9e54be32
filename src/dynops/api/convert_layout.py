"""Layout conversion in one call."""

from typing import Any

from dynops.api.planning import call
from dynops.ops.convert_layout.op import CONVERT_LAYOUT


def convert_layout(
    x: Any, source: str, target: str, *, c0: int = 16, channels: int | None = None, out: Any = None
) -> Any:
    """Copy a batch of images from one layout to another, bit for bit.

    Args:
        x: An array in the `source` layout, of any numeric dtype and with any strides.
        source: "NCHW", "NHWC" or "NC1HWC0". The last has the channels in `ceil(C / c0)` blocks
            of `c0`, padded with zeros.
        target: One of the same.
        c0: The channels in a block.
        channels: C, which must be given on the way back from "NC1HWC0".
        out: An array to write the result to, with any strides.

    Returns:
        A new array in C order: a tensor if `x` is one, else a NumPy array.
    """
    attributes = {"source": source, "target": target, "c0": c0, "channels": channels}
    return call(CONVERT_LAYOUT, (x,), attributes, out)
