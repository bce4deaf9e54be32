"""A speech front end against its best peers: `python -m benchmarks.speech_speed [PART ...]`."""

import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import kaldi_native_fbank as knf
import numpy as np
import soundfile
import torch

import dynops
from benchmarks.c_peers import Skipped, driver
from benchmarks.timing import Contender, race

RATE, N_FFT, HOP = 16_000, 400, 160
PUSHES, FILES = 20_000, 1000
RNG = np.random.default_rng(0)
C_LOOPS = {"FFTW": ("fftw3f",), "IPP": ("ipps", "-DIPP")}
Step = Callable[[np.ndarray], np.ndarray]


def noise(*shape: int) -> np.ndarray:
    return RNG.uniform(-1, 1, shape).astype("float32")


def hann(n: int) -> np.ndarray:
    return np.hanning(n + 1)[:-1].astype("float32")


def report(
    title: str, ours: Contender, peers: dict[str, Contender], *, is_same: bool = True
) -> None:
    expected = ours()
    for name, peer in peers.items() if is_same else ():
        if not np.linalg.norm(np.asarray(peer()) - expected) < 1e-4 * np.linalg.norm(expected):
            raise SystemExit(f"{title}: dynops and {name} differ")
    own, *others = (1e3 * t.seconds for t in race({"dynops": ours} | peers, rounds=9).values())
    best, name = min(zip(others, peers, strict=True))
    print(f"| {title} | {own:.3g} | {best:.3g} ({name}) | {best / own:.2f} |", flush=True)


def c_loops(
    x: np.ndarray, n_fft: int, hop: int, filters: np.ndarray | None
) -> Iterator[tuple[str, Contender]]:
    window, rows = hann(n_fft), n_fft // 2 + 1 if filters is None else len(filters)
    taps = [] if filters is None else [np.flatnonzero(row) for row in filters]
    bands = np.array([(each[0], each[-1] + 1) for each in taps], "int32")
    bank = None if filters is None else filters.ctypes.data, bands.ctypes.data, len(taps)

    def run(library: ctypes.CDLL, _keep_alive: object = (bands, filters)) -> np.ndarray:
        out = np.empty((len(x), 1 + x.shape[1] // hop, rows), "float32" if taps else "complex64")
        arrays = (each.ctypes.data for each in (x, window, out))
        library.run(*arrays, *x.shape, n_fft, hop, *bank, dynops.get_num_threads())
        return out.swapaxes(1, 2)

    for name, how in C_LOOPS.items():
        try:
            library = driver("frame_loop.c", *how)
        except Skipped as reason:
            print(f"{name} was skipped: {reason}.", file=sys.stderr)
            continue
        pointer, long, integer = ctypes.c_void_p, ctypes.c_long, ctypes.c_int
        library.run.argtypes = (
            *[pointer] * 3,
            long,
            long,
            integer,
            integer,
            pointer,
            pointer,
            integer,
            integer,
        )
        library.prepare(n_fft)
        yield name, partial(run, library)


def loops() -> None:
    for shape, n_fft, hop in (
        ((16, 160_000), 400, 160),
        ((32, 16_000), 512, 128),
        ((8, 220_500), 1024, 256),
    ):
        x, options = noise(*shape), {"n_fft": n_fft, "hop_length": hop, "window": "hann"}
        if peers := dict(c_loops(x, n_fft, hop, None)):
            title = f"{[*shape]} {n_fft}/{hop}"
            report(f"`stft` {title}", partial(dynops.stft, x, **options), peers)
            peers = dict(c_loops(x, n_fft, hop, dynops.mel_filters(RATE, n_fft, 80)))
            report(f"`log_mel` {title}", partial(dynops.log_mel, x, RATE, **options), peers)


def fbank() -> None:
    x, options = 32768 * noise(10 * RATE), knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def native() -> np.ndarray:
        computer = knf.OnlineFbank(options)
        computer.accept_waveform(RATE, x)
        return np.array([*map(computer.get_frame, range(computer.num_frames_ready))])

    peers: dict[str, Contender] = {"kaldi-native-fbank": native}
    try:
        from torchaudio.compliance import kaldi

        peers["torchaudio"] = partial(kaldi.fbank, torch.from_numpy(x)[None], num_mel_bins=80)
    except ImportError:
        print("torchaudio was skipped: it is not installed.", file=sys.stderr)
    report("`fbank`, 10 s, 80 filters", partial(dynops.fbank, x, RATE, n_mels=80), peers)


def clips() -> None:
    each = [noise(n) for n in RNG.integers(RATE // 2, 8 * RATE, 300)]
    whole, functions = (
        np.concatenate(each),
        {
            "stft": partial(dynops.stft, n_fft=N_FFT, hop_length=HOP, window="hann"),
            "log_mel": partial(dynops.log_mel, sample_rate=RATE, preset="whisper"),
            "fbank": partial(dynops.fbank, sample_rate=RATE, n_mels=80),
        },
    )
    for name, function in functions.items():
        ours, peers = (
            lambda f=function: f(dynops.Clips(each)),
            {"one signal": partial(function, whole)},
        )
        report(f"`{name}` of 300 `Clips`, 0.5 to 8 s", ours, peers, is_same=False)
    x, lengths, whisper = (
        np.pad(noise(8, 5 * RATE), [(0, 0), (0, 25 * RATE)]),
        [5 * RATE] * 8,
        functions["log_mel"],
    )
    ours = partial(whisper, x, lengths=lengths, pad_value="silence")
    report("Whisper's, 8 clips of 5 s in 30 s of silence", ours, {"all of it": partial(whisper, x)})


def numpy_steps() -> dict[str, Step]:
    """Each keeps its state in place, as a careful user would."""
    window, samples, sums = hann(N_FFT), np.zeros(N_FFT, "float32"), np.zeros(N_FFT, "float32")
    mels = dynops.mel_filters(RATE, N_FFT, 80)
    kaldi = dynops.mel_filters(RATE, 512, 80, f_min=20, mel_scale="kaldi", mel_norm=False)
    povey = (np.hanning(N_FFT) ** 0.85).astype("float32")
    envelope = np.pad(window**2, (0, -N_FFT % HOP)).reshape(-1, HOP).sum(0)

    def frame(chunk: np.ndarray) -> np.ndarray:
        samples[:-HOP], samples[-HOP:] = samples[HOP:], chunk
        return samples

    def logs(filters: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(filters @ (spectrum.real**2 + spectrum.imag**2), 1e-10))

    def stft(chunk: np.ndarray) -> np.ndarray:
        return np.fft.rfft(frame(chunk) * window)

    def fbank(chunk: np.ndarray) -> np.ndarray:
        centred = frame(chunk) - samples.sum() / N_FFT
        centred[1:] -= 0.97 * centred[:-1]  # the window is 0 at the first
        return logs(kaldi, np.fft.rfft(centred * povey, 512))

    def istft(spectrum: np.ndarray) -> np.ndarray:
        sums[:-HOP], sums[-HOP:] = sums[HOP:], 0
        np.add(sums, np.fft.irfft(spectrum[:, 0]) * window, out=sums)
        return sums[:HOP] / envelope

    return {"Stft": stft, "LogMel": lambda x: logs(mels, stft(x)), "Fbank": fbank, "Istft": istft}


def streams() -> None:
    ours = {
        "Stft": dynops.StreamingStft(N_FFT, HOP, window="hann"),
        "LogMel": dynops.StreamingLogMel(RATE, hop_length=HOP),
        "Fbank": dynops.StreamingFbank(RATE, n_mels=80),
        "Istft": dynops.StreamingIstft(N_FFT, HOP, window="hann"),
    }
    for name, step in numpy_steps().items():
        chunk = np.fft.rfft(noise(N_FFT))[:, None] if name == "Istft" else noise(HOP)
        times: tuple[list[float], ...] = [], []
        for turn in range(2 * PUSHES // 100):
            push = step if turn % 2 else ours[name].push
            for _ in range(100):
                start, _ = time.perf_counter(), push(chunk)
                times[turn % 2].append(1e3 * (time.perf_counter() - start))
        (own, peer), rare = np.median(times, 1), np.percentile(times, 99.9, 1)
        title = f"`Streaming{name}`, 10 ms; 99.9th percentiles {rare[0]:.2g} and {rare[1]:.2g}"
        print(f"| {title} | {own:.3g} | {peer:.3g} (NumPy) | {peer / own:.2f} |", flush=True)


def corpus() -> None:
    """The command's start-up is the time that it takes for two files, and is left out."""
    speech = soundfile.read(Path(__file__).parents[1] / "examples/speech.wav")[0]
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, "in", str(n % 20), f"{n}.flac") for n in range(FILES)]
        for path, length in zip(paths, RNG.integers(2 * RATE, 8 * RATE, FILES), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, 0.9 * np.resize(speech, length) + 0.003 * noise(length), RATE)

        def command(*inputs: object) -> None:
            options = "--kind", "fbank", "--n-mels", "80", "-o", tempfile.mkdtemp(dir=name)
            words = map(str, [sys.executable, "-m", "dynops", "stft", *inputs, *options])
            subprocess.run([*words], check=True, capture_output=True)

        def decode() -> None:
            with ThreadPoolExecutor(dynops.get_num_threads()) as pool:
                sum(pool.map(lambda path: len(soundfile.read(path, dtype="float32")[0]), paths))

        calls = partial(command, *paths[:2]), partial(command, f"{name}/in"), decode
        start, whole, peer = (
            1e3 * t.seconds for t in race(dict(zip("abc", calls, strict=True)), 3).values()
        )
    title, own = (
        f"`dynops stft`, {FILES} FLAC files of 2 to 8 s, after {start:.0f} to start",
        whole - start,
    )
    print(f"| {title} | {own:.0f} | {peer:.0f} (decoding alone) | {peer / own:.2f} |", flush=True)


PARTS = {part.__name__: part for part in (loops, fbank, clips, streams, corpus)}

if __name__ == "__main__":
    print("| Job, ms | dynops | Fastest peer | Peer / dynops |\n|---|--:|--:|--:|")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
