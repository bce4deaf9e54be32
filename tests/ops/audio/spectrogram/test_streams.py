"""The streams of features and of samples: any chunking gives the bits of one call."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.support import assert_same_bits, python, random

X = random((2, 3000))
FBANK, LOG_MEL = (dynops.StreamingFbank, dynops.fbank), (dynops.StreamingLogMel, dynops.log_mel)


def in_chunks(stream, x, cuts, axis=-1, **ending):
    parts = []
    for chunk in np.split(x, sorted(cuts), -1):
        parts.append(stream.push(chunk))
        stream = copy.deepcopy(stream) if len(parts) % 2 else pickle.loads(pickle.dumps(stream))
    return np.concatenate([*parts, stream.flush(**ending)], axis)


@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (FBANK, {"dither": 1, "seed": 2**32 - 1, "use_energy": True}),
        (FBANK, {"snip_edges": False}),
        (FBANK, {"snip_edges": False, "frame_shift": 41, "dither": 1}),
        (LOG_MEL, {"window": ("kaiser", 8), "pad_mode": "constant"}),
        (LOG_MEL, {"preset": "hifigan", "n_fft": 256, "hop_length": 99, "n_mels": 20}),
        (
            LOG_MEL,
            {"preset": "hifigan", "n_fft": 180, "hop_length": 99, "n_mels": 9, "center": True},
        ),
        (LOG_MEL, {"preset": "torchaudio", "n_fft": 180, "n_mels": 20, "normalized": True}),
        (LOG_MEL, {"preset": "librosa", "dynamic_range": math.inf}),
    ],
)
@settings(max_examples=20)
@given(st.lists(st.integers(0, 3000), max_size=9), st.integers(100, 3000) | st.integers(100, 450))
def test_features(kinds, options, cuts, length):
    (stream, function), x = kinds, X[:, :length]
    cuts = [cut for cut in cuts if cut > 8]  # fewer samples would look like channels
    found = in_chunks(stream(16_000, **options), x, cuts, -2 if kinds is FBANK else -1)
    assert_same_bits(found, function(x, 16_000, **options))


@pytest.mark.parametrize("options", [{}, {"snip_edges": False}])
def test_a_frame_comes_after_the_stated_delay(options):
    stream, pcm = dynops.StreamingFbank(16_000, dtype="int16", **options), (999 * X[0]).astype("i2")
    arrivals = [n + 1 for n in range(999) if len(stream.push(pcm[n : n + 1]))]
    assert arrivals == [*range(stream.delay, 1000, 160)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preset": "whisper"}, "dynamic_range of preset='whisper' needs the whole clip"),
        ({"preset": "librosa"}, "Pass dynamic_range=math.inf"),
        ({"dynamic_range": 8}, "dynamic_range needs the whole clip"),
        ({"norm_vars": True}, "norm_vars needs the whole clip"),
        ({"pad_mode": "circular"}, "circular"),
        ({"lengths": [3]}, "lengths is for a batch"),
        ({"fmin": 3}, "it is called f_min"),
        ({"dtype": "int16"}, "dtype int16"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(dynops.Error, match=words):
        dynops.StreamingLogMel(16_000, **options)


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


def test_no_push_loads_a_kernel():
    code = """
        import numpy as np, dynops
        from dynops.compiler import backend
        forward, inverse = dynops.StreamingStft(400, 160), dynops.StreamingIstft(400, 160)
        features = dynops.StreamingLogMel(16000), dynops.StreamingFbank(16000, dither=1)
        backend.load = None
        for size in 160, 160, 160, 7, 50_000:
            x = np.ones((2, size), "float32")
            inverse.push(forward.push(x)), [each.push(x) for each in features]
        print([each.flush().shape for each in (forward, inverse, *features)])
    """
    assert python(code).stdout == "[(2, 201, 1), (2, 40), (2, 80, 2), (2, 0, 23)]\n"


def test_an_empty_list_gives_the_dtype_of_the_stream():
    assert dynops.StreamingFbank(16_000).push([]).dtype == np.float32
