"""All of a file's audio, as one uninterrupted decode gives it, or a message that says why not."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

import dynops
from dynops.io.recording import BLOCK_SAMPLES
from dynops.io.sound import open_recording


def sweep(seconds, rate, channels=1):
    """With bursts of noise, which drain an MP3 encoder's bit reservoir."""
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, len(time)) * (time % 1 < 0.2)
    signal = 0.4 * np.sin(2 * np.pi * (200 * time + 25 * time**2)) + noise
    return np.outer(signal, 1 - np.arange(channels) / 8)


def encoded(container, codec=None, seconds=3, rate=16_000, channels=1):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, channels, codec, format=container) as sound:
        for block in np.array_split(sweep(seconds, rate, channels), int(seconds) + 1):
            sound.write(block)
    return file.getvalue()


def whole(contents):
    return soundfile.read(io.BytesIO(contents), dtype="float32")[0].T


@pytest.fixture
def read(tmp_path):
    def read(contents):
        (tmp_path / "take").write_bytes(contents)
        with open_recording(tmp_path / "take") as recording:
            blocks = [*recording.blocks]
        assert max(block.size for block in blocks) < 2 * BLOCK_SAMPLES
        return np.concatenate(blocks, -1)

    return read


@pytest.mark.parametrize(("rate", "channels"), [(48_000, 1), (44_100, 2), (16_000, 1), (8000, 1)])
def test_a_minute_of_mp3_has_no_faults_at_the_edges_of_blocks(read, rate, channels):
    contents = encoded("MP3", seconds=60, rate=rate, channels=channels)
    np.testing.assert_allclose(read(contents), whole(contents), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "channels"),
    [
        ("OGG", "VORBIS", 8000, 6),
        ("OGG", "OPUS", 16_000, 1),
        ("FLAC", "PCM_24", 22_050, 2),
        ("WAV", "IMA_ADPCM", 11_025, 2),
        ("CAF", "ALAC_16", 8000, 1),
    ],
)
def test_a_minute_of_the_others_has_the_bits_of_one_decode(read, container, codec, rate, channels):
    contents = encoded(container, codec, 61, rate, channels)
    order = [0, 2, 1, 5, 3, 4] if channels == 6 else slice(None)  # from Vorbis's to WAV's
    np.testing.assert_array_equal(read(contents), whole(contents)[order])


@pytest.mark.parametrize("container", ["HTK", "MAT5", "MAT4", "NIST", "W64", "AU", "VOC", "SVX"])
def test_rarer_lossless_formats(read, container):
    contents = encoded(container, "PCM_16")
    np.testing.assert_array_equal(read(contents), whole(contents))


@pytest.mark.parametrize(
    ("container", "codec", "gap"),
    [("MP3", None, 4000), ("OGG", "VORBIS", 0), ("OGG", "OPUS", 0), ("FLAC", None, 0)],
)
def test_files_joined_with_cat(read, container, codec, gap):
    """A lossy encoder's padding may remain at the joint."""
    first, second = (encoded(container, codec, seconds, 48_000) for seconds in (3, 2))
    samples, start, end = read(first + second), whole(first), whole(second)
    assert 0 <= len(samples) - len(start) - len(end) <= gap
    np.testing.assert_allclose(samples[: len(start)], start, rtol=0, atol=1e-5)
    middle = end[40_000:40_100]
    windows = np.lib.stride_tricks.sliding_window_view(samples[len(start) :], len(middle))
    assert abs(windows - middle).max(-1).min() < 1e-5


def test_joined_files_of_different_rates_are_refused(read):
    with pytest.raises(
        dynops.Error, match=r"take changes from .* 16000 Hz to .* 44100 Hz, after 3"
    ):
        read(encoded("MP3") + encoded("MP3", rate=44_100))


def test_a_variable_rate_mp3_with_no_xing_header(read):
    contents = encoded("MP3", rate=48_000)
    samples = read(contents[contents.index(contents[:2], 100) :])
    delay = 1105  # of the encoder and the decoder, which only that header gives
    np.testing.assert_allclose(samples[delay:][:144_000], whole(contents), rtol=0, atol=1e-5)


@pytest.mark.parametrize("codec", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("riff", [36, 8])
def test_a_wav_file_whose_sizes_were_never_written(read, codec, riff):
    contents = bytearray(encoded("WAV", codec, seconds=1, channels=2))
    expected = whole(contents)
    struct.pack_into("<I", contents, 4, riff)
    struct.pack_into("<I", contents, contents.index(b"data") + 4, 0)
    with pytest.warns(UserWarning, match="take was not finished"):
        np.testing.assert_array_equal(read(contents), expected)


@pytest.mark.parametrize("container", ["WAV", "AIFF"])
def test_what_follows_a_stated_end_is_reported(read, container):
    contents = encoded(container)
    with pytest.warns(UserWarning, match=f"take goes on for {len(contents)} bytes"):
        np.testing.assert_array_equal(read(contents * 2), whole(contents))


def test_flac_that_was_written_to_a_pipe(read):
    contents = bytearray(encoded("FLAC", seconds=20))
    expected = whole(contents)
    contents[22:42] = bytes(20)  # its length and its checksum
    np.testing.assert_array_equal(read(contents), expected)


def test_damage_is_never_silent(read):
    def holed(contents):
        return contents[: len(contents) // 2] + bytes(600) + contents[len(contents) // 2 + 600 :]

    mp3 = encoded("MP3", rate=48_000)
    for contents in (holed(mp3), mp3[: len(mp3) // 2], holed(encoded("OGG", seconds=20))):
        with pytest.warns(UserWarning, match="take is .*damaged"):
            read(contents)
    with pytest.raises(dynops.Error, match="take is damaged"):
        read(holed(encoded("FLAC")))


def muxed(container, codec, *, has_video=False):
    file, samples = io.BytesIO(), sweep(3, 48_000, 2).astype("float32")
    with av.open(file, "w", container) as output:
        video = output.add_stream("mpeg4", 1, width=16, height=16) if has_video else None
        if codec:
            audio = output.add_stream(codec, 48_000, bit_rate=256_000)
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", "stereo")
            frame.sample_rate, frame.pts = 48_000, 0
            output.mux([*audio.encode(frame), *audio.encode()])
        if video:
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "uint8"))
            output.mux([*video.encode(picture), *video.encode()])
    return file.getvalue(), samples.T


@pytest.mark.parametrize(
    ("container", "codec", "has_video"),
    [
        ("ipod", "aac", False),
        ("ipod", "alac", False),
        ("webm", "libopus", False),
        ("mp4", "aac", True),
    ],
)
def test_m4a_webm_and_video(read, container, codec, has_video):
    contents, signal = muxed(container, codec, has_video=has_video)
    samples = read(contents)
    assert samples.shape == signal.shape
    assert np.median(abs(samples - signal)) < 0.01


def test_a_film_with_no_sound(read):
    with pytest.raises(dynops.Error, match="no audio track"):
        read(muxed("mp4", None, has_video=True)[0])


def test_a_playlist_opens_no_other_file(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(encoded("WAV"))
    with pytest.raises(dynops.Error, match="as sound"):
        read(b"ffconcat version 1.0\nfile other.wav\n")
