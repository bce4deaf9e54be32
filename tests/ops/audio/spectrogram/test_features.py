import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynops
from tests.ops.audio.spectrogram.librosa_results import DESIGN, FRAMES, SCALES, from_librosa
from tests.support import assert_same_bits, four_ulp, random, relative_error

X = random((2, 8000)) / 10


def test_halves_do_not_overflow():
    result = dynops.spectrogram(np.ones(1024, "float16"), 1024, center=False)
    assert (result.dtype, result[0, 0]) == (np.float32, 1048576)


@pytest.mark.parametrize("power", [1, 2, 0.3])
@pytest.mark.parametrize("n_fft", [1, 15, 74, 400, 401, 2018, 2048])
def test_each_method_against_pytorch(n_fft, power):
    def with_torch(x):
        window = torch.hamming_window(n_fft, dtype=x.dtype)
        return (torch.stft(x, n_fft, 99, window=window, return_complex=True).abs() ** power).numpy()

    exact, x = with_torch(torch.from_numpy(X).double()), torch.from_numpy(X)
    allowed = max(2 * relative_error(with_torch(x), exact), four_ulp("f4"))
    assert (
        relative_error(dynops.spectrogram(X, n_fft, 99, window="hamming", power=power), exact)
        <= allowed
    )


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_a_magnitude_whose_square_is_out_of_range(scale):
    expected = dynops.spectrogram(X, 64, power=1) * scale
    np.testing.assert_allclose(dynops.spectrogram(X * scale, 64, power=1), expected, rtol=1e-6)


@pytest.mark.parametrize(("scale", "norm"), SCALES)
@pytest.mark.parametrize(("rate", "n_fft"), FRAMES)
def test_the_filters_are_librosas(scale, norm, rate, n_fft):
    filters = from_librosa(f"filters {scale} {n_fft}")
    exact = filters @ abs(dynops.stft(X.astype(float), n_fft, window="hann")) ** 2
    design = DESIGN | {"mel_scale": scale, "mel_norm": norm}
    for options in (design, {"filters": filters}):
        assert relative_error(
            dynops.log_mel(X, rate, n_fft=n_fft, log="none", **options), exact
        ) <= four_ulp("f4")
    result = dynops.log_mel(X, rate, n_fft=n_fft, offset=0.5, floor=3, **design)
    np.testing.assert_allclose(result, np.log(np.maximum(exact + 0.5, 3)), rtol=2e-6)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_clamps_each_clip_alone(n_mels):
    tone = np.sin(np.arange(16_123) * 0.3, dtype="float32")
    result = dynops.log_mel(
        np.stack([tone, 0 * tone, np.nan * tone]), 16_000, preset="whisper", n_mels=n_mels
    )
    assert result.shape == (3, n_mels, 100)
    assert result[0].max() - result[0].min() == pytest.approx(2)
    assert (result[1] == -1.5).all()
    assert np.isnan(result[2]).all()


OPERATORS = {
    "stft": lambda x, **more: dynops.stft(x, 400, 160, window="hann", **more),
    "as pairs": lambda x, **more: dynops.stft(
        x, 2048, 100, pad_mode="constant", return_complex=False, **more
    ),
    "circular": lambda x, **more: dynops.spectrogram(x, 64, 700, pad_mode="circular", **more),
    "log_mel": lambda x, **more: dynops.log_mel(
        x, 16_000, n_fft=2048, pad_mode="constant", dynamic_range=3, **more
    ),
    "whisper": lambda x, **more: dynops.log_mel(x, 16_000, preset="whisper", **more),
}


@pytest.mark.parametrize("name", OPERATORS)
@given(st.lists(st.just(0) | st.integers(201, 4000), min_size=1, max_size=5))
def test_unequal_clips_get_what_they_would_get_alone(name, lengths):
    compute, x = OPERATORS[name], random((len(lengths), 4000))
    for clip, length in zip(x, lengths, strict=True):
        clip[length:] = np.nan
    out = np.full_like(compute(x), np.nan)
    for result, clip, length in zip(compute(x, lengths=lengths, out=out), x, lengths, strict=True):
        alone = compute(clip[:length]) if length else result[:, :0]
        assert_same_bits(result[:, : alone.shape[1]], alone)
        assert not result[:, alone.shape[1] :].any()


def test_lengths_by_hand_and_their_frame_counts():
    x = np.float32([[1, 2, 3, 4, 9, 9, 9, 9], [1, 2, 3, 4, 5, 6, 7, 8]])
    assert dynops.stft(x, 4, 2, lengths=torch.tensor([4, 8]))[0, 0].tolist() == [8, 10, 12, 0, 0]
    assert dynops.frame_count([4, 8, 0], 4, 2).tolist() == [3, 5, 0]
    assert dynops.frame_count(8, 4, 2, 2, center=False, align_to_window=True) == 4
    assert dynops.frame_count(torch.tensor([3, 9]), 4, 2, center=False).tolist() == [0, 3]


@pytest.mark.parametrize("wrong", [2, 9, -1, 4.5, np.nan])
def test_a_wrong_length_is_refused_before_any_write(wrong):
    out = np.full((2, 3, 5), 7, "complex64")
    with pytest.raises(ValueError, match=r"lengths\[1\] is .* from 3 to 8"):
        dynops.stft(np.ones((2, 8), "f4"), 4, 2, lengths=[8, wrong], out=out)
    assert (out == 7).all()


def test_a_norm_of_none_is_not_taken_in_silence():
    with pytest.raises(dynops.Error, match="mel_norm=None is ambiguous"):
        dynops.mel_filters(16_000, 400, 20, mel_norm=None)
    with pytest.raises(TypeError, match=r"no argument 'norm'\. Use"):
        dynops.mfcc(np.zeros(800), 16_000, norm="ortho")
