import numpy as np
import pytest
import soundfile

import dynops
from dynops.io.sound import open_recording

TONE = 0.5 * np.sin(np.arange(4000) / 7)


def read_sound(path):
    with open_recording(path) as recording:
        return np.concatenate([*recording.blocks], -1), recording.rate


@pytest.mark.parametrize(
    ("container", "subtype", "step"),
    [
        ("WAV", "PCM_U8", 2**-7),
        ("WAV", "PCM_16", 2**-15),
        ("WAV", "PCM_24", 2**-23),
        ("WAVEX", "PCM_24", 2**-23),
        ("WAV", "FLOAT", 2**-24),
        ("WAV", "DOUBLE", 0),
        ("FLAC", "PCM_16", 2**-15),
    ],
)
def test_formats_are_known_by_their_contents(tmp_path, container, subtype, step):
    soundfile.write(tmp_path / "tone.raw", TONE, 8000, subtype, format=container)
    samples, rate = read_sound(tmp_path / "tone.raw")
    assert rate == 8000
    np.testing.assert_allclose(samples, TONE, rtol=0, atol=step)


def test_a_truncated_file_is_read_with_a_warning(tmp_path):
    path = tmp_path / "tone.wav"
    soundfile.write(path, TONE, 8000, "PCM_16")
    whole, contents = read_sound(path)[0], path.read_bytes()
    path.write_bytes(contents[:-2001])
    with pytest.warns(UserWarning, match="truncated"):
        np.testing.assert_array_equal(read_sound(path)[0], whole[:2999])
    for length, words in [(44, "no samples"), (20, "as sound"), (0, "as sound")]:
        path.write_bytes(contents[:length])
        with pytest.raises(dynops.Error, match=words):
            read_sound(path)


@pytest.mark.parametrize("container", ["RF64", "WAVEX", "AIFF", "W64", "AU", "NIST"])
def test_truncation_is_seen_in_other_containers(tmp_path, container):
    path = tmp_path / "tone.wav"
    soundfile.write(path, TONE, 8000, "PCM_16", format=container)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.warns(UserWarning, match="truncated"):
        assert len(read_sound(path)[0]) == 3000


@pytest.mark.parametrize("container", ["OGG", "MP3"])
def test_lossy_formats_with_two_channels(tmp_path, container):
    soundfile.write(tmp_path / "tone", np.stack([TONE, -TONE], 1), 16_000, format=container)
    samples, _ = read_sound(tmp_path / "tone")
    assert np.median(abs(samples[:, :4000] - [TONE, -TONE])) < 0.03


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (np.int16([0, -32768, 16384]), [0, -1, 0.5]),
        (np.uint8([128, 0, 192]), [0, -1, 0.5]),
        (np.array([[1, 2], [3, 4], [5, 6]], ">f2"), [[1, 3, 5], [2, 4, 6]]),
        (np.complex64([[1j, 2, 3]]), [[1j, 2, 3]]),
    ],
)
def test_arrays_are_scaled_and_time_is_the_longer_axis(tmp_path, saved, expected):
    np.save(tmp_path / "x.npy", saved)
    assert read_sound(tmp_path / "x.npy")[0].tolist() == expected


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (np.array([None]), "pickled"),
        (np.arange(3), "no full scale"),
        (np.ones((2, 2, 9)), "has shape"),
        (np.array(["a"]), "not a type"),
    ],
)
def test_arrays_that_are_no_signal(tmp_path, saved, words):
    np.save(tmp_path / "x.npy", saved)
    with pytest.raises(dynops.Error, match=words):
        read_sound(tmp_path / "x.npy")
