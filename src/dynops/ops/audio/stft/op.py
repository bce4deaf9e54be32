"""The short-time Fourier transform. The operators built on it share its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array, complex_dtype, compute_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call
from dynops.core.spec import Spec, c_strides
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
from dynops.ops.audio.framing.reference import clip_by_clip, flops, spectra_of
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
    """Shape (..., bins, frames), stored frame by frame."""
    s = resolve(call)
    real = compute_dtype(s.signal.dtype)
    *batch, frame, bin_, part = c_strides((*s.batch, s.result_frames, s.bins, 2), real.itemsize)
    shape, strides = (*s.batch, s.bins, s.result_frames), (*batch, bin_, frame)
    if s.return_complex:
        return (Spec(shape, complex_dtype(real), strides),)
    return (Spec((*shape, 2), real, (*strides, part)),)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return (clip_by_clip(resolve(call), inputs, spectra_of),)


def _case(x: Spec | None, window: Spec | str | None = None, **attributes: object) -> Case:
    return Case((x, window), attributes)


def _f32(*shape: int) -> Spec:
    return Spec(shape, "float32")


def with_n_fft(n_fft: int) -> Case:
    return Case((Spec(4 * n_fft, "float32"),), {"n_fft": n_fft})


def samples() -> Samples:
    cases = (
        _case(_f32(3, 16000), _f32(400), n_fft=400, hop_length=160, return_complex=False),
        _case(_f32(2, 3, 4000), "hann", n_fft=512, hop_length=128, normalized=True),
        _case(_f32(9000), Spec(1024, "float64"), n_fft=1024, pad_mode="constant"),
        _case(_f32(30000), "hamming", n_fft=2048, win_length=1201, pad_mode="circular"),
        _case(_f32(2, 30000), "hann", n_fft=4096, pad_mode="replicate"),
        _case(_f32(5, 999), n_fft=256, win_length=99, center=False, align_to_window=True),
        _case(_f32(2, 3000), "hann", n_fft=441, hop_length=500, onesided=False),
        _case(_f32(2, 3000), "hann", n_fft=401),  # a prime
        _case(_f32(2, 3000), "hann", n_fft=167, onesided=False),  # one whose convolution is padded
        _case(_f32(2, 3000), "hann", n_fft=301, strategy="dft"),
        _case(Spec(3000, "complex128"), Spec(150, "complex64"), n_fft=150, strategy="dft"),
        _case(_f32(150_000), "hann", n_fft=65536),  # far beyond L1
        _case(_f32(50_000), "hann", n_fft=2 * 10007),  # twice a prime
        _case(Spec((2, 4000), "float16"), "hann", n_fft=400),
        _case(Spec((2, 4000), "float64"), Spec(400, "float64"), n_fft=400),
        _case(Spec((2, 4000), "complex64"), _f32(512), n_fft=512),
        _case(Spec((2, 4000), "complex128"), Spec(200, "complex128"), n_fft=200),
    )
    refusals = (
        Refusal(_case(None, n_fft=4), MissingArgumentError, "x is required"),
        Refusal(_case(_f32(8)), MissingArgumentError, "n_fft is required"),
        Refusal(_case(Spec(8, "int16"), n_fft=4), InvalidTypeError, "x has dtype int16"),
        Refusal(
            _case(_f32(8), Spec(4, "bool"), n_fft=4), InvalidTypeError, "window has dtype bool"
        ),
        Refusal(_case(_f32(), n_fft=4), InvalidValueError, "at least 1-D"),
        Refusal(_case(_f32(8), _f32(1, 4), n_fft=4), InvalidValueError, "must be 1-D"),
        Refusal(_case(_f32(8), n_fft=4.0), InvalidTypeError, "must be an integer"),
        Refusal(_case(_f32(8), n_fft=0), InvalidValueError, "n_fft=0 must be at least 1"),
        Refusal(_case(_f32(8), n_fft=2**40), InvalidValueError, "at most 16777216"),
        Refusal(_case(_f32(8), n_fft=4, hop_length=0), InvalidValueError, "pass None"),
        Refusal(_case(_f32(8), n_fft=4, win_length=0), InvalidValueError, "pass None"),
        Refusal(_case(_f32(8), n_fft=4, win_length=5), InvalidValueError, "at most n_fft=4"),
        Refusal(_case(_f32(8), _f32(3), n_fft=4), InvalidValueError, "Pass win_length=3"),
        Refusal(_case(_f32(8), "han", n_fft=4), InvalidValueError, "'hann'"),
        Refusal(_case(_f32(8), n_fft=4, pad_mode="mean"), InvalidValueError, "'replicate'"),
        Refusal(_case(_f32(8), n_fft=4, center="no"), InvalidTypeError, "True or False"),
        Refusal(_case(_f32(8), n_fft=4, align_to_window=True), InvalidValueError, "center=False"),
        Refusal(_case(_f32(2), n_fft=4), InvalidValueError, "at least 3"),
        Refusal(_case(_f32(2), n_fft=6, pad_mode="circular"), InvalidValueError, "at least 3"),
        Refusal(_case(_f32(0), n_fft=4, pad_mode="replicate"), InvalidValueError, "at least 1"),
        Refusal(_case(_f32(16000, 2), n_fft=400, center=False), InvalidValueError, "pass x.T"),
        Refusal(_case(Spec(8, "complex64"), n_fft=4, onesided=True), InvalidValueError, "onesided"),
    )
    workloads = (Case((Spec((16, 160_000), "float32"), "hann"), {"n_fft": 400, "hop_length": 160}),)
    return Samples(cases, refusals, workloads, with_n_fft)


STFT = OpDef.built_in(
    stft,
    RESULT,
    infer=infer,
    reference=reference,
    flops=lambda call: flops(resolve(call)),
    make_samples=samples,
)
