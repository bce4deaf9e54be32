"""Awkward calls against PyTorch: `python -m benchmarks.cliffs [GROUP ...]`."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized

ROUNDS = 3
AGREEMENT = 1e-2  # halves round differently

Pair = tuple[str, Contender, Contender]  # a title, ours, PyTorch's


def noise(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype)


def stft(x: torch.Tensor, n_fft: int, hop: int, note: str = "") -> Pair:
    settings = {"window": torch.hann_window(n_fft), "return_complex": True}
    calls = (partial(f, x, n_fft, hop, **settings) for f in (dynops.stft, torch.stft))
    return f"stft {[*x.shape]} {n_fft}/{hop}{note}", *calls


def istft(x: torch.Tensor, n_fft: int, hop: int, *, c_order: bool = False) -> Pair:
    window = torch.hamming_window(n_fft)
    spectra = dynops.stft(x, n_fft, hop, window=window)
    spectra = spectra.contiguous() if c_order else spectra
    calls = (partial(f, spectra, n_fft, hop, window=window) for f in (dynops.istft, torch.istft))
    return f"istft {[*x.shape]} {n_fft}/{hop}{', C order' * c_order}", *calls


def matmul(a: torch.Tensor, b: torch.Tensor, note: str = "") -> Pair:
    dtype = "" if a.dtype is torch.float32 else f" {str(a.dtype).removeprefix('torch.')}"
    calls = (partial(f, a, b) for f in (dynops.matmul, torch.matmul))
    return f"matmul {[*a.shape]} {[*b.shape]}{dtype}{note}", *calls


def slogdet(a: torch.Tensor, note: str = "") -> Pair:
    calls = (lambda f=f: f(a)[1] for f in (dynops.slogdet, torch.linalg.slogdet))
    return f"slogdet {[*a.shape]}{note}", *calls


def transforms() -> Iterator[Pair]:
    for length, n_fft, hop in [(16, 4, 1), (1000, 127, 31), (4096, 4096, 4096)]:
        yield stft(noise(1, length), n_fft, hop)
    for n_fft, hop in [(2, 1), (3, 2), (7, 3), (256, 1), (64, 1000), (1024, 4096), (2018, 500)]:
        yield stft(noise(4, min(20_000 * hop, 1_000_000) // 4), n_fft, hop)
    for length, n_fft in [(65536, 65536), (1_000_000, 65537), (1_000_000, 44100), (200_000, 3998)]:
        yield stft(noise(1, length), n_fft, n_fft // 4)
    yield stft(noise(20_000, 40), 32, 8)
    yield stft(noise(4096, 1024).T, 256, 64, ", time stride 4 KiB")
    yield stft(noise(500_000, 2).T, 512, 128, ", interleaved")
    for length, n_fft, hop in [(64, 16, 4), (5000, 256, 1), (500_000, 512, 512), (10**5, 7, 3)]:
        yield istft(noise(2, length), n_fft, hop)
    yield istft(noise(1, 1_000_000), 65536, 16384)
    yield istft(noise(4, 131_000), 512, 128, c_order=True)


def products() -> Iterator[Pair]:
    sides = [(3, 3, 3), (33, 35, 37), (127, 129, 131), (2048, 2048, 1), (2048, 2048, 4)]
    sides += [(1, 1, 10**7), (2, 2, 10**6), (3, 15, 300_000), (64, 64, 100_000), (4096, 1, 4096)]
    sides += [(1, 4096, 4096), (10**6, 3, 3), (3, 10**6, 3), (10**6, 1, 4), (20_000, 8, 500)]
    for m, n, k in sides:
        yield matmul(noise(m, k), noise(k, n))
    for dtype in (torch.float16, torch.float64):
        yield matmul(noise(10**7, dtype=dtype), noise(10**7, dtype=dtype))
    row, square = (noise(m, 2048, dtype=torch.complex64) for m in (1, 2048))
    yield matmul(row, square)
    yield matmul(row, square.T, ", b transposed")
    yield matmul(noise(10**6, 4).T, noise(10**6, 4), ", a transposed")
    yield matmul(noise(4, 10**6), noise(4, 10**6).T, ", b transposed")
    yield matmul(noise(1, 4096), noise(4096, 4096).T, ", b transposed")
    yield matmul(noise(20_000, 1, 128), noise(20_000, 128, 1))
    yield matmul(noise(5000, 32, 32), noise(5000, 32, 1))
    yield matmul(noise(200_000, 2, 2), noise(200_000, 2, 2))
    yield matmul(noise(512, 8192)[:, :512], noise(512, 8192)[:, :512], ", row stride 32 KiB")
    yield matmul(noise(512, 2048)[:, ::4], noise(512, 2048)[:, ::4], ", every fourth column")


def determinants() -> Iterator[Pair]:
    for batch, n in [(10**6, 1), (3, 54), *((1, n) for n in (2, 17, 38, 44, 55, 161, 513))]:
        yield slogdet(noise(batch, n, n))
    yield slogdet(noise(16, 16, 4096).movedim(-1, 0), ", batch last")
    yield slogdet(noise(512, 8192)[:, :512], ", row stride 32 KiB")
    yield slogdet(noise(1024, 1024).T, ", transposed")
    yield slogdet(noise(2000, 24, 24).tril(), ", triangular")
    yield slogdet(torch.zeros(2000, 24, 24), ", zeros")
    for batch, n in [(10_000, 8), (100, 100)]:
        yield slogdet(noise(batch, n, n)[:, [*range(n - 1), 0]], ", a repeated row")


def usual() -> Iterator[Pair]:
    yield stft(noise(16, 160_000), 400, 160)
    yield istft(noise(16, 160_000), 400, 160)
    yield matmul(noise(1024, 1024), noise(1024, 1024))
    yield slogdet(noise(10_000, 16, 16))
    yield slogdet(noise(2048, 2048))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """PyTorch keeps the cores that it has: more would only slow it."""
    before = torch.get_num_threads()
    dynops.set_num_threads(count)
    if count < before:
        torch.set_num_threads(count)
    yield
    dynops.set_num_threads(None)
    if count < before:
        torch.set_num_threads(before)


def report(row: str, pairs: Iterator[Pair], note: str = "") -> None:
    for title, ours, theirs in itertools.islice(pairs, sized(None, 1)):
        results = [call().to(torch.complex128).nan_to_num(neginf=-1e6) for call in (ours, theirs)]
        # Rounding may leave PyTorch a tiny pivot where a repeated row gives us an exact zero.
        is_close = (results[0] - results[1]).norm() <= AGREEMENT * results[1].norm()
        if not is_close and not (ours() == -np.inf).all():
            raise SystemExit(f"{title}: the results differ")
        compete("awkward", row, title + note, {"dynops": ours, "PyTorch": theirs}, ROUNDS)


def main(groups: list[str]) -> None:
    torch.manual_seed(0)
    for group in (transforms, products, determinants):
        if group.__name__ in groups or not groups:
            report(group.__name__.capitalize(), group())
    if "threads" in groups or not groups:
        for count in (8 * dynops.get_num_threads(), 1):
            with threads(count):
                report("Usual calls, on one thread or too many", usual(), f", threads={count}")


if __name__ == "__main__":
    main(sys.argv[1:])
