"""The STFT from C, beside Python and PyTorch: `python -m benchmarks.c_speed`."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch

import dynops
from benchmarks.figures import state
from benchmarks.timing import PAUSE_SECONDS
from benchmarks.trial import sized

ROUNDS = sized(15, 1)
CALLS = sized({(16, 160_000): 25, (1, 1600): 500}, {(1, 1600): 2})  # in a round
OPTIONS = {"n_fft": 400, "hop_length": 160, "center": False}


def compare(program: Path, shape: tuple[int, int], calls: int) -> None:
    rng = np.random.default_rng(0)
    x, window = (rng.uniform(-10, 10, each).astype("float32") for each in (shape, 400))
    ours = partial(dynops.stft, x, window=window, return_complex=False, **OPTIONS)
    out = ours().copy()  # frequency-major, as C's is
    theirs = partial(
        torch.stft,
        torch.from_numpy(x),
        window=torch.from_numpy(window),
        return_complex=True,
        **OPTIONS,
    )
    with subprocess.Popen(
        [program, *map(str, shape)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def from_c() -> float:
            print(calls, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        def median_of(call: object) -> float:
            return statistics.median(timeit.repeat(call, number=1, repeat=calls))

        contenders = [
            from_c,
            partial(median_of, partial(ours, out=out)),
            partial(median_of, theirs),
        ]
        rounds = [
            [time.sleep(PAUSE_SECONDS) or each() for each in contenders] for _ in range(ROUNDS)
        ]
    c, python, peer = (
        f"{1e3 * statistics.median(times):.2g}" for times in zip(*rounds, strict=True)
    )
    state(
        "calls", f"`aclStft` from C, {list(shape)}", f"{c} ms (Python: {python}; PyTorch: {peer})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "stft"), Path(__file__).with_name("c_stft.c")
        subprocess.run(
            [sys.executable, "-m", "dynops", "cc", "-O2", source, "-o", program], check=True
        )
        for shape, calls in CALLS.items():
            compare(program, shape, calls)
        once = partial(
            subprocess.run, [program, "1", "1600"], input=b"1", check=True, capture_output=True
        )
        seconds = statistics.median(timeit.repeat(once, number=1, repeat=sized(5, 1)))
        state("calls", "A whole C program", f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
