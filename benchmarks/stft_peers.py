"""The STFT as each peer does it best. Every call pads, windows and allocates its output."""

import numpy as np
import scipy.fft
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.peers import optional
from benchmarks.timing import Contender

ducc0, librosa, pyfftw = (optional(name) for name in ("ducc0", "librosa", "pyfftw"))


def peers(
    x: np.ndarray, window: np.ndarray, hop: int, return_complex: bool, threads: int
) -> dict[str, Contender]:
    n_fft, real = len(window), x.dtype.kind == "f"
    tensor, tensor_window = torch.from_numpy(x), torch.from_numpy(window)

    def frames() -> np.ndarray:
        padded = np.pad(x, [(0, 0), (n_fft // 2, n_fft // 2)], "reflect")
        return sliding_window_view(padded, n_fft, axis=-1)[:, ::hop]

    def shaped(spectra: np.ndarray) -> np.ndarray:
        """From (batch, frames, bins) to PyTorch's shape, with no copy."""
        parts = spectra if return_complex else spectra[..., None].view(window.dtype)
        return parts.swapaxes(1, 2)

    def with_torch() -> torch.Tensor:
        spectra = torch.stft(tensor, n_fft, hop, window=tensor_window, return_complex=True)
        return spectra if return_complex else torch.view_as_real(spectra)

    def with_librosa() -> np.ndarray:
        spectra = librosa.stft(x, n_fft=n_fft, hop_length=hop, window=window, pad_mode="reflect")
        return spectra if return_complex else spectra[..., None].view(window.dtype)

    def with_scipy() -> np.ndarray:
        fft = scipy.fft.rfft if real else scipy.fft.fft
        return shaped(fft(frames() * window, overwrite_x=True, workers=threads))

    def with_ducc() -> np.ndarray:
        fft = ducc0.fft.r2c if real else ducc0.fft.c2c
        return shaped(fft(frames() * window, axes=(2,), nthreads=threads))

    # FFTW is planned ahead, by measurement, and keeps its input buffer.
    fftw = pyfftw and (pyfftw.builders.rfft if real else pyfftw.builders.fft)(
        pyfftw.empty_aligned(frames().shape, x.dtype),
        planner_effort="FFTW_MEASURE",
        threads=threads,
    )

    def with_fftw() -> np.ndarray:
        np.multiply(frames(), window, out=fftw.input_array)
        return shaped(fftw(output_array=pyfftw.empty_aligned(fftw.output_shape, fftw.output_dtype)))

    found = {"PyTorch": with_torch, "SciPy": with_scipy}
    found |= {"pyFFTW": with_fftw} if pyfftw else {}
    found |= {"ducc0": with_ducc} if ducc0 else {}
    return found | (
        {"librosa": with_librosa} if librosa and real else {}
    )  # it refuses complex ones
