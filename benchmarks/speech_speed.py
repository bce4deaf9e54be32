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
from benchmarks.figures import compete, rank, state
from benchmarks.peers import Skipped, driver, optional
from benchmarks.timing import Contender
from benchmarks.trial import sized

RATE, N_FFT, HOP = 16_000, 400, 160
PUSHES, FILES = sized((20_000, 1000), (100, 3))
RNG = np.random.default_rng(0)
C_LOOPS = {"FFTW": ("fftw3f",), "IPP": ("ipps", "-DIPP")}
Step = Callable[[np.ndarray], np.ndarray]


def noise(*shape: int) -> np.ndarray:
    return RNG.uniform(-1, 1, shape).astype("float32")


def hann(n: int) -> np.ndarray:
    return np.hanning(n + 1)[:-1].astype("float32")


def report(
    row: str, case: str, ours: Contender, peers: dict[str, Contender], table: str = "jobs"
) -> None:
    expected = ours()
    for name, peer in peers.items():
        if not np.linalg.norm(np.asarray(peer()) - expected) < 1e-4 * np.linalg.norm(expected):
            raise SystemExit(f"{row}, {case}: dynops and {name} differ")
    compete(table, row, case, {"dynops": ours} | peers, rounds=9)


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
        yield f"C loop on {name}", partial(run, library)


def loops() -> None:
    for shape, n_fft, hop in (
        ((16, 160_000), 400, 160),
        ((32, 16_000), 512, 128),
        ((8, 220_500), 1024, 256),
    ):
        x, options = noise(*shape), {"n_fft": n_fft, "hop_length": hop, "window": "hann"}
        if peers := dict(c_loops(x, n_fft, hop, None)):
            title = f"{[*shape]} {n_fft}/{hop}"
            report(
                "`stft`, against C", title, partial(dynops.stft, x, **options), peers, "operators"
            )
            peers = dict(c_loops(x, n_fft, hop, dynops.mel_filters(RATE, n_fft, 80)))
            report(
                "Log-mel features of a batch",
                title,
                partial(dynops.log_mel, x, RATE, **options),
                peers,
            )


def fbank() -> None:
    x, options = 32768 * noise(10 * RATE), knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def native() -> np.ndarray:
        computer = knf.OnlineFbank(options)
        computer.accept_waveform(RATE, x)
        return np.array([*map(computer.get_frame, range(computer.num_frames_ready))])

    peers: dict[str, Contender] = {"kaldi-native-fbank": native}
    if kaldi := optional("torchaudio.compliance.kaldi"):
        peers["torchaudio"] = partial(kaldi.fbank, torch.from_numpy(x)[None], num_mel_bins=80)
    report(
        "Kaldi's `fbank` of 10 s", "80 filters", partial(dynops.fbank, x, RATE, n_mels=80), peers
    )


def clips() -> None:
    each = [noise(n) for n in RNG.integers(RATE // 2, 8 * RATE, sized(300, 3))]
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
            {"itself on one signal": partial(function, whole)},
        )
        compete("operators", "300 ragged `Clips`", name, {"dynops": ours} | peers)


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
    rarest = 0
    for name, step in numpy_steps().items():
        chunk = np.fft.rfft(noise(N_FFT))[:, None] if name == "Istft" else noise(HOP)
        times: tuple[list[float], ...] = [], []
        for turn in range(2 * PUSHES // 100):
            push = step if turn % 2 else ours[name].push
            for _ in range(100):
                start, _ = time.perf_counter(), push(chunk)
                times[turn % 2].append(time.perf_counter() - start)
        own, peer = np.median(times, 1)
        rank("jobs", "A live stream, 10 ms at a time", name, {"dynops": own, "NumPy": peer})
        rarest = max(rarest, np.percentile(times[0], 99.9))
    state("calls", "A stream's push, 99.9th percentile", f"{1e6 * rarest:.0f} us")


def corpus() -> None:
    """The command is charged for its start-up, and torchaudio is not."""
    if not (kaldi := optional("torchaudio.compliance.kaldi")):
        return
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

        def with_torchaudio() -> None:
            def convert(path: Path) -> None:
                x = torch.from_numpy(32768 * soundfile.read(path, dtype="float32")[0])
                np.save(Path(folder, path.stem), kaldi.fbank(x[None], num_mel_bins=80))

            folder = tempfile.mkdtemp(dir=name)
            with ThreadPoolExecutor(dynops.get_num_threads()) as pool:
                [*pool.map(convert, paths)]

        calls = {"dynops": partial(command, f"{name}/in"), "floor": decode}
        compete(
            "jobs",
            f"{FILES} FLAC files to `fbank` files",
            "2 to 8 s",
            calls | {"torchaudio": with_torchaudio},
            3,
        )


PARTS = {part.__name__: part for part in (loops, fbank, clips, streams, corpus)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
