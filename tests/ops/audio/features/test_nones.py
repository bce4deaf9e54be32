"""A None that other libraries read differently is refused. Any other means the default."""

import dask.array as da
import pytest
import torch

import dynops
from tests.support import assert_same_bits, random

X, RATE = random(4000), 22_050
WAYS_IN = {
    "array": lambda name, **options: getattr(dynops, name)(X, RATE, **options),
    "clips": lambda name, **options: getattr(dynops, name)(dynops.Clips([X]), RATE, **options),
    "dask": lambda name, **options: getattr(dynops, name)(da.from_array(X), RATE, **options),
    "plan": lambda name, **options: dynops.plan(name, X, sample_rate=RATE, **options),
    "gradient": lambda name, **options: getattr(dynops, name)(
        torch.tensor(X, requires_grad=True), RATE, **options
    ),
}
AMBIGUOUS = [
    *(
        (name, preset, argument, way_out)
        for name in ("log_mel", "mfcc")
        for preset, argument, way_out in [
            (None, "window", "boxcar"),
            (None, "power", "stft"),
            (None, "mel_norm", "mel_norm=False"),
            (None, "log", "log='none'"),
            ("librosa", "mel_norm", "mel_norm=False"),
            ("librosa", "dynamic_range", "math.inf"),
        ]
    ),
    ("log_mel", "hifigan", "f_max", "sample_rate / 2"),
    ("log_mel", "whisper", "dynamic_range", "always"),
    ("mfcc", "torchaudio", "dynamic_range", "math.inf"),
]


@pytest.mark.parametrize(("name", "preset", "argument", "way_out"), AMBIGUOUS)
def test_an_ambiguous_none_is_refused_by_every_way_in(name, preset, argument, way_out):
    ways = [*WAYS_IN.values()]
    if name == "log_mel":
        ways.append(lambda _, **options: dynops.StreamingLogMel(RATE, **options))
    for call in ways:
        with pytest.raises(dynops.Error, match=f"{argument}=None is ambiguous.*{way_out}"):
            call(name, preset=preset, **{argument: None})


def test_a_warm_call_refuses_it_too():
    dynops.spectrogram(X, 64)
    with pytest.raises(dynops.Error, match="spectrogram: power=None is ambiguous"):
        dynops.spectrogram(X, 64, power=None)


@pytest.mark.parametrize(
    ("function", "options", "nones"),
    [
        (dynops.log_mel, {}, "preset n_fft hop_length win_length f_max dynamic_range floor center"),
        (dynops.log_mel, {"preset": "whisper"}, "window power mel_norm log f_max"),
        (dynops.log_mel, {"preset": "librosa"}, "window power log f_max"),
        (dynops.log_mel, {"preset": "librosa", "log": "none"}, "dynamic_range"),
        (dynops.log_mel, {"preset": "torchaudio", "n_mels": 40}, "mel_norm f_max dynamic_range"),
        (dynops.log_mel, {"preset": "hifigan"}, "window mel_norm dynamic_range"),
        (dynops.mfcc, {"preset": "kaldi"}, "window power mel_norm log f_max dynamic_range"),
    ],
)
def test_any_other_none_is_the_default(function, options, nones):
    found = function(X, 16_000, **options, **dict.fromkeys(nones.split()))
    assert_same_bits(found, function(X, 16_000, **options))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_a_compiled_function_tells_them_apart():
    def plain(x):
        return dynops.log_mel(x, RATE, preset="librosa", window=None, dynamic_range=20, f_max=None)

    def ambiguous(x):
        return dynops.log_mel(x, RATE, mel_norm=None)

    x = torch.from_numpy(X)
    assert torch.equal(torch.compile(plain, fullgraph=True, backend="eager")(x), plain(x))
    with pytest.raises(dynops.Error, match="mel_norm=None is ambiguous"):
        torch.compile(ambiguous, backend="eager")(x)
