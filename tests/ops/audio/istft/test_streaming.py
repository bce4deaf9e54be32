"""`StreamingIstft`: any chunking gives the bits of one call."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.ops.audio.chunks import in_chunks
from tests.support import assert_same_bits, random


@settings(max_examples=120)
@given(
    st.sampled_from([(400, 160), (64, 64), (63, 5), (32, 20)]),
    st.booleans(),
    st.booleans(),
    st.integers(1, 40),
    st.lists(st.integers(0, 40), max_size=9),
    st.none() | st.integers(0, 300),
)
def test_samples(framing, center, is_complex, frames, cuts, more):
    (n_fft, hop), options = framing, {"window": "hamming", "center": center}
    spectra = random((2, n_fft if is_complex else n_fft // 2 + 1, frames), "complex64")
    stream = dynops.StreamingIstft(*framing, **options, return_complex=is_complex)
    length = None if more is None else frames * hop + more
    expected = dynops.istft(spectra, *framing, **options, length=length, return_complex=is_complex)
    assert_same_bits(in_chunks(stream, spectra, cuts, length=length), expected)
    stream.flush()
    assert stream.push(spectra).shape[-1] == max(0, frames * hop - stream.delay)


def test_the_inverse_gives_tensors_and_survives_a_wrong_chunk():
    stream, spectra = dynops.StreamingIstft(8, 2), torch.from_numpy(random((5, 9), "complex128"))
    assert stream.flush().shape == (0,)
    for wrong, words in [(spectra.real, "must be complex"), (spectra.T, "need 5 bins")]:
        with pytest.raises(dynops.Error, match=words):
            stream.push(wrong)
    first = stream.push(spectra[:, :6])
    with pytest.raises(ValueError, match="start another signal"):
        stream.push(spectra[None])
    with pytest.raises(ValueError, match="at least the 8 samples"):
        stream.flush(7)
    found = torch.cat([first, stream.push(spectra[:, 6:]), stream.flush()])
    assert torch.equal(found, dynops.istft(spectra, 8, 2))
