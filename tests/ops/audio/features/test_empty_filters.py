"""A default `n_fft` leaves no filter empty. One that the caller fixed may, with a warning."""

import dask.array as da
import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank

import dynops
from tests.support import assert_same_bits, random

X = random(9000)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 32_000, 44_100, 48_000, 96_000])
@pytest.mark.parametrize(
    "design", [{}, {"n_mels": 128}, {"mel_scale": "htk"}, {"f_min": 300, "f_max": 3400}]
)
def test_the_default_is_the_first_length_with_no_empty_filter(rate, design):
    own = {"n_mels": 80, "f_min": 0, "f_max": rate / 2, "mel_scale": "slaney"} | design

    def fills_all(n_fft):
        band = own["n_mels"], own["f_min"], own["f_max"]
        return mel_filter_bank(n_fft // 2 + 1, *band, rate, None, own["mel_scale"]).any(0).all()

    n_fft = next(filter(fills_all, [400, 512, 1024, 2048, 4096]))
    framing = {"n_fft": n_fft, "hop_length": n_fft // 4, "win_length": n_fft}
    for function in (dynops.log_mel, dynops.mfcc):
        assert_same_bits(function(X, rate, **design), function(X, rate, **design, **framing))


@pytest.mark.parametrize(
    "options", [{}, {"hop_length": 480}, {"window": ("kaiser", 8)}, {"window": np.hamming}]
)
def test_every_way_in_grows_alike(options):
    options = options | {"sample_rate": 48_000, "n_mels": 128}
    expected = dynops.log_mel(X, n_fft=1024, **options)
    assert_same_bits(dynops.log_mel(X, **options), expected)
    assert_same_bits(dynops.log_mel(dynops.Clips([X]), **options)[0], expected)
    assert_same_bits(dynops.log_mel(da.from_array(X, 2000), **options).compute(), expected)
    window = [np.hamming(1024)] * callable(options.get("window"))
    assert_same_bits(dynops.plan("log_mel", X, **options).run(X, *window), expected)
    stream = dynops.StreamingLogMel(**options)
    assert_same_bits(np.concatenate([stream.push(X), stream.flush()], -1), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("window", ["hann", torch.hann_window])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_a_compiled_gradient_grows_alike(window, dynamic):
    def loss(x, rate, n_fft=None):
        return dynops.log_mel(x, rate, n_mels=128, n_fft=n_fft, window=window).sum()

    torch._dynamo.reset()
    compiled = torch.compile(loss, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    x = torch.tensor(X, requires_grad=True)
    for rate, n_fft in ((48_000, 1024), (22_050.0, 512)):
        found, expected = compiled(x, rate), loss(x, rate, n_fft)
        torch.testing.assert_close(torch.autograd.grad(found, x), torch.autograd.grad(expected, x))


@pytest.mark.parametrize(
    ("options", "hop"),
    [
        ({"n_fft": 400}, 100),
        ({"win_length": 300}, 100),
        ({"window": np.hanning(400)}, 100),
        ({"preset": "torchaudio"}, 200),
    ],
)
def test_a_fixed_length_stays_and_warns_at_the_callers_line(options, hop):
    with pytest.warns(UserWarning, match="filters are empty: no bin of n_fft=400") as caught:
        assert dynops.log_mel(X[:1777], 48_000, **options).shape[-1] == 1 + 1777 // hop
    assert {warning.filename for warning in caught} == {__file__}


def test_the_callers_own_filters_keep_the_length():
    found = dynops.log_mel(X, 48_000, filters=np.ones((3, 201)), window=np.hanning)
    assert found.shape == (3, 91)


def test_the_warning_counts_them():
    with pytest.warns(UserWarning, match="14 of the 80 filters are empty"):
        features = dynops.log_mel(X[:1777], 16_000, n_fft=128, n_mels=80, log="none")
    assert (features == 0).all(-1).sum() == 14


@pytest.mark.parametrize("window", ["hann", np.hanning])
@pytest.mark.parametrize(
    ("options", "words"),
    [({"f_max": 1e-3}, "empty at any n_fft"), ({"n_mels": "80"}, "must be an integer")],
)
def test_refusals(window, options, words):
    with pytest.raises(dynops.Error, match=f"^mfcc: .*{words}"):
        dynops.mfcc(X, 48_000, window=window, **options)
