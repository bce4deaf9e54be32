"""GFLOP/s of logdet at every small n, as a picture: `python -m benchmarks.logdet_sizes [FILE]`."""

import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dynops
from benchmarks.logdet_speed import contenders, gigaflops, matrices
from benchmarks.timing import PAUSE_SECONDS

SIZES = range(1, 161)
ENTRIES = 1 << 20  # in a batch
SWEEPS = 7  # each visits every n, so that drift cannot pass for a cliff


def sweep(calls: dict[int, dict], name: str) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    seconds = []
    for n in SIZES:
        calls[n][name]()
        start = time.perf_counter()
        calls[n][name]()
        seconds.append(time.perf_counter() - start)
    return seconds


def main(path: Path) -> None:
    figure = Figure(figsize=(10, 4), dpi=110, layout="constrained")
    batches = {n: min(100_000, ENTRIES // n**2) for n in SIZES}
    for panel, dtype in zip(figure.subplots(1, 2), ("float32", "float64"), strict=True):
        arrays = {n: matrices(n, batch, dtype) for n, batch in batches.items()}
        calls, rates = {n: contenders(a) for n, a in arrays.items()}, {}
        for name in calls[1]:
            sweeps = [sweep(calls, name) for _ in range(SWEEPS if name == "dynops" else 2)]
            seconds = dict(zip(SIZES, np.min(sweeps, axis=0), strict=True))
            rates[name] = {n: gigaflops(n, batches[n], seconds[n]) for n in SIZES}
            panel.plot(SIZES, list(rates[name].values()), label=name)
        strategies = {n: repr(dynops.plan("logdet", a)).split()[-1] for n, a in arrays.items()}
        for n in SIZES[1:]:
            if strategies[n] != strategies[n - 1]:
                panel.axvline(n - 0.5, color="grey", linestyle=":")
                before, after = rates["dynops"][n - 1], rates["dynops"][n]
                print(f"{dtype}: a new strategy at n = {n}, {before:.1f} to {after:.1f} GFLOP/s")
        panel.set(title=f"logdet, {dtype}", xlabel="n", ylabel="GFLOP/s", ylim=0)
        panel.legend()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/logdet-sizes.png"))
