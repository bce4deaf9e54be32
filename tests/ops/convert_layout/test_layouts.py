import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops.core.spec import spec_of
from tests.support import assert_same_bits, guarded, spread_out

LAYOUTS = st.sampled_from(["NCHW", "NHWC", "NC1HWC0"])
SIDES = st.sampled_from([0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 130])


def arranged(nchw, layout, c0):
    """By indexing, channel by channel."""
    if layout != "NC1HWC0":
        return (nchw if layout == "NCHW" else np.moveaxis(nchw, 1, -1)).copy()
    n, c, h, w = nchw.shape
    blocked = np.zeros((n, -(-c // c0), h, w, c0), nchw.dtype)
    for channel in range(c):
        blocked[:, channel // c0, :, :, channel % c0] = nchw[:, channel]
    return blocked


@settings(max_examples=600)
@given(
    st.tuples(st.integers(1, 2), SIDES, st.integers(1, 3), SIDES),
    st.sampled_from(["uint8", "float16", ">f4", "float64", "complex128"]),
    LAYOUTS,
    LAYOUTS,
    st.sampled_from([1, 3, 16, 32]),
    st.sampled_from(["neither", "x", "out"]),
)
def test_every_bit_reaches_its_place(shape, dtype, source, target, c0, strided):
    noise = np.random.default_rng(0).bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    nchw = np.frombuffer(noise, dtype).reshape(shape)
    given, expected = arranged(nchw, source, c0), arranged(nchw, target, c0)
    x, out = (guarded(spec_of(array), at_end=True) for array in (given, expected))
    x[...], out[...] = given, 77
    x, out = spread_out(x) if strided == "x" else x, spread_out(out) if strided == "out" else out
    dynops.convert_layout(x, source, target, c0=c0, channels=shape[1], out=out)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64])
def test_tensors_there_and_back(dtype):
    x = torch.arange(2 * 19 * 5 * 6).reshape(2, 19, 5, 6).remainder(7).to(dtype)
    blocked = dynops.convert_layout(x, "NCHW", "NC1HWC0")
    assert (blocked.shape, blocked.dtype, blocked.is_contiguous()) == (
        (2, 2, 5, 6, 16),
        dtype,
        True,
    )
    back = dynops.convert_layout(blocked, "NC1HWC0", "NHWC", channels=19)
    assert torch.equal(back, x.permute(0, 2, 3, 1))
