"""The streams of features: any chunking gives the bits of one call."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from tests.ops.audio.chunks import in_chunks
from tests.support import assert_same_bits, python, random

X = random((2, 3000))
FBANK, LOG_MEL = (dynops.StreamingFbank, dynops.fbank), (dynops.StreamingLogMel, dynops.log_mel)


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
        (LOG_MEL, {"preset": "nemo", "norm_vars": False, "hop_length": 300}),
        (LOG_MEL, {"preemphasis": 0.9, "center": False, "align_to_window": True, "win_length": 99}),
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
        ({"preset": "nemo"}, "Pass norm_vars=False"),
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


def test_halves_are_emphasised_in_single_precision():
    x, options = X.astype("float16"), {"sample_rate": 16_000, "preemphasis": 0.97}
    found = in_chunks(dynops.StreamingLogMel(**options), x, [100, 100, 999], -1)
    assert_same_bits(found, dynops.log_mel(x, **options))


def test_an_empty_list_gives_the_dtype_of_the_stream():
    assert dynops.StreamingFbank(16_000).push([]).dtype == np.float32
