"""The fused backward pass: against PyTorch's own, against the composition, and its promises."""

import platform
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import dynops
from dynops import Spec
from dynops.core.spec import spec_of
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.features.torch import filtered_rows, finished
from dynops.ops.audio.framing.torch import live_frames
from dynops.runtime.registry import all_built_in
from tests.support import (
    assert_same_bits,
    four_ulp,
    guarded,
    random,
    relative_error,
    spread_out,
    thorough,
)

OPERATORS = {operator.name: operator for operator in all_built_in()}
MELS = {"sample_rate": 8000, "n_mels": 19}
SHORT = MELS | {"n_fft": 400, "hop_length": 160}


def gradient(function, x, weights=None):
    x = torch.as_tensor(x).clone().requires_grad_()
    y = function(x)
    weights = torch.from_numpy(random(y.shape)) if weights is None else weights
    return torch.autograd.grad(y, x, weights.to(y.dtype))[0]


def by_pytorch(x, n_fft, power, has_filters):
    window = torch.hamming_window(n_fft, dtype=torch.float64).to(x.dtype)
    levels = torch.stft(x, n_fft, window=window, return_complex=True).abs() ** power
    if not has_filters:
        return levels
    filters = dynops.mel_filters(n_fft=n_fft, **MELS, dtype="float64")
    return (torch.from_numpy(filters).to(x.dtype) @ levels).log()


def errors(x, n_fft, power, has_filters):
    """The errors of our gradient and of PyTorch's, in float32."""
    theirs = partial(by_pytorch, n_fft=n_fft, power=power, has_filters=has_filters)
    function = partial(dynops.log_mel, **MELS) if has_filters else dynops.spectrogram
    ours = partial(function, n_fft=n_fft, window="hamming", power=power)
    exact = gradient(theirs, x.astype("float64"))
    return [relative_error(gradient(each, x), exact) for each in (ours, theirs)]


UNLUCKY_ON_ARM = pytest.mark.xfail(
    platform.machine() == "aarch64", reason="2.1 times PyTorch's error, from a bin that is nearly 0"
)


@pytest.mark.parametrize(
    ("n_fft", "power", "has_filters"),
    [
        (400, 2, True),  # it stays in a bundle's lanes
        (400, 1, False),
        pytest.param(2048, 1, True, marks=UNLUCKY_ON_ARM),  # a fold
        (2048, 2, False),
        (75, 1, False),  # an odd length
        *(thorough(n, p, True) for n in (106, 262, 401, 441, 512, 8192) for p in (1, 2, 3)),
    ],
)
def test_the_error_is_at_most_twice_pytorchs(n_fft, power, has_filters):
    ours, theirs = errors(random((3, 9 * n_fft)), n_fft, power, has_filters)
    assert ours <= max(2 * theirs, four_ulp("float32"))


def test_the_gradient_of_magnitudes_usually_errs_as_pytorchs_does():
    """For any one signal, chance decides how the smallest bins round, and so their phases."""
    found = [errors(random((3, 18_432), seed=seed), 2048, 1, True) for seed in range(25)]
    assert np.median([ours / theirs for ours, theirs in found]) < 1.25


KALDI = MELS | {"frame_length": 50, "round_to_power_of_two": False}
CALLS = [
    ("spectrogram", {"n_fft": 400, "power": 1, "epsilon": 9.0, "padding": 700, "pad_mode": "edge"}),
    ("spectrogram", {"n_fft": 400, "hop_length": 450, "win_length": 99, "pad_mode": "circular"}),
    ("log_mel", {"sample_rate": 16_000, "preset": "whisper"}),
    ("log_mel", SHORT | {"preset": "nemo", "pad_value": "silence"}),
    ("log_mel", SHORT | {"preset": "hifigan", "center": True}),
    ("log_mel", SHORT | {"preset": "torchaudio", "normalized": True, "floor": 3e2}),
    ("log_mel", SHORT | {"preemphasis": 0.9, "center": False, "align_to_window": True}),
    ("mfcc", SHORT | {"n_mfcc": 5, "dynamic_range": 1, "norm_means": True, "pad_value": 2}),
    ("fbank", KALDI | {"use_energy": True, "dither": 1, "snip_edges": False}),
    ("fbank", KALDI | {"use_energy": True, "raw_energy": False, "use_log_fbank": False}),
    ("mfcc", KALDI | {"preset": "kaldi", "frame_shift": 70, "snip_edges": False}),
]
each_call = pytest.mark.parametrize(("name", "options"), CALLS)
LENGTHS = [3000, 0, 1201]


def features_of(name, **arguments):
    prototype = OPERATORS[name].prototype
    return resolve(prototype.check(prototype.bind((), arguments)))


@each_call
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_the_composition_has_the_same_values_and_gradients(name, options, lengths):
    x, inputs = torch.from_numpy(random((3, 3000))), {}
    if lengths:
        inputs["lengths"] = torch.tensor(lengths)
        x[torch.arange(3000) >= inputs["lengths"][:, None]] = torch.nan
    specs = {key: Spec(each.shape, each.dtype) for key, each in (inputs | {"x": x}).items()}
    f = features_of(name, **specs, **options)
    ours = partial(getattr(dynops, name), **inputs, **options)

    def theirs(x):
        rows = filtered_rows(f, inputs | {"x": x})
        return finished(f, rows, lengths and live_frames(f.stft, inputs["lengths"], rows))

    for of in (lambda function, x: function(x), gradient):
        # The second clip may be silent, and so have no variance to divide by.
        found, exact = of(ours, x), of(theirs, x.double())
        assert relative_error(found[::2], exact[::2]) < 2e-5
    assert not lengths or not found[x.isnan()].any()


@pytest.mark.parametrize(
    ("name", "options"),
    [*CALLS, ("spectrogram", {"n_fft": 2048, "power": 1}), ("log_mel", MELS | {"n_fft": 2048})],
)
def test_the_same_bits_for_any_threads_strides_and_workspace(name, options):
    x, operator = random((3, 9000)), OPERATORS[f"{name}_gradient"]
    f = features_of(name, x=spec_of(x), **options).up_to_rows
    grad = random((3, f.stft.frames, f.rows) if f.is_by_frame else (3, f.rows, f.stft.frames))

    def run(arrange, threads, at_end=False):
        inputs = arrange(x), *[None] * (len(operator.prototype.inputs) - 2), arrange(grad)
        plan = dynops.plan(operator, *inputs, **options, threads=threads)
        workspace, out = guarded(Spec(plan.workspace_size, "u1"), True), guarded(spec_of(x), at_end)
        workspace[...], out[...] = 0xFF, np.nan
        return plan.run(*inputs, out=out, workspace=workspace)

    def turned(array):
        return array.swapaxes(-1, -2).copy().swapaxes(-1, -2)

    expected = run(np.asarray, 1)
    assert np.isfinite(expected).all()
    for arrange, threads in [(np.asarray, 5), (turned, 2), (spread_out, 3)]:
        assert_same_bits(run(arrange, threads, at_end=True), expected)


def test_kaldis_second_derivative_has_the_same_bits_for_any_threads():
    def second_derivative(threads):
        torch.set_num_threads(threads)
        x = torch.from_numpy(random(20_000)).requires_grad_()
        (first,) = torch.autograd.grad(dynops.fbank(x, **KALDI).sum(), x, create_graph=True)
        return torch.autograd.grad(first, x, torch.from_numpy(random(x.shape, seed=1)))[0]

    usual = torch.get_num_threads()
    try:
        alone = second_derivative(1)
        assert all(torch.equal(second_derivative(threads), alone) for threads in (2, 3, 5, 7) * 3)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("n_fft", [400, 2048])
def test_a_clip_has_the_same_bits_in_any_batch_and_for_a_sum(n_fft):
    x, compute = random((5, 9000)), partial(dynops.log_mel, **MELS, n_fft=n_fft)
    ones = torch.ones(()).expand(compute(x).shape)
    batch = gradient(partial(compute, lengths=[9000, 5000, 7777, 0, 9000]), x, ones)
    alone = gradient(compute, x[2, :7777], torch.ones(compute(x[2, :7777]).shape))
    assert torch.equal(batch[2, :7777], alone)


@pytest.mark.parametrize("n_fft", [400, 2048])
def test_the_gradient_of_magnitudes_does_not_depend_on_their_size(n_fft):
    x, compute = random(3 * n_fft), partial(dynops.spectrogram, n_fft=n_fft, power=1)
    for exponent in (-100, 100):  # their squares are out of range
        assert torch.equal(gradient(compute, np.ldexp(x, exponent)), gradient(compute, x))
    assert not gradient(compute, 0 * x).any()
    assert not gradient(partial(dynops.log_mel, **MELS, n_fft=n_fft, floor=0), 0 * x).any()


def test_equal_peaks_share_the_gradient_of_what_the_clamp_raised():
    x = torch.from_numpy(np.tile(random(160), 9))  # every frame is the same
    compute = partial(dynops.log_mel, **SHORT, center=False)

    def clamped(x):
        return (logs := compute(x)).clamp(min=logs.amax() - 0.5)

    ours, expected = partial(compute, dynamic_range=0.5), gradient(clamped, x)
    y, pull_back = torch.func.vjp(ours, x)
    batched = torch.vmap(pull_back)(torch.from_numpy(random((1, *y.shape))))[0][0]
    assert_close((gradient(ours, x), batched), (expected, expected))


class Results(TorchDispatchMode):
    """Notes each tensor that an operation makes."""

    def __enter__(self):
        self.made = []
        return super().__enter__()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        found = function(*arguments, **(keywords or {}))
        self.made += [found] * torch.is_tensor(found)
        return found


@each_call
def test_no_spectra_are_stored(name, options):
    with Results() as results:
        gradient(partial(getattr(dynops, name), **options), random(3000))
    assert results.made
    assert not any(x.is_complex() for x in results.made)


def test_the_workspace_does_not_grow_with_the_signal():
    def workspace(hops):
        inputs = Spec(160 * hops, "float32"), None, None, None, Spec((19, hops + 1), "float32")
        return dynops.plan(
            OPERATORS["log_mel_gradient"], *inputs, **SHORT, threads=1
        ).workspace_size

    assert workspace(20) == workspace(20_000)


def test_one_long_clip_does_not_pad_the_short_ones():
    lengths = [*range(400, 460), 60_000, 900, 25_000]
    clips = [torch.from_numpy(random(n)).requires_grad_() for n in lengths]
    compute = partial(dynops.log_mel, **SHORT)
    with Results() as results:
        found = torch.autograd.grad(sum(y.sum() for y in compute(dynops.Clips(clips))), clips)
    assert max(x.numel() for x in results.made) <= 2 * sum(lengths)
    for grad, clip in zip(found, clips, strict=True):
        assert torch.equal(grad, *torch.autograd.grad(compute(clip).sum(), clip))


def test_features_may_be_masked_in_place_and_pulled_back_later():
    x, compute = torch.from_numpy(random(900)), partial(dynops.spectrogram, n_fft=400, power=1)
    y, pull_back = torch.func.vjp(lambda x: compute(x).mul_(2), x)
    assert torch.equal(*pull_back(torch.ones_like(y)), gradient(compute, x, torch.full_like(y, 2)))


@pytest.mark.parametrize(
    ("dtype", "options"), [("complex128", {}), ("float64", {"onesided": False})]
)
def test_both_sides_of_a_spectrogram(dtype, options):
    window, x = torch.ones(8, dtype=torch.float64), random(30, dtype)
    theirs = partial(torch.stft, n_fft=8, window=window, return_complex=True, **options)
    found = gradient(partial(dynops.spectrogram, n_fft=8, power=1, **options), x)
    assert_close(found, gradient(lambda x: theirs(x).abs(), x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_a_learned_window_under_compilation():
    def loss(x, window):
        return dynops.log_mel(x, **SHORT, window=window, dynamic_range=2).sin().sum()

    leaves = [torch.from_numpy(random(n)).requires_grad_() for n in (900, 400)]
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(f(*leaves), leaves) for f in (compiled, loss)))
