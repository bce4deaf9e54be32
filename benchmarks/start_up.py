"""The first call of a new process, with an empty cache and with a warm one."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.stft_process import RUNS, figure, seconds

EXAMPLE = Path(__file__).parent.parent / "examples" / "softmax"

# The input's shape, and the call in dynops and in PyTorch.
CALLS = {
    "stft": (
        (16, 16000),
        "dynops.stft(x, 400, 160, window='hann')",
        "torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True)",
    ),
    "logdet": ((1000, 16, 16), "dynops.logdet(x)", "torch.logdet(x)"),
    "matmul": ((256, 256), "dynops.matmul(x, x)", "x @ x"),
}

PREPARED = """
import time, numpy as np, dynops
x = np.random.default_rng(0).standard_normal({shape}, "float32")
{ready}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


def cold_and_warm(measure, code: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        return measure(code, DYNOPS_CACHE_DIR=cache), measure(code, DYNOPS_CACHE_DIR=cache)


def main() -> None:
    print(f"Seconds, medians of {RUNS}. A process includes its imports.\n")
    print("| Call | First call, cold | Process, cold | Process, warm | Process, PyTorch |")
    print("|---|--:|--:|--:|--:|")
    for name, (shape, ours, theirs) in CALLS.items():
        alone = PREPARED.format(shape=shape, ready=f"dynops.{name}", call=ours)
        whole = f"import numpy as np, dynops\nx = np.ones({shape}, 'float32')\n{ours}\n"
        peer = f"import torch\nx = torch.ones({shape})\n{theirs}\n"
        rows = [
            (cold_and_warm(figure, alone)[0], *cold_and_warm(seconds, whole), seconds(peer))
            for _ in range(RUNS)
        ]
        medians = (f"{statistics.median(column):.2f}" for column in zip(*rows, strict=True))
        print(f"| {name} | {' | '.join(medians)} |")
    ready = f"softmax = dynops.load({str(EXAMPLE)!r})"
    code = PREPARED.format(shape=(8, 100), ready=ready, call="softmax(x)")
    rows = [cold_and_warm(figure, code) for _ in range(RUNS)]
    cold, warm = map(statistics.median, zip(*rows, strict=True))
    print(f"\nThe first call of the example softmax: {cold:.2f} s cold, {1e3 * warm:.0f} ms warm.")


if __name__ == "__main__":
    main()
