"""Parakeet's, Gemma 3n's and Vocos's conventions, each against the model's own code."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import torch
import transformers

import dynops
from tests.ops.audio.chunks import in_chunks
from tests.ops.audio.features import vocos_results as vocos
from tests.support import assert_same_bits, random, relative_error, spread_out

RATE, LENGTHS = 16_000, [4000, 3200, 3199, 513]
X = random((4, 4000)) / 10 * np.linspace(1, 0.01, 4000, dtype="float32") ** 2
CLIPS = [x[:length] for x, length in zip(X, LENGTHS, strict=True)]
GEMMA = {"n_fft": 1024, "win_length": 512, "hop_length": 160, "center": False, "power": 1}
GEMMA |= {"align_to_window": True, "preemphasis": 0.97, "n_mels": 128, "f_min": 125, "f_max": 7600}
GEMMA |= {"mel_scale": "htk", "mel_norm": False, "floor": 1e-5}
assert_close = partial(np.testing.assert_allclose, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("model", "theirs", "ours"),
    [
        ("Parakeet", {}, {}),
        ("Parakeet", {"n_fft": 448, "hop_length": 230}, {"n_fft": 448, "hop_length": 230}),
        ("CohereAsr", {"dither": 0}, {"n_mels": 128}),
        ("NemotronAsrStreaming", {}, {"norm_vars": False}),
    ],
)
def test_nemo(model, theirs, ours):
    extractor = getattr(transformers, f"{model}FeatureExtractor")(**theirs)
    clips = CLIPS[:3]
    batch = extractor(clips, sampling_rate=RATE, return_tensors="np")
    expected, lengths = batch["input_features"].swapaxes(1, 2), [*map(len, clips)]
    x = np.stack([np.pad(clip, (0, 4000 - len(clip)), constant_values=np.nan) for clip in clips])
    found = dynops.log_mel(x, RATE, preset="nemo", lengths=lengths, **ours)
    assert not expected[..., -1].any()  # the extractor masks its last frame
    assert_close(found, expected[..., :-1])
    alone = dynops.log_mel(dynops.Clips(clips), RATE, preset="nemo", **ours)
    assert [each.shape[1] for each in alone] == [*batch["attention_mask"].sum(1)]


def test_nemo_adds_a_guard_to_each_deviation():
    """The clip is so faint that the guard shows, where the extractor's float32 is mostly noise."""
    nemo = partial(dynops.log_mel, X[0].astype("float64") / 1e5, RATE, preset="nemo")
    logs = nemo(norm_vars=False)
    deviation = logs.std(-1, ddof=1, keepdims=True)
    assert deviation.min() < 1e-5
    assert_close(nemo(), (logs - logs.mean(-1, keepdims=True)) / (deviation + 1e-5), atol=1e-8)


def test_scaling_the_faint_rows_errs_at_most_twice_as_much_as_pytorch():
    """The pre-emphasis leaves the lowest filters few digits, so neither is within 4 ulp."""

    def by_pytorch(x):
        x = torch.cat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1)
        window = torch.hann_window(400, periodic=False, dtype=x.dtype)
        spectra = torch.stft(x, 512, 160, 400, window, pad_mode="constant", return_complex=True)
        filters = torch.from_numpy(dynops.mel_filters(RATE, 512, 80, dtype=x.dtype))
        mels = filters @ spectra[..., :-1].abs() ** 2
        return mels / (mels.std(-1, keepdim=True) + 1e-5)

    x = torch.from_numpy(random((2, 5000)))
    found = dynops.log_mel(x, RATE, preset="nemo", log="none", norm_means=False)
    exact = by_pytorch(x.double())
    assert relative_error(found, exact) <= 2 * relative_error(by_pytorch(x), exact)


def test_nemos_defaults_give_way():
    nemo = partial(dynops.log_mel, X, RATE, preset="nemo")
    assert_same_bits(nemo(ddof=1, align_to_window=False), nemo())
    assert_close(nemo(ddof=0), nemo() * (25 / 24) ** 0.5)
    assert_close(nemo(window=np.hanning, n_fft=512), nemo())
    assert nemo(center=False).shape[-1] == (4000 - 512) // 160 + 1


@pytest.mark.parametrize("length", [4000, 3072])  # the second ends with a whole window
def test_gemma_3n(length):
    clips = [clip[:length] for clip in CLIPS]
    expected = transformers.Gemma3nAudioFeatureExtractor()(clips, return_tensors="np")
    x = np.pad(X[:, :length], [(0, 0), (0, -length % 128)])[:, :-1]
    lengths = [min(len(clip), x.shape[1]) for clip in clips]
    found = dynops.log_mel(x, RATE, **GEMMA, lengths=lengths, pad_value="silence")
    assert_close(found.swapaxes(1, 2), expected["input_features"])


@pytest.mark.parametrize(("n_fft", "hop"), vocos.SPECTRA)
def test_vocos_inverse(n_fft, hop):
    spectra, options = vocos.SPECTRA[n_fft, hop], {"window": "hann", "padding": (n_fft - hop) // 2}
    found = dynops.istft(spectra, n_fft, hop, **options)
    assert_close(found, vocos.stored(f"istft {n_fft}"), atol=2e-6)
    stream = dynops.StreamingIstft(n_fft, hop, **options)
    assert_same_bits(in_chunks(stream, spectra, [1, 2, 4]), found)
    short = dynops.istft(spectra[..., :3], n_fft, hop, **options)
    lengths = [short.shape[-1]] * len(spectra)
    assert_same_bits(dynops.istft(spectra, n_fft, hop, **options, lengths=lengths), short)


def test_vocos_padding_under_dask_and_autograd():
    inverse = partial(dynops.istft, n_fft=30, hop_length=7, window="hann", padding=11)
    spectra = vocos.SPECTRA[30, 7]
    assert_same_bits(inverse(da.from_array(spectra, (1, 9, 4))).compute(), inverse(spectra))
    leaf = torch.from_numpy(spectra.astype("complex128")).requires_grad_()
    for lengths in (None, [64, 29]):
        assert torch.autograd.gradcheck(partial(inverse, lengths=lengths), leaf, fast_mode=True)


def test_vocos_features():
    options = {"n_fft": 1024, "hop_length": 256, "n_mels": 100, "power": 1, "padding": 384}
    options |= {"preset": "torchaudio", "log": "ln", "floor": 1e-7}
    assert_close(dynops.log_mel(vocos.SIGNAL, 24_000, **options), vocos.stored("log_mel"))


@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
@pytest.mark.parametrize(("function", "n_fft"), [(dynops.log_mel, 400), (dynops.mfcc, 441)])
def test_the_preemphasis_comes_before_the_padding(function, n_fft, pad_mode):
    compute = partial(function, sample_rate=RATE, n_fft=n_fft, pad_mode=pad_mode)
    y = X - np.float32(0.9) * np.pad(X, [(0, 0), (1, 0)])[:, :-1]
    for x in (X, spread_out(X)):
        assert_same_bits(compute(x, preemphasis=0.9, lengths=LENGTHS), compute(y, lengths=LENGTHS))


@pytest.mark.parametrize("n_fft", [64, 1024])
def test_a_spectrogram_with_padding_and_epsilon(n_fft):
    padded = torch.from_numpy(np.pad(X[0], 20, "reflect"))
    spectra = torch.stft(padded, n_fft, window=torch.ones(n_fft), center=False, return_complex=True)
    found = dynops.spectrogram(X[:2], n_fft, power=1, padding=20, epsilon=0.1, lengths=[4000, 0])
    assert_close(found[0], (spectra.abs() ** 2 + 0.1).sqrt(), atol=2e-5)
    assert not found[1].any()
    compute = partial(dynops.spectrogram, n_fft=n_fft, power=1, padding=20, epsilon=0.1)
    assert_same_bits(compute(da.from_array(X, (2, 700))).compute(), compute(X))


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (dynops.log_mel, {"align_to_window": True}, "only be set with center=False"),
        (dynops.log_mel, {"align_to_window": True, "padding": 3}, "cannot go with padding=3"),
        (dynops.log_mel, {"preemphasis": 97}, "from 0 to 1"),
        (dynops.log_mel, {"preset": "whisper", "preemphasis": 0.9}, "fixes preemphasis"),
        (dynops.mfcc, {"preset": "kaldi", "preemphasis": 0.9}, "called preemphasis_coefficient"),
        (dynops.spectrogram, {"epsilon": 1e-9}, "needs power=1"),
    ],
)
def test_refusals(function, options, words):
    with pytest.raises(dynops.Error, match=words):
        function(X, 400 if function is dynops.spectrogram else RATE, **options)
