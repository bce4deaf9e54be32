"""The inverse of a padded batch with `lengths`."""

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, random

X = random((7, 6000)) * np.linspace(1, 0, 6000, dtype="float32") ** 4
LENGTHS = st.lists(
    st.integers(400, 6000) | st.sampled_from([5840, 5999, 6000]), min_size=1, max_size=7
)


@settings(max_examples=40)
@given(LENGTHS, st.sampled_from([(400, 160), (63, 9)]), st.booleans(), st.sampled_from([1, 3]))
def test_istft_gives_each_clip_as_if_alone(lengths, framing, center, threads):
    dynops.set_num_threads(threads)
    lengths, options = [*lengths[:6], 0], {"window": "hamming", "center": center}
    spectra = dynops.stft(X[: len(lengths)], *framing, lengths=lengths, **options)
    counts = dynops.frame_count(lengths, *framing, center=center)
    for own, count in zip(spectra, counts, strict=True):
        own[:, count:] = np.nan
    found = dynops.istft(spectra, *framing, lengths=lengths, **options)
    assert found.shape == (len(lengths), max(lengths))
    assert not found[-1].any()
    for result, own, count, length in zip(found, spectra, counts, lengths[:-1], strict=False):
        assert_same_bits(
            result[:length], dynops.istft(own[:, :count], *framing, length=length, **options)
        )
        assert not result[length:].any()


def test_istft_with_lengths_under_pytorch_and_dask():
    spectra, window = (torch.from_numpy(x) for x in (random((2, 5, 9), "c16"), random(8, "f8") + 3))

    def inverse(spectra, window):
        return dynops.istft(spectra, 8, 3, window=window, lengths=[26, 13])

    assert_same_bits(
        inverse(da.from_array(spectra.numpy(), 1), "hann").compute(),
        inverse(spectra.numpy(), "hann"),
    )
    assert torch.autograd.gradcheck(inverse, (spectra.requires_grad_(), window.requires_grad_()))


def test_istft_checks_each_clips_end():
    spectra = random((2, 5, 9), "complex64")
    with pytest.raises(ValueError, match=r"lengths\[1\] is 99"):
        dynops.istft(spectra, 8, 2, lengths=[9, 99], length=16)
    with pytest.raises(ValueError, match="gets no weight"):
        dynops.istft(spectra, 8, 5, win_length=6, window="hann", lengths=[40, 14])
