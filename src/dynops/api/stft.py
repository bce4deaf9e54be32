"""The short-time Fourier transform in one call."""

from typing import Any

from dynops.api.planning import call
from dynops.ops.stft.op import OPERATOR


def stft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
    *,
    align_to_window: bool | None = None,
    strategy: str = "auto",
    out: Any = None,
) -> Any:
    """The short-time Fourier transform, with the results of `torch.stft`.

    Args:
        x: The signal, shape (..., time): real or complex floats, with any strides. Its dtype
            sets the precision; float16 and bfloat16 are computed and returned in float32.
        n_fft: The length of a frame.
        hop_length: The distance between frames. Default `max(1, n_fft // 4)`.
        win_length: The length of the window, which is centred in the frame. Default `n_fft`.
        window: An array of `win_length` weights, or the name of a periodic window such as
            "hann". Default rectangular.
        center: Pad both ends by `n_fft // 2`, so that frame t is centred on `t * hop_length`.
        pad_mode: "reflect", "constant" (zeros), "replicate" or "circular".
        normalized: Divide by `sqrt(n_fft)`.
        onesided: Keep only the first `n_fft // 2 + 1` bins. Default: if signal and window are real.
        return_complex: If false, add a last axis that holds the real and imaginary parts.
        align_to_window: With `center=False`, start the first window, not the first frame, at 0.
        strategy: "fft", "dft" (a product with the DFT matrix), or "auto" for the faster.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., bins, frames): a tensor if `x` is one, else a NumPy array. As in PyTorch,
        each frame's bins are adjacent in memory.
    """
    attributes = {
        "n_fft": n_fft,
        "hop_length": hop_length,
        "win_length": win_length,
        "center": center,
        "pad_mode": pad_mode,
        "normalized": normalized,
        "onesided": onesided,
        "return_complex": return_complex,
        "align_to_window": align_to_window,
        "strategy": strategy,
    }
    return call(OPERATOR, (x, window), attributes, out)
