"""Our FLAC decoder gives libFLAC's samples for every kind of frame, and notices any damage."""

import io
import warnings

import av
import numpy as np
import pytest
import soundfile

import dynops
from dynops.io import decoding
from tests.io.test_containers import LAYOUTS
from tests.io.test_decoding import encoded, sweep, whole
from tests.support import assert_same_bits, thorough


def read(contents, **options):
    return dynops.read_audio(io.BytesIO(contents), **options)[0]


@pytest.fixture
def _alone(monkeypatch):
    monkeypatch.delattr(decoding, "decode")


def varied(channels):
    """Stretches that make an encoder choose each kind of subframe, at the full scale of int32."""
    rng, shape = np.random.default_rng(0), (1500, channels)
    tones = np.sin(np.outer(np.arange(5000), rng.uniform(0, 3, 15))).mean(1, keepdims=True)
    clicks = (rng.random(shape) < 0.003) * 0.99
    parts = [
        tones * np.linspace(1, 0.5, channels),
        sweep(0.3, 16_000, channels)[:, ::-1],
        rng.choice([-1, 1 - 2**-23], shape),
        np.round(rng.uniform(-0.4, 0.4, shape) * 64) / 64,
        *(np.full(shape, -0.3), clicks, np.zeros((7, channels))),
    ]
    return (np.concatenate(parts) * 2**31).astype("i4")


def by_ffmpeg(x, bits, rate, **options):
    file, layout = io.BytesIO(), LAYOUTS.get(x.shape[1], "stereo")
    samples, kind = (x, "s32") if bits == 24 else ((x >> 16).astype("i2"), "s16")
    with av.open(file, "w", "flac") as output:
        options = {name: str(value) for name, value in options.items()}
        stream = output.add_stream("flac", rate, options, layout=layout, format=kind)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), kind, layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


@pytest.mark.usefixtures("_alone")
@pytest.mark.parametrize("bits", [16, 24])
@pytest.mark.parametrize(
    ("channels", "rate", "options"),
    [
        *((2, 44_100, {"ch_mode": mode}) for mode in ("left_side", "right_side", "mid_side")),
        (2, 48_000, {"ch_mode": "indep", "compression_level": 12, "frame_size": 1152}),
        (1, 11_000, {"min_prediction_order": 32, "max_prediction_order": 32, "frame_size": 1000}),
        (1, 11_025, {"lpc_type": "fixed", "max_prediction_order": 4, "frame_size": 192}),
        (3, 96_010, {"lpc_type": "none", "frame_size": 256}),
        (6, 8000, {"frame_size": 17}),
        (8, 16_000, {"frame_size": 65_535}),
    ],
)
def test_every_choice_of_an_encoder(bits, channels, rate, options):
    contents = by_ffmpeg(varied(channels), bits, rate, **options)
    expected = np.atleast_2d(whole(contents))
    assert_same_bits(read(contents), expected)
    assert_same_bits(read(contents, offset=9001 / rate), expected[:, 9001:])


def crc(data, polynomial, width):
    rest = int.from_bytes(data) << width
    while rest >> width:
        rest ^= polynomial << rest.bit_length() - width - 1
    return rest.to_bytes(width // 8)


@pytest.mark.usefixtures("_alone")
def test_escaped_parts_which_neither_encoder_writes():
    soundfile.write(file := io.BytesIO(), np.zeros(16), 8000, format="FLAC")
    head = b"\xff\xf8\x64\x08\x00\x0f"
    errors = "".join(f"{n % 32:05b}" for n in (-16, 15, 0, -1, 7, 3, -9))
    # A fixed predictor of order 1, and two parts of plain errors: of 5 bits, and of none.
    bits = f"00010010{1000:016b}000001" + f"111100101{errors}" + "111100000"
    frame = head + crc(head, 0x107, 8) + int(bits.ljust(88, "0"), 2).to_bytes(11)
    start = file.getvalue()[: file.getvalue().rindex(b"\xff\xf8")]
    contents = start[:12] + bytes(6) + start[18:] + frame + crc(frame, 0x18005, 16)
    assert_same_bits(read(contents)[0], whole(contents))
    assert read(contents)[0, 2] * 2**15 == 999


@pytest.mark.usefixtures("_alone")
@pytest.mark.parametrize("lengths", [(48_000, 16_000), (50_000, 3000), (8192, 8192, 5)])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\2".ljust(140, b"\0")], ids=["bare", "ID3"])
def test_joined_files_lose_nothing(lengths, tag):
    takes = [encoded("FLAC", seconds=length / 16_000) for length in lengths]
    expected = np.concatenate([*map(whole, takes)])
    contents = b"TAG".ljust(128).join(tag + take for take in takes)
    assert_same_bits(read(contents)[0], expected)
    assert_same_bits(read(contents, offset=0.5)[0], expected[8000:])


@pytest.mark.parametrize("trials", [60, thorough(5000)])
def test_a_changed_byte_is_harmless_or_reported(trials):
    good = by_ffmpeg(varied(2), 16, 16_000, frame_size=576)
    expected, rng = read(good), np.random.default_rng(0)
    for place in rng.integers(good.index(b"\xff\xf8", 50), len(good), trials):
        contents = bytearray(good)
        contents[place] ^= rng.integers(1, 256)
        try:
            with warnings.catch_warnings(action="error"):
                assert_same_bits(read(contents), expected)
        except (dynops.Error, UserWarning):
            continue
