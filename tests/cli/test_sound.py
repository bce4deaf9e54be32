import numpy as np
import pytest
import soundfile

import dynops
from dynops.cli.sound import read_sound

TONE = 0.5 * np.sin(np.arange(4000) / 7)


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
    whole, contents = read_sound(path).samples, path.read_bytes()
    path.write_bytes(contents[:-2001])
    with pytest.warns(UserWarning, match="truncated"):
        np.testing.assert_array_equal(read_sound(path).samples, whole[:2999])
    for length, words in [(44, "no samples"), (20, "as sound"), (0, "as sound")]:
        path.write_bytes(contents[:length])
        with pytest.raises(dynops.Error, match=words):
            read_sound(path)


@pytest.mark.parametrize("container", ["RF64", "WAVEX", "AIFF"])
def test_truncation_is_seen_in_other_containers(tmp_path, container):
    path = tmp_path / "tone.wav"
    soundfile.write(path, TONE, 8000, "PCM_16", format=container)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.warns(UserWarning, match="truncated"):
        assert len(read_sound(path).samples) == 3000
