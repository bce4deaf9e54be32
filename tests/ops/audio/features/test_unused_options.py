"""An option is held to its range only in a call that uses it."""

import math

import dask.array as da
import numpy as np
import pytest
import torch

import dynops
from tests.support import assert_same_bits, random

X, RATE = random(2000), {"sample_rate": 16_000}
KALDI = RATE | {"preset": "kaldi"}
# The function, its other options, the unused one, and what would make the call use it.
UNUSED = [
    ("fbank", RATE, {"blackman_coeff": 2.0}, {"window_type": "blackman"}),
    ("mfcc", KALDI, {"blackman_coeff": math.nan}, {"window_type": "blackman"}),
    ("fbank", RATE, {"seed": -1}, {"dither": 1}),
    ("fbank", RATE, {"energy_floor": -1.0}, {"use_energy": True}),
    ("mfcc", KALDI | {"use_energy": False}, {"energy_floor": -1.0}, {"use_energy": None}),
    ("fbank", RATE | {"norm_means": True}, {"ddof": 2}, {"norm_vars": True}),
    ("log_mel", RATE | {"log": "none"}, {"floor": -1.0}, {"log": "db"}),
    ("mfcc", RATE | {"log": "none"}, {"offset": -1.0}, {"log": "ln"}),
    ("log_mel", RATE | {"center": False}, {"pad_mode": "mean"}, {"padding": 9}),
    ("stft", {"n_fft": 64, "center": False}, {"pad_mode": "mean"}, {"center": True}),
]


@pytest.mark.parametrize(("name", "options", "unused", "use"), UNUSED)
def test_it_changes_nothing_until_it_is_used(name, options, unused, use):
    function, every = getattr(dynops, name), options | unused
    expected = function(X, **options)
    assert_same_bits(function(X, **every), expected)
    assert_same_bits(dynops.plan(name, X, **every).run(X), expected)
    assert_same_bits(function(da.from_array(X, 700), **every).compute(), expected)
    assert_same_bits(function(dynops.Clips([X]), **every)[0], expected)
    batched = torch.vmap(lambda x: function(x, **every))(torch.from_numpy(X)[None])
    assert_same_bits(batched[0].numpy(), expected)
    with pytest.raises(ValueError, match=f"{next(iter(unused))}=.* must be"):
        function(X, **every | use)


def test_its_type_is_still_checked():
    with pytest.raises(TypeError, match="must be a real number"):
        dynops.fbank(X, **RATE, blackman_coeff="0.42")


def test_a_stream_takes_them_too():
    stream = dynops.StreamingFbank(**RATE, blackman_coeff=2.0, lengths=None, pad_value=None)
    assert_same_bits(stream.push(X), dynops.fbank(X, **RATE))


def test_whisper_takes_the_values_that_it_has_anyway():
    same = {"win_length": 400, "f_max": 8000, "padding": 200, "epsilon": 0, "preset": "whisper"}
    expected = dynops.log_mel(X, **RATE, preset="whisper")
    assert_same_bits(dynops.log_mel(X, **RATE, **same), expected)
    assert_same_bits(dynops.log_mel(da.from_array(X, 700), **RATE, **same).compute(), expected)
    with pytest.raises(dynops.Error, match="fixes f_max"):
        dynops.log_mel(X, **RATE, preset="whisper", f_max=7600)


def test_a_presets_epsilon_does_not_forbid_another_power():
    options = RATE | {"preset": "hifigan", "power": 2}
    np.testing.assert_array_equal(
        dynops.log_mel(X, **options), dynops.log_mel(X, **options, epsilon=0)
    )
