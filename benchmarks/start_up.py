"""The first call of a new process, with an empty cache and with a warm one."""

import statistics
import tempfile

from benchmarks.figures import state
from benchmarks.stft_process import RUNS, seconds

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


def main() -> None:
    for name, (shape, ours, theirs) in CALLS.items():
        whole = f"import numpy as np, dynops\nx = np.ones({shape}, 'float32')\n{ours}\n"
        peer, rows = f"import torch\nx = torch.ones({shape})\n{theirs}\n", []
        for _ in range(RUNS):
            with tempfile.TemporaryDirectory() as cache:
                rows.append(
                    [seconds(code, DYNOPS_CACHE_DIR=cache) for code in (whole, whole, peer)]
                )
        cold, warm, other = map(statistics.median, zip(*rows, strict=True))
        text = f"{warm:.2f} s; {cold:.2f} if it compiles (PyTorch: {other:.2f})"
        state("calls", f"Import and first `{name}`", text)


if __name__ == "__main__":
    main()
