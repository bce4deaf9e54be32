"""Clips of unequal length: as a list, padded, and followed by silence."""

import functools

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops import Clips
from dynops.core.spec import spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.runtime.registry import find_operator
from tests.support import assert_same_bits, random, spread_out

RATE = {"sample_rate": 16_000}
FEATURES = {
    "whisper": functools.partial(dynops.log_mel, **RATE, preset="whisper"),
    "hifigan, centred": functools.partial(
        dynops.log_mel, **RATE, preset="hifigan", n_fft=256, hop_length=99, n_mels=20, center=True
    ),
    "torchaudio": functools.partial(
        dynops.log_mel, **RATE, preset="torchaudio", n_mels=20, normalized=True
    ),
    "hifigan": functools.partial(dynops.log_mel, **RATE, preset="hifigan", n_fft=512, n_mels=20),
    "circular": functools.partial(dynops.log_mel, **RATE, pad_mode="circular", norm_vars=True),
    "nemo": functools.partial(dynops.log_mel, **RATE, preset="nemo", pad_mode="reflect"),
    "emphasis": functools.partial(dynops.log_mel, **RATE, preemphasis=0.9),
    "aligned": functools.partial(
        dynops.log_mel, **RATE, preemphasis=0.9, win_length=199, center=False, align_to_window=True
    ),
    "edge": functools.partial(dynops.log_mel, **RATE, pad_mode="edge", hop_length=500),
    "fbank": functools.partial(dynops.fbank, **RATE, snip_edges=False, use_energy=True),
    "cmvn": functools.partial(dynops.fbank, **RATE, norm_vars=True),
    "mfcc": functools.partial(dynops.mfcc, **RATE, log="db", dynamic_range=15),
    "kaldi": functools.partial(
        dynops.mfcc, **RATE, preset="kaldi", frame_shift=40, snip_edges=False
    ),
}
BY_FRAME = {"fbank", "cmvn", "kaldi"}
EVERY = FEATURES | {
    "stft": functools.partial(dynops.stft, n_fft=400, hop_length=160, window="hann"),
    "parts": functools.partial(dynops.stft, n_fft=64, window=random(64), return_complex=False),
    "power": functools.partial(dynops.spectrogram, n_fft=512, power=1),
    "softened": functools.partial(dynops.spectrogram, n_fft=512, power=1, epsilon=9, padding=99),
    "dither": functools.partial(dynops.fbank, **RATE, dither=1, seed=5),
}
X = random((7, 6000)) * np.linspace(1, 0, 6000, dtype="float32") ** 4
LENGTHS = st.lists(
    st.integers(400, 6000) | st.sampled_from([5840, 5999, 6000]), min_size=1, max_size=7
)


def frames_last(name, result):
    return result.swapaxes(-1, -2) if name in BY_FRAME else result


@pytest.mark.parametrize("name", EVERY)
@settings(max_examples=12)
@given(LENGTHS, st.sampled_from([1, 3]))
def test_each_clip_gets_its_own_bits(name, lengths, threads):
    dynops.set_num_threads(threads)
    clips = [x[:n].copy() for x, n in zip(X, lengths, strict=False)]
    clips[0] = spread_out(clips[0])
    found = EVERY[name](Clips(clips))
    assert type(found) is list
    for result, clip in zip(found, clips, strict=True):
        assert_same_bits(result, EVERY[name](clip))


@pytest.mark.parametrize("name", ["stft", "parts", "whisper", "fbank"])
@pytest.mark.parametrize(
    "kind", [np.array, torch.tensor, lambda x: torch.tensor(x).requires_grad_(), da.from_array]
)
def test_channels_and_kinds_of_array(name, kind):
    clips = [X[:2, :900], X[2, :3000], X[:6, :500].reshape(2, 3, 500)]
    for result, clip in zip(EVERY[name](Clips(map(kind, clips))), clips, strict=True):
        assert type(result) is type(kind(clip))
        assert_same_bits(
            np.asarray(result.detach() if torch.is_tensor(result) else result), EVERY[name](clip)
        )


def test_gradients_reach_each_clip():
    clips = [
        torch.tensor(X[n, :length], requires_grad=True) for n, length in enumerate([700, 2000])
    ]
    found = torch.autograd.grad(sum(y.sum() for y in FEATURES["fbank"](Clips(clips))), clips)
    for grad, clip in zip(found, clips, strict=True):
        torch.testing.assert_close(grad, *torch.autograd.grad(FEATURES["fbank"](clip).sum(), clip))


def test_the_reference_takes_a_batch_of_no_signals_with_no_samples():
    x, operator = np.zeros((0, 0), "float32"), find_operator("stft")
    call = operator.prototype.check(operator.prototype.bind([spec_of(x)], {"n_fft": 8}))
    (exact,) = exact_results(operator, call, {"x": x})
    assert exact.shape == dynops.stft(x, 8).shape == (0, 5, 1)


def test_empty_clips():
    assert dynops.stft(Clips([]), 8) == []
    assert [y.shape for y in dynops.stft(Clips([X[0, :0], X[0, :9]]), 8)] == [(5, 0), (5, 5)]
    assert [y.shape for y in dynops.stft(Clips([X[0, :0]]), 8)] == [(5, 0)]
    assert [y.shape for y in dynops.fbank(Clips([X[0, :399], X[:0]]), 16_000)] == [
        (0, 23),
        (0, 36, 23),
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dynops.stft(Clips([X[0], X[0, :3]]), 8), "clip 1 has 3 samples"),
        (lambda: dynops.stft(Clips([X[0], X[0].astype("f8")]), 8), "clip 1 is float64"),
        (lambda: dynops.stft(Clips([X[0].astype("i2")]), 8), "dtype int16"),
        (lambda: dynops.stft(Clips(X), 8, lengths=[9] * 7), "not for Clips"),
        (lambda: dynops.stft(Clips(X), 8, out=X), "out= cannot"),
        (lambda: dynops.log_mel(Clips(X), 8000, pad_value="silence"), "not for Clips"),
        (lambda: dynops.logdet(Clips(X)), "takes no Clips"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(dynops.Error, match=words):
        call()


def poisoned(lengths, value):
    return np.where(
        np.arange(6000) < np.array(lengths)[:, None], X[: len(lengths)], np.float32(value)
    )


@pytest.mark.parametrize("name", FEATURES)
@settings(max_examples=12)
@given(LENGTHS, st.sampled_from([0, 1, 150]), st.sampled_from("CF"))
def test_silence_is_zeros_up_to_the_end(name, lengths, first, order):
    lengths = [first, *lengths[1:]] if len(lengths) > 1 else lengths
    expected = FEATURES[name](poisoned(lengths, 0))
    out = np.empty_like(expected, order=order)
    FEATURES[name](poisoned(lengths, np.nan), lengths=lengths, pad_value="silence", out=out)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("name", FEATURES)
def test_a_number_fills_the_rest(name):
    lengths = [6000, 0, 777, 3001]
    found = frames_last(
        name, FEATURES[name](poisoned(lengths, np.nan), lengths=lengths, pad_value=-7)
    )
    for result, x, length in zip(found, X, lengths, strict=False):
        alone = frames_last(name, FEATURES[name](x[:length])) if length else result[:, :0]
        assert_same_bits(result[:, : alone.shape[1]], alone)
        assert (result[:, alone.shape[1] :] == -7).all()


@pytest.mark.parametrize("name", [*FEATURES, "dither"])
@pytest.mark.parametrize("chunks", [(1, 700), (2, 150)])
def test_dask(name, chunks):
    x = X[:2, :3000]
    assert_same_bits(EVERY[name](da.from_array(x, chunks)).compute(), EVERY[name](x))
    options = {"lengths": [3000, 800], "pad_value": 1.5}
    assert_same_bits(
        EVERY[name](da.from_array(x, chunks), **options).compute(), EVERY[name](x, **options)
    )


SMALL = {"sample_rate": 1000, "n_mels": 4}
SHORT = SMALL | {"n_fft": 32, "hop_length": 10}


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (dynops.fbank, SMALL | {"use_energy": True, "dither": 0.1, "use_power": False}),
        (
            dynops.fbank,
            SMALL
            | {"use_energy": True, "raw_energy": False, "htk_compat": True, "norm_vars": True},
        ),
        (dynops.fbank, SMALL | {"snip_edges": False, "frame_shift": 30, "use_log_fbank": False}),
        (
            dynops.mfcc,
            SMALL | {"preset": "kaldi", "n_mfcc": 3, "snip_edges": False, "norm_means": True},
        ),
        (dynops.mfcc, SHORT | {"n_mfcc": 3, "dynamic_range": 1.5, "norm_vars": True, "ddof": 1}),
        (dynops.log_mel, SHORT | {"preset": "hifigan", "center": True}),
        (dynops.log_mel, SHORT | {"preset": "torchaudio", "normalized": True}),
        (dynops.log_mel, SHORT | {"preset": "nemo", "win_length": 20}),
        (dynops.log_mel, SHORT | {"preset": "hifigan", "norm_vars": True, "norm_means": False}),
    ],
)
@pytest.mark.parametrize("batch", [{}, {"pad_value": 2.0}, {"pad_value": "silence"}])
def test_gradients(function, options, batch):
    x = torch.from_numpy(random((2, 100), "float64")).requires_grad_()
    options = options | batch | ({"lengths": [100, 57]} if batch else {})
    if batch.get("pad_value") == "silence":
        options.pop("dither", None)
    compute = functools.partial(function, **options)
    assert torch.autograd.gradcheck(compute, x, fast_mode=True)
    if not batch:
        assert torch.autograd.gradgradcheck(compute, x, fast_mode=True)


def test_one_graph_for_all_lengths():
    def step(x, lengths):
        options = {"lengths": lengths, "pad_value": "silence"}
        mels = dynops.log_mel(x, **SHORT, window=("kaiser", 8), mel_norm="slaney", **options)
        return mels.sum() + dynops.fbank(x, **SMALL, lengths=lengths, pad_value=-1.5).sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in (100, 131):
            inputs = torch.randn(2, length, requires_grad=True), torch.tensor([length, 60])
            found, expected = (torch.autograd.grad(f(*inputs), inputs[0]) for f in (compiled, step))
            torch.testing.assert_close(found, expected)


def test_parts_and_joins_of_clips_are_clips():
    clips = dynops.Clips(random(n) for n in (900, 900, 500))
    for made, frames in (
        (clips[:2], [4, 4]),
        (clips[2:] + clips[:1], [1, 4]),
        (clips.copy(), [4, 4, 1]),
    ):
        found = dynops.fbank(made, 16_000)
        assert (type(found), [*map(len, found)]) == (list, frames)


def test_a_clip_with_its_channels_last_is_refused():
    with pytest.raises(dynops.Error, match="clip 1 of shape"):
        dynops.fbank(dynops.Clips([random(900), random((4000, 2))]), 16_000)


def test_a_plain_ragged_list_is_pointed_to_clips():
    with pytest.raises(TypeError, match=r"fbank: x .* pass dynops\.Clips\(x\)"):
        dynops.fbank([np.ones(900, "float32"), np.ones(800, "float32")], 16_000)
