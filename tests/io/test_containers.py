"""The same audio has the same length, rate and order of channels in any container."""

import io
import re
import struct

import av
import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

import dynops
from dynops.io import ogg
from dynops.io.losses import Timeline
from dynops.io.sound import open_recording

TONES = [300, 500, 700, 60, 1100, 1300, 1500, 1700]
LAYOUTS = {1: "mono", 3: "3.0", 4: "quad", 6: "5.1", 8: "7.1"}


def tones(samples, rate, hertz=(300,)):
    return (0.1 * np.sin(2 * np.pi * np.outer(hertz, np.arange(samples) / rate))).astype("f4")


def muxed(container, codec, x, rate, *, gap=(0, 0), **options):
    """Encoded by FFmpeg, without the packets that start within the gap."""
    file, layout = io.BytesIO(), LAYOUTS[len(x)]
    exact = {"movie_timescale": str(rate)} if container in ("ipod", "mov", "mp4") else {}
    with av.open(file, "w", container, container_options=exact) as output:
        stream = output.add_stream(codec, rate, options, layout=layout)
        frame = av.AudioFrame.from_ndarray(x.T.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        for packet in [*stream.encode(frame), *stream.encode()]:
            if not (packet.size and gap[0] <= packet.pts * packet.time_base < gap[1]):
                output.mux(packet)
    return file.getvalue()


def written(x, rate, container, codec=None):
    soundfile.write(file := io.BytesIO(), x.T, rate, codec, format=container)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(contents):
        (tmp_path / "take").write_bytes(contents)
        with open_recording(tmp_path / "take") as recording:
            return np.concatenate([*recording.blocks], -1), recording.rate

    return read


def pitches(samples, rate):
    return [round(abs(np.fft.rfft(x)).argmax() * rate / len(x), -1) for x in samples]


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("webm", "libopus"),
        ("ogg", "libopus"),
        ("matroska", "flac"),
        ("mp4", "aac"),
        ("mpegts", "mp2"),
        ("flv", "aac"),
    ],
)
def test_a_gap_is_reported_with_its_place(read, container, codec):
    x = tones(6 * 48_000, 48_000)
    assert len(read(muxed(container, codec, x, 48_000))[0]) >= x.size  # and no warning
    with pytest.warns(UserWarning, match="take is damaged") as caught:
        samples, rate = read(muxed(container, codec, x, 48_000, gap=(2, 4)))
    (warning,) = caught
    place = re.search(r"no audio from (\S+) s to (\S+) s", str(warning.message)).groups()
    np.testing.assert_allclose([*map(float, place), len(samples) / rate], [2, 4, 4], atol=0.15)


def test_one_lost_packet_is_a_gap(read):
    with pytest.warns(UserWarning, match=r"Left out: 0\.02 s"):
        read(muxed("webm", "libopus", tones(48_000, 48_000), 48_000, gap=(0.5, 0.52)))


@pytest.mark.parametrize(
    ("timestamps", "places"),
    [([0, 1.3, 2, 3.2, 4.1, 5], []), ([7, 8, 11, 12.3, 13], [2]), ([0, 3, 4, 0, 1, 4], [1, 5])],
    ids=["jitter", "a late start", "a restart"],
)
def test_what_counts_as_a_gap(timestamps, places):
    timeline = Timeline()
    for timestamp in timestamps:
        timeline.add(timestamp, 1)
    assert [gap.place for gap in timeline.gaps] == places


@pytest.mark.parametrize(
    ("container", "codec", "words"),
    [("webm", "libopus", "shorter than its header"), ("ogg", "libopus", "breaks off at")],
)
def test_a_lost_end_is_reported(read, container, codec, words):
    contents = muxed(container, codec, tones(6 * 48_000, 48_000), 48_000)
    with pytest.warns(UserWarning, match=words):
        read(contents[: len(contents) // 2])


@pytest.mark.parametrize(
    ("container", "codec", "rate", "samples"),
    [
        ("ipod", "aac", 16_000, 16_000),
        ("ipod", "aac", 16_000, 16_384),
        ("ipod", "aac", 44_100, 100_001),
        ("ipod", "aac", 16_000, 132 * 1024 + 1),  # the padding lies across the edge of a block
        ("mov", "aac", 8000, 700),
        ("mp4", "libmp3lame", 16_000, 16_000),
        ("mp4", "libopus", 48_000, 48_001),
        ("ipod", "alac", 44_100, 100_001),
        ("caf", "alac", 16_000, 16_000),
    ],
)
def test_a_codec_s_padding_is_dropped(read, container, codec, rate, samples):
    x = tones(samples, rate)
    found, _ = read(muxed(container, codec, x, rate))
    assert len(found) == samples
    assert np.median(abs(found - x[0])) < 0.01


@pytest.mark.parametrize("length", [15_000, 17_400])
def test_the_length_in_an_itunes_tag(read, length):
    file = io.BytesIO()
    flags = {"use_editlist": "0", "movflags": "use_metadata_tags"}
    source = av.open(io.BytesIO(muxed("adts", "aac", tones(16_000, 16_000), 16_000)))
    with source, av.open(file, "w", "mp4", container_options=flags) as output:
        output.metadata["iTunSMPB"] = f" 00000000 00000000 00000000 {length:016X} 00000000"
        stream = output.add_stream_from_template(source.streams.audio[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    assert len(read(file.getvalue())[0]) == length


@pytest.mark.parametrize("channels", [3, 4, 6, 8])
@pytest.mark.parametrize(
    ("container", "codec"),
    [("ogg", "libopus"), ("webm", "libopus"), ("ipod", "aac"), ("flac", "flac")],
)
def test_surround_channels_come_in_wav_s_order(read, container, codec, channels):
    hertz = TONES[:channels]
    assert pitches(*read(muxed(container, codec, tones(48_000, 48_000, hertz), 48_000))) == hertz


@pytest.mark.parametrize("channels", range(2, 10))
def test_vorbis_has_the_order_that_ffmpeg_gives(read, channels):
    x = tones(16_000, 16_000, 200 * np.arange(1, channels + 1))
    contents = written(x, 16_000, "OGG", "VORBIS")
    with av.open(io.BytesIO(contents)) as container:
        packed = av.AudioResampler("flt")
        frames = [packed.resample(frame)[0].to_ndarray() for frame in container.decode(audio=0)]
    expected = pitches(np.concatenate(frames, -1).reshape(-1, channels).T, 16_000)
    assert pitches(*read(contents)) == expected


def test_opus_channels_that_are_no_speakers_keep_their_order(read):
    x = tones(48_000, 48_000, TONES[:6])
    assert pitches(*read(muxed("ogg", "libopus", x, 48_000, mapping_family="255"))) == TONES[:6]


def test_a_header_that_names_the_film_order(read):
    x = tones(48_000, 48_000, [300, 700, 500, 1100, 1300, 60])  # L C R Ls Rs LFE
    contents = bytearray(muxed("caf", "pcm_s16le", x, 48_000))
    struct.pack_into(">3I", contents, contents.index(b"chan") + 12, 123 << 16 | 6, 0, 0)
    assert pitches(*read(contents)) == TONES[:6]


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
@pytest.mark.parametrize("lengths", [(32_000, 32_000), (8000, 8000), (32_000, 400, 9000)])
def test_joined_ogg_files_are_each_as_they_are_alone(read, monkeypatch, codec, lengths):
    parts = [written(tones(length, 16_000), 16_000, "OGG", codec) for length in lengths]
    monkeypatch.setattr(ogg, "CHUNK_BYTES", len(parts[0]) + 3)  # which cuts the second one's mark
    samples, rate = read(b"".join(parts))
    assert (len(samples), rate) == (sum(lengths), 16_000)
    np.testing.assert_array_equal(samples, np.concatenate([read(part)[0] for part in parts]))


def test_joined_ogg_files_that_differ(read):
    slow, fast = (written(tones(rate, rate), rate, "OGG", "OPUS") for rate in (16_000, 48_000))
    samples, rate = read(slow + fast)
    assert (len(samples), rate) == (96_000, 48_000)
    with pytest.warns(UserWarning, match=r"damaged at 1\.00 s\. Left out: 1 of its 3 streams"):
        assert len(read(slow + slow[:60] + slow)[0]) == 32_000
    with pytest.raises(dynops.Error, match=r"from 1 channel .* to 2 channels .* after 1\.00 s"):
        read(slow + written(tones(16_000, 16_000, [300, 500]), 16_000, "OGG", "OPUS"))


@pytest.mark.parametrize("count", [0, 1000, 8000, 1 << 40])
def test_rf64_with_a_wrong_count_of_samples(read, count):
    contents = bytearray(written(tones(4000, 8000, [300, 500]), 8000, "RF64"))
    struct.pack_into("<Q", contents, contents.index(b"ds64") + 24, count)
    assert read(contents)[0].shape == (2, 4000)
    with pytest.warns(UserWarning, match="truncated"):
        assert read(contents[:-400])[0].shape == (2, 3900)


def test_a_wav_of_int64_is_refused(read):
    wavfile.write(file := io.BytesIO(), 8000, np.arange(4000, dtype=np.int64))
    with pytest.raises(dynops.Error, match=r"take holds int64.*Save it as"):
        read(file.getvalue())


def test_a_tag_that_is_not_utf_8(read):
    contents = muxed("ipod", "aac", tones(16_000, 16_000), 16_000)
    assert b"Lavf" in contents
    np.testing.assert_equal(read(contents.replace(b"Lavf", b"L\xe4vf")), read(contents))
