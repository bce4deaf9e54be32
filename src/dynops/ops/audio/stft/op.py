"""The short-time Fourier transform."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array, complex_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.parameters import (
    N_FFT,
    PAD_MODE,
    RESULT,
    SIGNAL,
    Hop,
    Lengths,
    Window,
    WinLength,
)
from dynops.ops.audio.framing.reference import case_of, clip_by_clip, flops, spectra_of
from dynops.ops.audio.framing.settings import resolve
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike


@one_call
def stft(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    n_fft: Annotated[int, N_FFT],
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: Window = None,
    center: bool = True,
    pad_mode: Annotated[str, PAD_MODE] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
    *,
    align_to_window: bool | None = None,
    lengths: Lengths = None,
    strategy: Annotated[str, Attribute(choices=("auto", "fft", "dft"))] = "auto",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The short-time Fourier transform, with the results of `torch.stft`.

    Args:
        x: The signal, shape (..., time): real or complex floats, with any strides. Its dtype
            sets the precision; float16 and bfloat16 are computed and returned in float32. Or
            `Clips`, for which the result is a list.
        n_fft: The length of a frame.
        hop_length: The distance between frames. Default `max(1, n_fft // 4)`.
        win_length: The length of the window, which is centred in the frame. Default `n_fft`.
        window: An array of `win_length` weights, or a name such as "hann" or "hann_symmetric",
            a tuple such as `("kaiser", 8)`, or a function of the length. Default rectangular.
        center: Pad both ends by `n_fft // 2`, so that frame t is centred on `t * hop_length`.
        pad_mode: "reflect", "constant" (zeros), "replicate" or "circular".
        normalized: Divide by `sqrt(n_fft)`.
        onesided: Keep only the first `n_fft // 2 + 1` bins. Default: if signal and window are real.
        return_complex: If false, add a last axis that holds the real and imaginary parts.
        align_to_window: With `center=False`, start the first window, not the first frame, at 0.
        lengths: For a batch of unequal clips, how many samples each has. A clip gets the frames
            that it would get alone, and then zeros; `frame_count` says how many.
        strategy: "fft", "dft" (a product with the DFT matrix), or "auto" for the faster.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., bins, frames): a tensor if `x` is one, else a NumPy array. As in PyTorch,
        each frame's bins are adjacent in memory.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    """The result has shape (..., bins, frames), and is stored frame by frame."""
    s = resolve(call)
    spectra = s.frame_major(s.bins, complex_dtype(s.real))
    if s.return_complex:
        return (spectra,)
    return (Spec((*spectra.shape, 2), s.real, (*spectra.strides, s.real.itemsize)),)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return (clip_by_clip(resolve(call), inputs, spectra_of),)


def samples() -> Samples:
    cases = (
        case_of((3, 16000), Spec(400, "float32"), n_fft=400, hop_length=160, return_complex=False),
        case_of((2, 3, 4000), "hann", n_fft=512, hop_length=128, normalized=True),
        case_of(9000, Spec(1024, "float64"), n_fft=1024, pad_mode="constant"),
        case_of(30000, "hamming", n_fft=2048, win_length=1201, pad_mode="circular"),
        case_of((2, 30000), "hann", n_fft=4096, pad_mode="replicate"),
        case_of((5, 999), n_fft=256, win_length=99, center=False, align_to_window=True),
        case_of((2, 3000), "hann", n_fft=441, hop_length=500, onesided=False),
        case_of((2, 3000), "hann", n_fft=401),  # a prime
        case_of((2, 3000), "hann", n_fft=167, onesided=False),  # one whose convolution is padded
        case_of((2, 3000), "hann", n_fft=301, strategy="dft"),
        case_of(3000, Spec(150, "complex64"), dtype="complex128", n_fft=150, strategy="dft"),
        case_of(150_000, "hann", n_fft=65536),  # far beyond L1
        case_of(50_000, "hann", n_fft=2 * 10007),  # twice a prime
        case_of((2, 4000), "hann", dtype="float16", n_fft=400),
        case_of((2, 4000), Spec(400, "float64"), dtype="float64", n_fft=400),
        case_of((2, 4000), Spec(512, "float32"), dtype="complex64", n_fft=512),
        case_of((2, 4000), Spec(200, "complex128"), dtype="complex128", n_fft=200),
    )
    refusals = (
        Refusal(Case((None,), {"n_fft": 4}), MissingArgumentError, "x is required"),
        Refusal(case_of(8), MissingArgumentError, "n_fft is required"),
        Refusal(case_of(8, dtype="int16", n_fft=4), InvalidTypeError, "x has dtype int16"),
        Refusal(case_of(8, Spec(4, "bool"), n_fft=4), InvalidTypeError, "window has dtype bool"),
        Refusal(case_of((), n_fft=4), InvalidValueError, "at least 1-D"),
        Refusal(case_of(8, Spec((1, 4), "float32"), n_fft=4), InvalidValueError, "must be 1-D"),
        Refusal(case_of(8, n_fft=4.0), InvalidTypeError, "must be an integer"),
        Refusal(case_of(8, n_fft=0), InvalidValueError, "n_fft=0 must be at least 1"),
        Refusal(case_of(8, n_fft=2**40), InvalidValueError, "at most 16777216"),
        Refusal(case_of(8, n_fft=4, hop_length=0), InvalidValueError, "pass None"),
        Refusal(case_of(8, n_fft=4, win_length=0), InvalidValueError, "pass None"),
        Refusal(case_of(8, n_fft=4, win_length=5), InvalidValueError, "at most n_fft=4"),
        Refusal(case_of(8, Spec(3, "float32"), n_fft=4), InvalidValueError, "Pass win_length=3"),
        Refusal(case_of(8, "han", n_fft=4), InvalidValueError, "'hann'"),
        Refusal(case_of(8, n_fft=4, pad_mode="mean"), InvalidValueError, "'replicate'"),
        Refusal(case_of(8, n_fft=4, center="no"), InvalidTypeError, "True or False"),
        Refusal(case_of(8, n_fft=4, align_to_window=True), InvalidValueError, "center=False"),
        Refusal(case_of(2, n_fft=4), InvalidValueError, "at least 3"),
        Refusal(case_of(2, n_fft=6, pad_mode="circular"), InvalidValueError, "at least 3"),
        Refusal(case_of(0, n_fft=4, pad_mode="replicate"), InvalidValueError, "at least 1"),
        Refusal(case_of((16000, 2), n_fft=400, center=False), InvalidValueError, "pass x.T"),
        Refusal(
            case_of(8, dtype="complex64", n_fft=4, onesided=True), InvalidValueError, "onesided"
        ),
    )
    workloads = (case_of((16, 160_000), "hann", n_fft=400, hop_length=160),)
    return Samples(cases, refusals, workloads, lambda n_fft: case_of(4 * n_fft, n_fft=n_fft))


STFT = OpDef.built_in(
    stft,
    RESULT,
    infer=infer,
    reference=reference,
    flops=lambda call: flops(resolve(call)),
    make_samples=samples,
)
