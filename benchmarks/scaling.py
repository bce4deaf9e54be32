"""Larger sizes, very many shapes, and Ctrl-C: `python -m benchmarks.scaling`. Linux only."""

import gc
import io
import resource
import signal
import time
import tracemalloc
import wave
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

import dynops
from benchmarks.figures import state
from benchmarks.timing import race
from benchmarks.trial import sized

GROWTH = sized(10, 2)
SHAPES, REPORTS = sized(100_000, 25), 5
FRAMES = {"n_fft": 400, "hop_length": 160, "window": "hann"}
WEIGHTS = np.ones((1024, 1024), "float16")
MEMORY_CAP = 1 << 30  # of address space, beyond what the process has


def streamed(x: np.ndarray) -> list[np.ndarray]:
    stream = dynops.StreamingLogMel(16_000)
    return [stream.push(x[start : start + 1600]) for start in range(0, len(x), 1600)]


@dynops.vectorize(signature="(t),()->(t)", dynamic="t")
def smoothed(samples: np.ndarray, rate: np.ndarray) -> np.ndarray:
    return dynops.scan(lambda level, x: (level + rate * (x - level),) * 2, 0.0, samples)[1]


@dynops.vectorize
def halved(x: np.ndarray) -> np.ndarray:
    return dynops.while_loop(lambda x: abs(x) > 0.01, lambda x: x / 2, x)


@dynops.vectorize(signature="(n,n)->(n,n)", summed=0)
def scatter(a: np.ndarray) -> np.ndarray:
    return a.T @ a


def of_matrices(name: str, side: int, operands: int = 1) -> tuple[Callable, tuple[int], str]:
    """A row of `CALLS` for a decomposition."""
    function = getattr(dynops, name)
    return lambda x: function(*[x.reshape(-1, side, side)] * operands), (640_000,), "float32"


@cache
def wav_file(frames: int) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((2, 2, 44_100, frames, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).bytes(4 * frames))
    return file.getvalue()


def recording(x: np.ndarray) -> np.ndarray:
    return dynops.read_audio(io.BytesIO(wav_file(len(x))), sample_rate=16_000)[0]


CALLS = {  # a call, the usual shape of its input with the axis that grows last, and its dtype
    "stft": (partial(dynops.stft, **FRAMES), (16, 160_000), "float32"),
    "istft": (
        lambda x: dynops.istft(x.reshape(16, -1, 201).swapaxes(1, 2), **FRAMES),
        (16, 201_000),
        "c8",
    ),
    "log_mel": (lambda x: dynops.log_mel(x, 16_000, preset="whisper"), (4, 480_000), "float32"),
    "slogdet": (lambda x: dynops.slogdet(x.reshape(-1, 32, 32))[1], (4_096_000,), "float32"),
    "fbank": (partial(dynops.fbank, sample_rate=16_000), (16, 160_000), "float32"),
    "mfcc": (partial(dynops.mfcc, sample_rate=16_000), (16, 160_000), "float32"),
    "Clips": (
        lambda x: dynops.fbank(dynops.Clips(np.split(x, x.size // 40_000)), 16_000),
        (2_560_000,),
        "float32",
    ),
    "StreamingLogMel": (streamed, (320_000,), "float32"),
    "solve": (
        lambda x: dynops.solve(a := x.reshape(-1, 16, 16), a[..., :1], check=False),
        (2_560_000,),
        "float32",
    ),
    "inv": (lambda x: dynops.inv(x.reshape(-1, 16, 16), check=False), (2_560_000,), "float32"),
    "cholesky": (lambda x: dynops.cholesky(x.reshape(-1, 16, 16), check=False), (2_560_000,), "f4"),
    "matmul": (lambda x: dynops.matmul(x.reshape(-1, 1024), WEIGHTS), (1 << 20,), "float16"),
    "convert_layout": (
        lambda x: dynops.convert_layout(x.reshape(-1, 64, 56, 56), "NCHW", "NHWC"),
        (32 * 64 * 56 * 56,),
        "float32",
    ),
    "scan": (lambda x: smoothed(x, 0.5), (16, 160_000), "float32"),
    "while_loop": (halved, (2_560_000,), "float32"),
    "summed": (lambda x: scatter(x.reshape(-1, 4, 4)), (2_560_000,), "float32"),
    **{name: of_matrices(name, 4) for name in ("eigh", "eigvalsh", "svd", "svdvals", "qr", "expm")},
    "lstsq": of_matrices("lstsq", 4, operands=2),
    "fft": (lambda x: dynops.fft(x.reshape(-1, 1024)), (1 << 20,), "c8"),
    "rfft of one signal": (dynops.rfft, (1 << 20,), "float32"),
    "convolve": (lambda x: dynops.convolve(x, x[0, :8000]), (16, 160_000), "float32"),
    "resample": (lambda x: dynops.resample(x, 44_100, 16_000), (16, 160_000), "float32"),
    "read_audio": (recording, (2_646_000,), "float32"),
}


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def growth() -> None:
    rng, growths, extras = np.random.default_rng(0), {}, {}
    for name, (call, (*batch, length), dtype) in CALLS.items():
        sizes = {size: (*batch, size * length) for size in (1, GROWTH)}
        inputs = {
            n: rng.standard_normal(shape, "float32").astype(dtype) for n, shape in sizes.items()
        }
        usual, large = race({n: partial(call, x) for n, x in inputs.items()}).values()
        tracemalloc.start()
        result = call(inputs[GROWTH])
        parts = result if isinstance(result, list | tuple) else [result]
        nbytes = sum(each.nbytes for each in parts)
        growths[name], extras[name] = (
            large / usual,
            (tracemalloc.get_traced_memory()[1] - nbytes) / 1e6,
        )
        tracemalloc.stop()
        print(f"{name}: {growths[name]:.1f} times as long, {extras[name]:.1f} MB beyond the result")
    text = f"{min(growths.values()):.1f} to {max(growths.values()):.1f} times"
    state(
        "limits",
        f"Time at {GROWTH} times the size, over {len(CALLS)} jobs, with 1 GiB to spare",
        text,
    )
    state("limits", "Memory beyond the result there, at most", f"{max(extras.values()):.0f} MB")


def many_shapes() -> None:
    x, sizes = np.random.default_rng(0).standard_normal(400_000, "float32"), []
    for shape in range(SHAPES):
        major, minor = divmod(shape // 5, 100)
        match shape % 5:
            case 0:
                dynops.stft(x[: 5000 + major], 400, 100 + minor)
            case 1:
                dynops.istft(x.view("c8")[: 201 * (2 + major)].reshape(-1, 201).T, 400, 99 + minor)
            case 2:
                dynops.log_mel(x[: 1000 + major], 16_000, n_mels=1 + minor)
            case 3:
                dynops.matmul(np.ones((1 + major, 1 + minor)), np.ones((1 + minor, 70)))
            case 4:
                dynops.slogdet(x[: 4 * (1 + shape // 5)].reshape(-1, 2, 2))
        if (shape + 1) % (SHAPES // REPORTS) == 0:
            gc.collect()
            sizes.append(f"{megabytes('VmRSS'):.1f}")
    title = f"Memory after {SHAPES // REPORTS} and {SHAPES} different shapes"
    state("limits", title, f"{sizes[0]}, {sizes[-1]} MB")


def interrupts() -> None:
    def ones(*shape: int, dtype: str = "float32") -> np.ndarray:
        return np.broadcast_to(np.ones((), dtype), shape)

    noise = np.random.default_rng(0).standard_normal((4096, 4096), "float32")
    singular = noise[:600, :600] * np.float32(1e-35) ** (np.arange(600) == 0)
    singular[0] = singular[1]
    calls = {
        "spectrogram, n_fft 2^24 - 3": ("spectrogram", [ones(2**27)], {"n_fft": 2**24 - 3}),
        "istft, hop 1": (
            "istft",
            [ones(2049, 10**7, dtype="c8")],
            {"n_fft": 4096, "hop_length": 1},
        ),
        "matmul, 20000 cubed": ("matmul", [ones(20_000, 20_000)] * 2, {}),
        "matmul, K of 10^10": ("matmul", [ones(10**10)] * 2, {}),
        "logdet, n of 4096": ("logdet", [np.broadcast_to(noise, (99, 4096, 4096))], {}),
        "logdet's rook-pivoting fallback": (
            "logdet",
            [np.broadcast_to(singular, (999, 600, 600))],
            {},
        ),
        "convolve, 10^5 taps": ("convolve", [ones(10**6, 1, 9), ones(10**5)], {"mode": "same"}),
        "resample": ("resample", [ones(10**11)], {"sample_rate": 1000, "new_rate": 1}),
        "svdvals, n of 64": ("svdvals", [np.broadcast_to(noise[:64, :64], (10**6, 64, 64))], {}),
    }
    longest = 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for title in sized([*calls], ["matmul, K of 10^10"]):
        name, inputs, attributes = calls[title]
        plan, waits = dynops.plan(name, *inputs, **attributes), []
        for delay in (0.1, 0.3, 0.5):
            sent = time.perf_counter() + delay
            signal.setitimer(signal.ITIMER_REAL, delay)
            try:
                plan.run(*inputs)
                raise SystemExit(f"{title} ended before the interrupt")
            except KeyboardInterrupt:
                waits.append(time.perf_counter() - sent)
        print(f"{title}: Ctrl-C takes {1e3 * max(waits):.0f} ms", flush=True)
        longest = max(longest, *waits)
    state("limits", "Longest wait for Ctrl-C", f"{longest:.1f} s")


if __name__ == "__main__":
    many_shapes()
    interrupts()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP + int(1e6 * megabytes("VmSize")),) * 2)
    growth()
