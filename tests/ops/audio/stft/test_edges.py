"""Tile edges: every count of frames around a tile's, in every method and layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops import Spec
from dynops.ops.fourier.cpu.stages import MAX_FRAMES
from tests.support import assert_same_bits, four_ulp, random, relative_error, spread_out, wider

# Bundles with each kind of ragged end, folds (whole, odd and ragged), convolutions and DFTs.
LENGTHS = [1, 2, 3, 4, 6, 10, 12, 20, 30, 37, 74, 167, 370, 400, 1024, 2400, 3 * 5 * 5 * 128]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n_fft", LENGTHS)
def test_a_frame_has_the_same_bits_in_any_company(n_fft, dtype):
    hop, frames = n_fft // 3 + 1, 2 * MAX_FRAMES + 1
    x, window = random((3, n_fft + hop * (frames - 1)), dtype), random(n_fft, seed=1)
    options = {"n_fft": n_fft, "hop_length": hop, "window": window, "center": False}
    whole = dynops.stft(x, **options, onesided=False)

    windows = np.lib.stride_tricks.sliding_window_view(x, n_fft, axis=-1)[:, ::hop]
    exact = np.fft.fft(windows * window.astype(wider(dtype))).swapaxes(1, 2)
    assert relative_error(whole, exact) < four_ulp(dtype)

    bins = n_fft if "complex" in dtype else n_fft // 2 + 1
    for count in range(1, frames):
        rows, start = slice(count % 3, None), frames - count
        part, expected = x[rows, start * hop :], whole[rows, :bins, start:]
        assert_same_bits(dynops.stft(part, **options), expected)
        assert_same_bits(
            dynops.stft(part, **options, out=np.zeros_like(expected, order="C")), expected
        )


@given(
    st.sampled_from([6, 37, 1024]),
    st.sampled_from(["reflect", "constant", "replicate", "circular"]),
    st.integers(1, 1500),
    st.permutations(range(5)),
    st.booleans(),
)
def test_padding_in_place_gives_the_bits_of_a_padded_copy(n_fft, pad_mode, hop, order, onesided):
    x = random((2, 3, n_fft + 9 * hop))
    mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    padded = np.pad(x, [(0, 0), (0, 0), (n_fft // 2,) * 2], mode)
    options = {"n_fft": n_fft, "hop_length": hop, "onesided": onesided, "return_complex": False}
    expected = dynops.stft(padded, **options, center=False)
    out = np.zeros_like(expected.transpose(order), order="C").transpose(np.argsort(order))
    assert_same_bits(dynops.stft(spread_out(x), **options, pad_mode=pad_mode, out=out), expected)


@pytest.mark.parametrize("n_fft", [400, 8191, 8192])
@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_the_workspace_is_small_and_does_not_grow_with_the_signal(n_fft, dtype):
    plans = [dynops.plan("stft", Spec(n, dtype), n_fft=n_fft, threads=256) for n in (10**8, 10**12)]
    assert plans[0].workspace_size == plans[1].workspace_size < 14e6
