import numpy as np
import pytest

import dynops
from dynops.runtime.cuda.copying import TILES
from tests.cuda.support import check, run
from tests.support import assert_same_bits, random


@pytest.mark.parametrize(
    "dtype", ["float16", *(pytest.param(x, marks=pytest.mark.slow) for x in ("int8", "complex128"))]
)
@pytest.mark.parametrize(
    ("shape", "source", "target", "channels"),
    [
        ((2, 70, 9, 11), "NCHW", "NHWC", None),
        ((2, 9, 11, 3), "NHWC", "NCHW", None),
        ((2, 35, 5, 7), "NCHW", "NC1HWC0", None),
        ((2, 3, 5, 7, 16), "NC1HWC0", "NHWC", 41),
        ((2, 32, 8, 6), "NCHW", "NHWC", None),  # aligned, for wide accesses
        ((2, 4, 4, 32), "NHWC", "NC1HWC0", None),
        ((1, 1, 1, 1), "NCHW", "NCHW", None),
    ],
)
def test_conversions(shape, source, target, channels, dtype):
    x = random(shape, dtype)
    result = check("convert_layout", x, source=source, target=target, channels=channels)
    assert set(result.ravel().tolist()) <= {0, *x.ravel().tolist()}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("transposes", "rows", "columns"), [(key, *tile) for key in TILES for tile in TILES[key]]
)
@pytest.mark.parametrize("less", [0, 1])  # aligned sides, for wide accesses, and ragged ones
def test_every_tile_keeps_every_bit(less, transposes, rows, columns, dtype):
    """Random bytes hold NaNs with payloads, and subnormal numbers."""
    height, width = (side - less if side > 1 else 1 for side in (rows, columns))
    lines, line = (width, height) if transposes else (height, width)
    noise = np.random.default_rng(0).bytes(lines * (line + 16) * np.dtype(dtype).itemsize)
    stored = np.frombuffer(noise, dtype).reshape(1, 1, lines, line + 16)[..., :line]
    x, layouts = (
        stored.swapaxes(2, 3) if transposes else stored,
        {"source": "NCHW", "target": "NCHW"},
    )
    explained = dynops.plan("convert_layout", x, **layouts, device="cuda").explain()
    assert f"rows={rows} columns={columns}" in explained
    assert_same_bits(run("convert_layout", x, **layouts), x)
