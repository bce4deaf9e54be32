"""Where the DFT matrix beats the FFT: the measurement behind `strategy="auto"`."""

import functools

import numpy as np

import dynops
from benchmarks.timing import race
from benchmarks.trial import sized

LENGTHS = {
    "float32": (8, 13, 37, 74, 94, 111, 148, 401, 1009),
    "complex64": (8, 13, 37, 53, 67, 111),
}
LENGTHS = sized(LENGTHS, {"float32": (8,)})
FRAMES = sized(4000, 40)


def main() -> None:
    print("| Signal | `n_fft`: FFT time / DFT time |\n|---|---|")
    for dtype, lengths in LENGTHS.items():
        cells = []
        for n_fft in lengths:
            x = np.random.default_rng(0).standard_normal(FRAMES * (n_fft // 2)).astype(dtype)
            stft = functools.partial(dynops.stft, x, n_fft, n_fft // 2, window="hann")
            fft, dft = race(
                {s: functools.partial(stft, strategy=s) for s in ("fft", "dft")}
            ).values()
            cells.append(f"{n_fft}: {fft / dft:.2f}")
        print(f"| {dtype} | {', '.join(cells)} |")


if __name__ == "__main__":
    main()
