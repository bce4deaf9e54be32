"""The STFT as two steps: cut the signal into windowed frames, and multiply those by the DFT matrix.

That is far more arithmetic than an FFT takes, but all of it suits a matrix unit.
"""

import numpy as np

import dynops
from dynops import tl

SIDE = 64  # of a tile, at most


def infer(x, window, hop_length):
    (rows, length), n_fft = x.shape, window.size
    if hop_length < 1 or length < n_fft:
        raise ValueError("hop_length must be positive, and x at least as long as the window.")
    return dynops.Spec((rows, n_fft // 2 + 1, 1 + (length - n_fft) // hop_length), "complex64")


@tl.table
def dft_matrix(n_fft):
    """(bins, samples). The exponent is reduced first, so that no angle is large."""
    samples = np.arange(n_fft, dtype="int32")
    roots = np.exp(-2j * np.pi * samples / n_fft).astype("complex64")
    return roots[np.outer(samples[: n_fft // 2 + 1], samples) % n_fft]


def tiling(y, window, device):
    rows, _, count = y.shape
    bins, frames, samples = (device.align(min(n, SIDE)) for n in (*y.shape[1:], window.size))
    framing = tl.Tiling(
        tl.count((rows, count), (1, SIDE)),
        kernel=cut_frames,
        workspace={"frames": tl.Buffer((rows, count, window.size), "float32")},
    )
    product = tl.Tiling(
        tl.count(y.shape, (1, bins, frames)),
        kernel=transform,
        local={
            "dft": tl.Buffer((bins, samples), "complex64", at="l1"),
            "frames": tl.Buffer((samples, frames), "float32", at="l1"),
            "spectra": tl.Buffer((bins, frames), "complex64"),
        },
        tables={"dft": dft_matrix(window.size)},
    )
    return [framing, product]


@dynops.kernel
def cut_frames(tile, t, x, window, frames, local):
    rows, own = tl.block(tile, frames.shape[:2], (1, SIDE))
    for frame in range(own.start, own.stop):
        start = frame * t.hop_length
        frames[rows, frame] = x[rows, start : start + window.size] * window


@dynops.kernel
def transform(tile, t, dft, frames, y, local):
    rows, bins, own = tl.block(tile, y.shape, (1, *local.spectra.shape))
    tl.fill(local.spectra, 0)
    for samples in tl.spans(dft.shape[1], local.dft.shape[1]):
        tl.copy_in(local.dft, dft[bins, samples])
        tl.copy_in(local.frames, frames[rows.start, own, samples].T)
        tl.gemm(local.dft, local.frames, local.spectra)
    tl.copy_out(y[rows.start, bins, own], local.spectra)


def reference(x, window, hop_length):
    frames = np.lib.stride_tricks.sliding_window_view(x, window.size, -1)[:, ::hop_length]
    return np.fft.rfft(frames * window).swapaxes(1, 2)


dft_stft = dynops.Operator(
    "prototype.json",
    infer=infer,
    tiling=tiling,
    reference=reference,
    flops=lambda y, window: 4 * y.size * window.size,
    cases=[
        "x=float32[2,4000] window=float32[400]",
        "x=float32[1,300] window=float32[16] hop_length=1",
    ],
    refusals=["x=float32[1,3] window=float32[4]", "x=float32[1,8] window=float32[4] hop_length=0"],
    workloads=["x=float32[16,160000] window=float32[400]"],
)
