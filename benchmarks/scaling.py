"""Ten times the usual size, and very many shapes: `python -m benchmarks.scaling`. Linux only."""

import gc
from functools import partial
from pathlib import Path

import numpy as np

import dynops
from benchmarks.timing import race

GROWTH = 10
SHAPES, REPORTS = 100_000, 5
FRAMES = {"n_fft": 400, "hop_length": 160, "window": "hann"}
WEIGHTS = np.ones((1024, 1024), "float16")
CALLS = {  # a call, the usual shape of its input with the axis that grows last, and its dtype
    "stft": (partial(dynops.stft, **FRAMES), (16, 160_000), "float32"),
    "istft": (lambda x: dynops.istft(x.reshape(16, -1, 201).mT, **FRAMES), (16, 201_000), "c8"),
    "log_mel": (lambda x: dynops.log_mel(x, 16_000, preset="whisper"), (4, 480_000), "float32"),
    "slogdet": (lambda x: dynops.slogdet(x.reshape(-1, 32, 32))[1], (4_096_000,), "float32"),
    "matmul": (lambda x: dynops.matmul(x.reshape(-1, 1024), WEIGHTS), (1 << 20,), "float16"),
    "convert_layout": (
        lambda x: dynops.convert_layout(x.reshape(-1, 64, 56, 56), "NCHW", "NHWC"),
        (32 * 64 * 56 * 56,),
        "float32",
    ),
}


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def growth() -> None:
    print(f"| Call | Time at {GROWTH} times the size | MB beyond the result, usual and then |")
    print("|---|--:|--:|")
    rng = np.random.default_rng(0)
    for name, (call, (*batch, length), dtype) in CALLS.items():
        sizes = {size: (*batch, size * length) for size in (1, GROWTH)}
        inputs = {
            n: rng.standard_normal(shape, "float32").astype(dtype) for n, shape in sizes.items()
        }
        usual, large = race({n: partial(call, x) for n, x in inputs.items()}).values()
        extras = []
        for x in inputs.values():
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, nbytes = megabytes("VmRSS"), call(x).nbytes
            extras.append(f"{max(0, megabytes('VmHWM') - before - nbytes / 1e6):.1f}")
        print(f"| {name} | {large.seconds / usual.seconds:.1f} | {' and '.join(extras)} |")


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
    print(f"\nMB in use after each {SHAPES // REPORTS} different shapes: {', '.join(sizes)}\n")


if __name__ == "__main__":
    many_shapes()
    growth()
