"""The relative RMS error of dynops.stft and torch.stft against an FFT in a wider precision."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

import dynops
from benchmarks.figures import state
from benchmarks.trial import sized

DTYPES = ("float32", "float64", "complex64", "complex128")
POWERS = (1024, 2048, 4096, 8192, 65536, 1 << 20)
SMOOTH = (960, 961, 1000, 1200, 2205, 6000, 44100, 48000, 3**12)
WITH_A_LARGE_PRIME = (521, 1009, 1102, 8191, 2 * 10007, 65537, 1048573)
LARGE = POWERS + SMOOTH + WITH_A_LARGE_PRIME
LENGTHS = sized((*range(1, 513), *LARGE), (20,))
SAMPLES = 20_000  # enough frames for a steady figure


def errors(n_fft: int, dtype: str, strategy: str = "auto") -> tuple[float, float]:
    """Ours and PyTorch's, on uniform noise under a Hamming window."""
    hop = n_fft // 2 + 1
    parts = np.random.default_rng(n_fft).uniform(-10, 10, (2, max(SAMPLES, n_fft + hop)))
    is_real = "float" in dtype
    x = (parts[0] if is_real else parts[0] + 1j * parts[1]).astype(dtype)
    window = np.hamming(n_fft).astype(x.real.dtype)

    wider = np.longdouble if window.dtype == np.float64 else np.float64
    frames = sliding_window_view(x, n_fft)[::hop] * window.astype(wider)
    exact = (np.fft.rfft if is_real else np.fft.fft)(frames).T
    ours = dynops.stft(x, n_fft, hop, window=window, center=False, strategy=strategy)
    tensor, weights = torch.from_numpy(x), torch.from_numpy(window)
    theirs = torch.stft(tensor, n_fft, hop, window=weights, center=False, return_complex=True)

    size = np.linalg.norm(exact.astype(complex))

    def error(result: np.ndarray) -> float:
        return float(np.linalg.norm((result - exact).astype(complex)) / size)

    return error(ours), error(theirs.numpy())


def main() -> None:
    for dtype in DTYPES:
        found = np.array([errors(n_fft, dtype) for n_fft in LENGTHS])
        ours, theirs = found.max(0) / np.finfo(dtype).eps
        state("accuracy", f"`stft`, {dtype}", f"{ours:.1f} ({theirs:.1f})")


if __name__ == "__main__":
    main()
