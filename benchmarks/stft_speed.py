"""dynops.stft against its peers: `python -m benchmarks.stft_speed [GROUP ...]`."""

import sys
from typing import NamedTuple

import numpy as np
import scipy.signal
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.stft_peers import peers
from benchmarks.timing import Contender
from benchmarks.trial import sized

# The relative RMS errors that are allowed, by the size of a real part.
TOLERANCES = {4: 1e-6, 8: 1e-14}
PEERS_ALLOWANCE = 10  # times that. MKL errs by 4e-6 on the longest frames in float32


class Case(NamedTuple):
    shape: tuple[int, int]
    n_fft: int
    hop: int
    dtype: str = "float32"
    return_complex: bool = True

    def __str__(self) -> str:
        notes = [self.dtype] * (self.dtype != "float32") + ["as real"] * (not self.return_complex)
        return " ".join([f"{list(self.shape)} {self.n_fft}/{self.hop}", *notes])


GROUPS = {
    "usual": [
        Case((16, 160_000), 400, 160, return_complex=False),
        Case((1, 480_000), 400, 160),
        Case((32, 16_000), 512, 128),
        Case((8, 220_500), 1024, 256),
        Case((4, 441_000), 2048, 512),
        Case((2, 441_000), 4096, 1024),
        Case((8, 110_250), 1024, 256, "float64"),
        Case((8, 80_000), 512, 128, "complex64"),
    ],
    "other": [
        Case((8, 80_000), 64, 16),
        Case((8, 110_250), 441, 110),
        Case((8, 160_000), 401, 160),
        Case((8, 160_000), 1009, 256),
        Case((4, 240_000), 1200, 300),
        Case((2, 441_000), 8192, 2048),
        Case((2, 441_000), 16384, 4096),
        Case((1, 1_000_000), 65536, 16384),
        Case((1, 4_000_000), 1 << 20, 1 << 19),
    ],
    "tiny": [Case((1, 1600), 400, 160)],
}
GROUPS = sized(GROUPS, {"usual": [Case((2, 4000), 400, 160)]})


def contenders(case: Case, threads: int) -> dict[str, Contender]:
    """Ours, the peers and the floor. Their results are checked in double precision."""
    parts = np.random.default_rng(0).uniform(-10, 10, (2, *case.shape))
    x = (parts[0] + 1j * parts[1] if "complex" in case.dtype else parts[0]).astype(case.dtype)
    window = scipy.signal.get_window("hann", case.n_fft).astype(x.real.dtype)

    def ours() -> np.ndarray:
        return dynops.stft(
            x, case.n_fft, case.hop, window=window, return_complex=case.return_complex
        )

    result, others = ours(), peers(x, window, case.hop, case.return_complex, threads)
    wide, weights = (torch.from_numpy(each * np.ones(1)) for each in (x, window))
    spectra = torch.stft(wide, case.n_fft, case.hop, window=weights, return_complex=True)
    exact = (spectra if case.return_complex else torch.view_as_real(spectra)).numpy()
    for name, call in {"dynops": ours, **others}.items():
        error = np.linalg.norm(np.asarray(call()) - exact) / np.linalg.norm(exact)
        if not error < TOLERANCES[window.itemsize] * (1 if call is ours else PEERS_ALLOWANCE):
            raise SystemExit(f"{case}: {name} errs by {error:.1e}")

    # A copy that moves as many bytes as the signal and the result hold together.
    source = torch.ones((x.nbytes + result.nbytes) // 8)
    target = torch.empty_like(source)
    return {"dynops": ours, **others, "floor": lambda: target.copy_(source)}


def main(groups: list[str]) -> None:
    threads = dynops.get_num_threads()
    torch.set_num_threads(threads)
    for group in groups:
        for case in GROUPS[group]:
            compete("operators", f"`stft`, {group} lengths", case, contenders(case, threads))


if __name__ == "__main__":
    main(sys.argv[1:] or list(GROUPS))
