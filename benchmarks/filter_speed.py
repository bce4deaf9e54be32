"""`convolve`, `resample` and a data loader's item: `python -m benchmarks.filter_speed [PART ...]`.

All run on one thread, as in a loader's worker.
"""

import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import kaldi_native_fbank as knf
import numpy as np
import scipy.fft
import scipy.signal
import soundfile
import torch

import dynops
from benchmarks.figures import OURS, compete
from benchmarks.peers import optional
from benchmarks.timing import Contender, sprint
from benchmarks.trial import sized

RATE, MELS, SECONDS = 16_000, 80, sized(11, 1)
TAPS = sized((16, 32, 64, 256, 1000, 4000, 16_000, 50_000, 100_000), (16,))
USUAL_RATES = [(48_000, RATE), (44_100, RATE), (22_050, RATE), (8000, RATE), (RATE, 48_000)]
USUAL_RATES += [(44_100, 48_000), (48_000, 44_100)]
RATES = {
    "usual rates": sized(USUAL_RATES, USUAL_RATES[:1]),
    "speeds of 0.9 and 1.1": sized([(14_400, RATE), (17_600, RATE)], []),
    "awkward ratios": sized([(RATE, 17_778), (RATE, 14_545), (44_100, 16_001)], []),
}
PASSBAND_MELS = 70  # above them, the two resamplers' filters fall off differently
MOST_DIRECT_TAPS = 256  # beyond them, SciPy's direct sums are far behind its FFTs
soxr, kaldi = optional("soxr"), optional("torchaudio.compliance.kaldi")
Way = Callable[..., np.ndarray]


def race_if_alike(row: str, case: str, calls: Mapping[str, Contender], tolerance: float) -> None:
    def result(call: Contender) -> np.ndarray:
        found = np.asarray(call())
        return found if found.ndim == 1 else found[:, :PASSBAND_MELS]

    expected = result(calls[OURS])
    for name, call in calls.items():
        found = result(call)[: len(expected)]  # soxr rounds the length to the nearest
        if not np.linalg.norm(found - expected[: len(found)]) < tolerance * np.linalg.norm(
            expected
        ):
            raise SystemExit(f"{row}, {case}: dynops and {name} differ")
    compete("signals", row, case, calls)


def speech(rate: int) -> np.ndarray:
    """A recording, with as much noise as a microphone would add."""
    x, own_rate = soundfile.read(Path(__file__).parent.parent / "examples/speech.wav")
    x = np.resize(x, SECONDS * own_rate) / 2
    x += np.random.default_rng(0).normal(0, 1e-3, len(x))
    return scipy.signal.resample_poly(x, rate, own_rate).astype("float32")


def room(taps: int) -> np.ndarray:
    """An impulse response: noise that dies away."""
    decay = np.exp(-6 * np.arange(taps) / taps) * (12 / taps) ** 0.5
    return (np.random.default_rng(1).standard_normal(taps) * decay).astype("float32")


SCIPYS_METHODS = {
    "SciPy, overlap-add": scipy.signal.oaconvolve,
    "SciPy, one FFT": scipy.signal.fftconvolve,
}


def convolve() -> None:
    x = speech(RATE)
    for taps in TAPS:
        direct = {"SciPy, direct": partial(scipy.signal.convolve, method="direct")}
        ways = (
            {OURS: dynops.convolve} | SCIPYS_METHODS | (direct if taps <= MOST_DIRECT_TAPS else {})
        )
        calls = {name: partial(way, x, room(taps)) for name, way in ways.items()}
        race_if_alike("`convolve`, 16 to 100,000 taps", f"{taps} taps", calls, 1e-5)


def resample() -> None:
    for title, pairs in RATES.items() if soxr else ():
        for rate, new_rate in pairs:
            # Above 91% of the Nyquist frequency the two filters differ, so the signal stops short.
            lowpass = scipy.signal.firwin(401, 0.4 * min(rate, new_rate), fs=rate)
            x = scipy.signal.oaconvolve(speech(rate), lowpass).astype("float32")
            ways = {OURS: dynops.resample, "soxr": soxr.resample}
            calls = {name: partial(way, x, rate, new_rate) for name, way in ways.items()}
            race_if_alike(f"`resample`, {title}", f"{rate} to {new_rate}", calls, 1e-3)


def convolve_in_pytorch(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    n = scipy.fft.next_fast_len(count := len(x) + len(kernel) - 1, real=True)
    first, second = (torch.fft.rfft(torch.from_numpy(each), n) for each in (x, kernel))
    return torch.fft.irfft(first * second, n)[:count].numpy()


def native_fbank(x: np.ndarray) -> np.ndarray:
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, MELS
    computer = knf.OnlineFbank(options)
    computer.accept_waveform(RATE, x)
    return np.array([*map(computer.get_frame, range(computer.num_frames_ready))])


def torchaudios_fbank(x: np.ndarray) -> np.ndarray:
    return kaldi.fbank(torch.from_numpy(x)[None], num_mel_bins=MELS).numpy()


def fastest(ways: list[Way], *arguments: object) -> Way:
    seconds = sprint({str(n): partial(way, *arguments) for n, way in enumerate(ways)})
    return ways[int(min(seconds, key=seconds.__getitem__))]


def item(path: Path, speed: float, response: np.ndarray, *steps: Way) -> np.ndarray:
    """Read a file, change its speed, add reverb and take Kaldi's features."""
    read, change_rate, add_reverb, features = steps
    x, rate = read(path)
    x = change_rate(x, round(speed * rate), rate)
    return features(32768 * add_reverb(x, response)[: len(x)])


def loader() -> None:
    """The other libraries take each step by whichever of them is fastest at it."""
    if not soxr:
        return
    x, response = speech(RATE), room(RATE // 2)
    ours = partial(dynops.read_audio, mono=True), dynops.resample, dynops.convolve
    ours += (partial(dynops.fbank, sample_rate=RATE, n_mels=MELS),)
    theirs = partial(soundfile.read, dtype="float32"), soxr.resample
    theirs += (fastest([*SCIPYS_METHODS.values(), convolve_in_pytorch], x, response),)
    theirs += (fastest([native_fbank, *[torchaudios_fbank] * bool(kaldi)], x),)
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "speech.flac"), x, RATE)
        for speed in (0.9, 1.1):
            ways = {OURS: ours, "The best for each step": theirs}
            calls = {name: partial(item, path, speed, response, *way) for name, way in ways.items()}
            row = "A loader's item: FLAC, speed, reverb and `fbank`"
            race_if_alike(row, f"a speed of {speed}", calls, 1e-3)


PARTS = {part.__name__: part for part in (convolve, resample, loader)}

if __name__ == "__main__":
    dynops.set_num_threads(1)
    torch.set_num_threads(1)
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
