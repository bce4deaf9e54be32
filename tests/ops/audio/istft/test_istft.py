import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, four_ulp, random, relative_error

X, H = np.arange(1, 9, dtype="float32"), np.float32([0, 0.5, 1, 0.5])


def test_known_values():
    spectra = dynops.stft(X[:7], 4, 2, window=H)
    np.testing.assert_allclose(dynops.istft(spectra, 4, 2, window=H), X[:6], rtol=1e-6)
    np.testing.assert_allclose(dynops.istft(spectra, 4, 2, window=H, length=7), X[:7], rtol=1e-6)
    spectra = dynops.stft(X, 4, 2, center=False)
    assert dynops.istft(spectra, 4, 2, center=False, length=10).tolist() == [*X, 0, 0]


def test_a_window_that_cannot_be_inverted_is_refused_before_any_write():
    spectra, out = dynops.stft(X, 4, 2, window=H, center=False), np.full(8, 7, "float32")
    with pytest.raises(ValueError, match=r"sample 0 gets no weight from the window.*center=True"):
        dynops.istft(spectra, 4, 2, window=H, center=False, out=out)
    assert (out == 7).all()
    window = np.ones(4, "float32")
    dynops.istft(spectra, 4, 2, window=window)
    window[1::2] = 0  # the same array, with other contents
    with pytest.raises(ValueError, match=r"sample 1 gets no weight.*hop_length below 2"):
        dynops.istft(spectra, 4, 2, window=window)


def with_torch(spectra, window, **options):
    with warnings.catch_warnings(action="ignore"):
        return torch.istft(
            torch.from_numpy(spectra), window=torch.from_numpy(window), **options
        ).numpy()


@given(st.data(), st.sampled_from([1, 2, 3, 4, 8, 15, 20, 64]), st.booleans(), st.booleans())
def test_as_pytorch_and_refusing_what_it_refuses(data, n_fft, center, normalized):
    center &= n_fft > 1  # with which PyTorch fails
    win_length = data.draw(st.integers(1, n_fft))
    sides = data.draw(st.sampled_from(["one", "two", "complex"]))
    shape = 2, n_fft // 2 + 1 if sides == "one" else n_fft, data.draw(st.integers(2, 40))
    window = (1 + abs(random(win_length))) * (
        random(win_length, seed=data.draw(st.integers(0, 99))) > -8
    )
    options = {
        "n_fft": n_fft,
        "hop_length": data.draw(st.integers(1, win_length)),
        "win_length": win_length,
    }
    options |= {"center": center, "normalized": normalized, "return_complex": sides == "complex"}
    options |= {"length": data.draw(st.none() | st.integers(1, 900))}
    spectra = random(shape, "complex64")
    try:
        expected = with_torch(spectra, window, **options)
    except RuntimeError:
        with pytest.raises(ValueError, match="gets no weight"):
            dynops.istft(spectra, window=window, **options)
    else:
        result = dynops.istft(spectra, window=window, **options)
        assert result.dtype == expected.dtype
        assert relative_error(result, expected) < 2e-6


@pytest.mark.parametrize("n_fft", [6, 34, 66, 74, 401, 512, 2018, 4096, 1 << 16])
def test_accuracy_of_each_method(n_fft):
    spectra, window = random((n_fft // 2 + 1, 12), "complex64"), np.hamming(n_fft).astype("f4")
    exact = with_torch(spectra.astype("c16"), window.astype("f8"), n_fft=n_fft)
    theirs = relative_error(with_torch(spectra, window, n_fft=n_fft), exact)
    assert relative_error(dynops.istft(spectra, n_fft, window=window), exact) <= max(
        2 * theirs, four_ulp("f4")
    )


@pytest.mark.parametrize(("n_fft", "hop"), [(400, 160), (2048, 100), (64, 1)])
def test_the_same_bits_at_any_thread_count_and_in_any_batch(n_fft, hop):
    spectra = dynops.stft(random((3, 700 * hop + n_fft)), n_fft, hop, window="hann")
    dynops.set_num_threads(1)
    expected = dynops.istft(spectra, n_fft, hop, window="hann")
    for threads in (2, 7):
        dynops.set_num_threads(threads)
        assert_same_bits(dynops.istft(spectra, n_fft, hop, window="hann"), expected)
        assert_same_bits(dynops.istft(spectra[1], n_fft, hop, window="hann"), expected[1])


def test_a_nan_stays_within_its_frame():
    spectra = dynops.stft(random((2, 4000)), 100, 25, window="hann")
    spectra[0, 3, -1] = spectra[0, 3, 40] = np.nan
    found = np.flatnonzero(np.isnan(dynops.istft(spectra, 100, 25, window="hann")))
    assert {*found} <= {*range(950, 1050), *range(3950, 4000)}


def test_a_complex_window():
    options = {"window": [1j, 1], "center": False}
    spectra = dynops.stft([1, 2], 2, 2, **options)
    assert dynops.istft(spectra, 2, 2, return_complex=True, **options).tolist() == [1, 2]


@pytest.mark.parametrize("signal", ["float32", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("n_fft", "win_length", "hop"), [(16, 16, 4), (75, 40, 13), (400, 400, 50)]
)
def test_it_inverts_what_a_complex_window_made(signal, n_fft, win_length, hop):
    x = random((2, 900), signal)
    window = np.exp(1j * random(win_length)) * np.hamming(win_length)
    spectra = dynops.stft(x, n_fft, hop, win_length, window, normalized=True)
    options = {"normalized": True, "length": 900, "return_complex": signal != "float32"}
    back = dynops.istft(spectra, n_fft, hop, win_length, window, **options)
    assert relative_error(back, x) <= four_ulp(signal)
