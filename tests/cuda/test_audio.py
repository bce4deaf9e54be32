import numpy as np
import pytest
import torch

import dynops
from dynops.kit.verify.calls import spread_out
from dynops.ops.fourier.cuda import passes
from tests.cuda.support import BACKEND, check, on_gpu, run, tensor
from tests.support import assert_same_bits, random

slow = pytest.mark.slow

# One radix, two, three, odd ones, and Bluestein's. The longest go through the workspace.
LENGTHS = [16, *(pytest.param(n, marks=slow) for n in (1, 2, 15, 37, 150, 400, 512))]
LONG = [4, 6, 50, 62, 64, 401, 441, 1000, 1024, 2048, 3000, 4096, 8192, 16384]
LONG += [8402, 10007, 40_000, 3**10, 65536, 1 << 20]
every_length = pytest.mark.parametrize("n_fft", [*LENGTHS, *map(on_gpu, LONG)])


@every_length
def test_stft(n_fft):
    check("stft", random((2, 2 * n_fft)), "hamming", n_fft=n_fft, hop_length=n_fft // 2 + 1)


@every_length
def test_istft(n_fft):
    spectra = random((2, 5, n_fft // 2 + 1), "complex64").swapaxes(-1, -2)
    check("istft", spectra, "hamming", n_fft=n_fft, hop_length=n_fft // 2 + 1)


@slow
@pytest.mark.parametrize(
    ("dtype", "window", "n_fft"),
    [
        ("float16", "float64", 64),
        ("float64", "float32", 60),
        ("complex64", "float32", 24),
        ("float32", "complex64", 24),
        ("complex128", "complex128", 19),
        on_gpu("float64", "float64", 2053),
        ("bfloat16", "bfloat16", 40),
        on_gpu("float64", "float64", 2048),
        on_gpu("complex64", "complex64", 4096),
    ],
)
def test_stft_dtypes(dtype, window, n_fft):
    x, weights = random(n_fft + 9, dtype), random(n_fft - 3, window, 1)
    check("stft", x, weights, n_fft=n_fft, win_length=n_fft - 3, center=False, normalized=True)


@slow
@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
def test_padding_and_lengths(pad_mode):
    x, lengths = random((4, 700)), np.array([700, 33, 0, 411])
    check("stft", x, "hann", lengths, n_fft=64, hop_length=7, pad_mode=pad_mode, onesided=False)


@slow
@pytest.mark.parametrize(
    ("n_fft", "dtype"),
    [
        *((n_fft, "float64") for n_fft in (9000, 3**8, 4106)),  # packed, odd, and Bluestein's
        *((n_fft, "float32") for n_fft in (1 << 15, 3**8, 4106)),
    ],
)
def test_one_frame_through_the_workspace_and_back(n_fft, dtype):
    x, options = random(n_fft, dtype), {"n_fft": n_fft, "center": False}
    assert "strategy passes" in repr(dynops.plan("stft", x, **options, device="cuda"))
    check("istft", check("stft", x, "hamming", onesided=False, **options), **options)


def test_frames_go_through_the_workspace_in_chunks(monkeypatch):
    x, options = random((2, 300)), {"n_fft": 74, "hop_length": 50, "strategy": "dft"}
    whole = check("stft", x, "hamming", **options)
    monkeypatch.setattr(passes, "CHUNK_BYTES", 3 * 128 * 8)  # three of the frames, when padded
    assert "5 launches" in dynops.plan("stft", x, "hamming", **options, device="cuda").explain()
    assert_same_bits(run("stft", x, "hamming", **options), whole)


@slow
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
@pytest.mark.parametrize("strategy", ["fft", "dft"])
@pytest.mark.parametrize("n_fft", [4, 3])  # real frames are packed if their length is even
def test_each_way_to_read_samples(n_fft, strategy, dtype):
    check("stft", random((2, 300), dtype), "hamming", n_fft=n_fft, strategy=strategy)


@slow
def test_a_frame_has_the_same_bits_in_any_tile_and_layout():
    x, options = random((3, 900)), {"n_fft": 64, "hop_length": 5, "center": False}
    whole = run("stft", x, "hann", **options)
    assert_same_bits(run("stft", x[1, 15:200], "hann", **options), whole[1, :, 3:28])
    assert_same_bits(run("stft", np.asfortranarray(x), "hann", **options), whole)


def test_known_spectra():
    x = np.arange(1, 9, dtype="float32")
    spectra = run("stft", x, "hann", n_fft=4, hop_length=2, center=False, return_complex=False)
    assert spectra[:, 0].tolist() == [[6, 0], [-3, 1], [0, 0]]


@slow
@pytest.mark.parametrize("power", [2.0, 1.0, 0.6])
def test_spectrogram(power):
    check("spectrogram", random((2, 300)), "hann", n_fft=64, power=power)


@slow
def test_epsilon_stays_out_of_the_frames_past_a_clip():
    options = {"n_fft": 64, "power": 1.0, "epsilon": 9.0, "padding": 5}
    check("spectrogram", random((2, 300)), "hann", np.array([300, 99]), **options)


@slow
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_magnitudes_whose_squares_do_not_fit(scale):
    check("spectrogram", random(300) * np.float32(scale), "hann", n_fft=64, power=1.0)


@slow
def test_whisper_features_of_unequal_clips():
    x, lengths = random((3, 2900)), np.array([2900, 1000, 2900])
    x[2] = 0
    features = check("log_mel", x, None, lengths, sample_rate=16_000, preset="whisper")
    assert np.allclose(features[2], -1.5, rtol=2e-7, atol=0)


@slow
def test_one_nan_reaches_the_whole_of_its_clip_through_whispers_peak():
    x = random((2, 2900))
    x[0, 2000] = np.nan
    features = run("log_mel", x, None, np.array([2900, 2900]), sample_rate=16_000, preset="whisper")
    assert np.isnan(features[0]).all()
    assert np.isfinite(features[1]).all()


@slow
@pytest.mark.parametrize(
    ("n_fft", "dtype"), [(64, "float32"), (8640, "float64"), (3**8, "float32")]
)
def test_own_filters(n_fft, dtype):
    filters = np.triu(np.tril(abs(random((35, n_fft // 2 + 1))), 9))
    x = random(n_fft + 40, dtype)
    check("log_mel", x, None, None, filters, sample_rate=1, n_fft=n_fft, center=False, log="none")


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"hop_length": 3, "length": 900},
        {"hop_length": 17, "center": False, "normalized": True},
        {"win_length": 40, "hop_length": 20, "length": 99},
        {"return_complex": True},
        {"hop_length": 16, "padding": 24},
    ],
)
def test_istft_options(options):
    check("istft", random((2, 64, 90), "complex64"), "hamming", n_fft=64, **options)


@slow
def test_istft_has_the_same_bits_in_any_batch():
    spectra = random((5, 33, 150), "complex64")
    whole = run("istft", spectra, "hann", n_fft=64)
    assert_same_bits(run("istft", spectra[3], "hann", n_fft=64), whole[3])


@slow
@pytest.mark.parametrize(
    ("n_fft", "dtype"),
    [
        (1, "float32"),
        (400, "float32"),
        (31 * 33, "complex64"),
        (74, "float64"),  # Bluestein's
        on_gpu(65536, "float32"),
        on_gpu(10007, "float32"),
    ],
)
def test_the_dft_by_matrices(n_fft, dtype):
    check(
        "stft", random((2, n_fft + 9), dtype), "hamming", n_fft=n_fft, center=False, strategy="dft"
    )


@slow
@pytest.mark.parametrize(
    ("n_fft", "hop", "window", "options"),
    [
        (16, 5, "float32", {}),
        (16, 16, None, {"normalized": True}),
        (15, 40, "float64", {}),
        (37, 9, "float32", {}),
        (20, 3, "complex64", {"return_complex": True}),
        (20, 3, "complex64", {}),
        (4106, 3000, "float64", {}),
        (3**8, 3000, "float64", {}),
        (4100, 3000, "complex128", {"return_complex": True}),
    ],
)
def test_the_adjoint(n_fft, hop, window, options):
    bins, dtype = (
        n_fft if "complex" in str(window) else n_fft // 2 + 1,
        f"complex{64 << (n_fft > 99)}",
    )
    spectra = random((bins, 2) if n_fft > 99 else (2, bins, 9), dtype)
    weights = window and random(n_fft, window, 1)
    check("stft_adjoint", spectra, weights, n_fft=n_fft, hop_length=hop, **options)


@slow
@pytest.mark.parametrize("return_complex", [False, True])
def test_istft_with_a_complex_window(return_complex):
    spectra, window = random((2, 21, 9), "complex64"), random(21, "complex64", 1)
    check("istft", spectra, window, n_fft=21, return_complex=return_complex)


@slow
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("stft", (2, 3, 90), "float32", {"onesided": False}),
        ("stft", (2, 3, 90), "float32", {"return_complex": False}),
        ("spectrogram", (90,), "float32", {}),
        ("log_mel", (2, 2, 90), "float32", {"sample_rate": 100, "n_mels": 5}),
        ("istft", (2, 3, 17, 6), "complex64", {}),
    ],
)
def test_any_strides_give_the_same_bits(name, shape, dtype, options):
    x = random(shape, dtype)
    strided = run(name, spread_out(x, BACKEND), n_fft=32, strided=True, **options)
    assert_same_bits(strided, run(name, x, n_fft=32, **options))


MELS = {"sample_rate": 8000, "n_mels": 10}
LIKE_GEMMA = {"center": False, "align_to_window": True, "preemphasis": 0.97}
UNEQUAL = np.array([1000, 0, 450])


@slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log_mel", {"preset": "hifigan", "n_fft": 64, "hop_length": 40, "norm_vars": True}),
        ("log_mel", {"preset": "hifigan", "n_fft": 64, "hop_length": 40, "center": True}),
        ("log_mel", {"preset": "torchaudio", "n_fft": 64, "normalized": True}),
        ("log_mel", {"preset": "nemo", "n_fft": 64, "win_length": 50, "hop_length": 40, "ddof": 0}),
        ("log_mel", {"n_fft": 64, "win_length": 32, "hop_length": 40, **LIKE_GEMMA}),
        ("mfcc", {"n_fft": 64, "hop_length": 40, "n_mfcc": 5, "dynamic_range": 2}),
        ("fbank", {"frame_shift": 20, "snip_edges": False, "use_energy": True}),
        ("mfcc", {"frame_shift": 20, "preset": "kaldi", "n_mfcc": 5, "raw_energy": False}),
    ],
)
@pytest.mark.parametrize("pad_value", [-3, "silence"])
def test_features_of_unequal_clips(name, options, pad_value):
    x, options = random((3, 1000), "float64"), MELS | options | {"pad_value": pad_value}
    found = run(name, x, *[None] * (name != "fbank"), UNEQUAL, **options)
    expected = getattr(dynops, name)(x, lengths=UNEQUAL, **options)
    live = slice(None, None, 2 if options.keys() & {"norm_vars", "ddof"} else 1)  # no silent clip
    np.testing.assert_allclose(found[live], expected[live], atol=1e-11)


@slow
@pytest.mark.parametrize("n_fft", [64, 8640])  # fused, and through the workspace
@pytest.mark.parametrize(
    "options", [{"preset": "torchaudio", "normalized": True}, {"preset": "hifigan", "center": True}]
)
def test_a_presets_own_conventions_with_a_window_array(n_fft, options):
    x, window = random(n_fft, "float64"), abs(random(n_fft - 3, "float64", 1))
    options = MELS | options | {"n_fft": n_fft, "win_length": n_fft - 3, "hop_length": n_fft - 9}
    expected = dynops.log_mel(x, window=window, **options)
    np.testing.assert_allclose(run("log_mel", x, window, **options), expected, atol=1e-11)


@slow
@pytest.mark.parametrize("n_fft", [64, 2 * 67])
@pytest.mark.parametrize("window", ["hamming", "an array"])
def test_the_inverse_of_unequal_clips(n_fft, window):
    spectra = random((3, n_fft // 2 + 1, 34), "complex64")
    window = window if window == "hamming" else np.hamming(n_fft)
    check("istft", spectra, window, UNEQUAL, n_fft=n_fft, hop_length=30, length=1005)


@slow
@pytest.mark.parametrize("dtype", ["int16", "float16", "bfloat16", "float32"])
def test_kaldis_features_in_single_precision(dtype):
    options = {"frame_length": 4, "frame_shift": 2, "dither": 1.0, "use_energy": True}
    check("fbank", random((2, 300), dtype), sample_rate=8000, n_mels=6, **options)


@slow
@pytest.mark.parametrize("n_fft", [16, 19])  # packed, and Bluestein's
def test_istft_in_double_precision(n_fft):
    check("istft", random((2, n_fft // 2 + 1, 9), "complex128"), "hamming", n_fft=n_fft)


@slow
@pytest.mark.usefixtures("tensors_are_on_gpu")
def test_clips():
    clips = [tensor(300), tensor((2, 411), seed=1)]
    for found, clip in zip(dynops.fbank(dynops.Clips(clips), **MELS), clips, strict=True):
        assert found.device == clip.device
        assert torch.equal(found, dynops.fbank(clip, **MELS))


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"pad_mode": "reflect", "preemphasis": 0.9, "pad_value": "silence"},
        {"pad_mode": "replicate", "padding": 200},
        {"pad_mode": "circular", "hop_length": 19},
        {"preset": "hifigan", "center": True, "power": 2.0},
        {"win_length": 9, **LIKE_GEMMA},
    ],
)
def test_gradients_through_the_padding(options):
    options = {"sample_rate": 100, "n_mels": 3, "n_fft": 16, "hop_length": 5} | options
    x, lengths = random((3, 1000), "float64"), UNEQUAL
    grad = random(dynops.log_mel(x, **options).shape, "float64", 1)
    check("log_mel_gradient", x, None, lengths, None, grad, **options)


@slow
def test_the_gradient_of_frames_that_go_through_the_workspace():
    x, grad = random(9020, "float64"), random((4501, 3), "float64", 1)
    options = {"n_fft": 9000, "hop_length": 9, "center": False, "normalized": True}
    check("spectrogram_gradient", x, "hamming", None, grad, **options)
