"""The inverse STFT, and the adjoint that serves gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import COMPLEXES, Array, complex_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import OpDef, Refusal, Samples
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import Spec, check_fits, is_symbolic, spec_of
from dynops.ops.audio.framing.parameters import (
    N_FFT,
    RESULT,
    Hop,
    Lengths,
    Padding,
    Window,
    WinLength,
)
from dynops.ops.audio.framing.reference import case_of, fft_flops
from dynops.ops.audio.framing.settings import is_complex
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.istft import envelope
from dynops.ops.audio.istft.settings import IstftSettings, resolve
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike, conversion_errors, is_tensor

PAIRS_HINT = "If a last axis of 2 holds the parts, pass spec[..., 0] + 1j * spec[..., 1]."
Spectra = Annotated[
    ArrayT | NumpyLike,
    Operand(COMPLEXES, min_rank=2, dtype_hint=PAIRS_HINT, known_as=("input", "stft_matrix")),
]


def _greatest(lengths: object) -> int | None:
    """The greatest of `lengths`, or None if they are not numbers, which the call then refuses."""
    not_numbers = contextlib.suppress(TypeError, ValueError, OverflowError)
    with conversion_errors(lengths, "istft: lengths", written=False), not_numbers:
        array = np.asarray(lengths.cpu() if is_tensor(lengths) else lengths)
        check_fits("istft: the lengths need", array.nbytes)  # a broadcast would take hours to read
        return max(1, int(array.max(initial=0)))
    return None


LENGTH = Attribute(minimum=1, is_length=True, default_from=("lengths", _greatest))


@one_call
def istft(
    spec: Spectra[ArrayT],
    n_fft: Annotated[int, N_FFT],
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: Window = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Annotated[int | None, LENGTH] = None,
    return_complex: bool = False,
    *,
    lengths: Lengths = None,
    padding: Padding = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The inverse of `stft`, with the results of `torch.istft`.

    Args:
        spec: Complex spectra of shape (..., bins, frames), with any strides.
        n_fft, hop_length, win_length, window, center, normalized: As they were for `stft`. The
            window must give some weight to every sample.
        onesided: Whether `spec` has `n_fft // 2 + 1` bins. Default: unless it has `n_fft`.
        length: Cut the signal to this many samples, or pad it with zeros.
        return_complex: Give a complex signal. It needs all `n_fft` bins.
        lengths: For a batch of unequal clips, how many samples each has. A clip is made from its
            own frames alone, and zeros follow it. `length` then defaults to the greatest.
        padding: Drop so many samples at each end, whatever `center` says: up to `n_fft // 2`.
            Vocos's "same" is `(n_fft - hop_length) // 2`, which gives a hop for each frame.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., samples): a tensor if `spec` is one, else a NumPy array.
    """


@one_call
def stft_adjoint(
    spec: Spectra[ArrayT],
    window: Window = None,
    *,
    n_fft: int,
    hop_length: int,
    normalized: bool = False,
    return_complex: bool = False,
    out: None = None,
) -> ArrayT:
    """The adjoint of an STFT with no padding: the inverse's kernel, dividing by no envelope.

    For a real result, the spectra have one side.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    s = resolve(call)
    is_known = not any(map(is_symbolic, (s.overlap.frames, s.overlap.length))) and not s.lengths
    if isinstance(s.window, str) and is_known and s.spectra.size and not s.is_adjoint:
        envelope.check(s.overlap, s.window)
    dtype = complex_dtype(s.real) if s.return_complex else s.real
    return (Spec((*s.batch, s.overlap.length), dtype),)


def flops(call: Call) -> int:
    s = resolve(call)
    return fft_flops(s.clips * s.overlap.frames, s.overlap.n_fft, not s.is_complex)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    s = resolve(call)
    if not s.lengths:
        return (_inverse(s, inputs),)
    dtype = np.result_type(inputs["spec"] if s.return_complex else inputs["spec"].real)
    result = np.zeros((*s.batch, s.overlap.length), dtype)
    for index in np.ndindex(s.batch):
        if (own := s.overlap.of_clip(int(inputs["lengths"][index]))).frames:
            spectra = inputs["spec"][index][:, : own.frames]
            alone = replace(s, spectra=spec_of(spectra), overlap=own)
            result[index][: own.length] = _inverse(alone, {**inputs, "spec": spectra})
    return (result,)


def _inverse(s: IstftSettings, inputs: Mapping[str, Array]) -> Array:
    """The inverse STFT in NumPy, of spectra whose frames all count."""
    o = s.overlap
    inverse = np.fft.ifft if s.is_complex else np.fft.irfft
    frames: Array = inverse(
        inputs["spec"], o.n_fft, axis=-2, norm="ortho" if s.normalized else None
    )
    weights = np.zeros(o.n_fft, frames.dtype if is_complex(s.window) else frames.real.dtype)
    window = named_window(s.window, o.win_length) if isinstance(s.window, str) else inputs["window"]
    weights[o.window_start : o.window_start + o.win_length] = window

    total = max(o.span, o.start + o.length)
    signal = np.zeros((*s.batch, total), frames.dtype)
    envelope = np.zeros(total, weights.real.dtype)
    for frame in range(o.frames):
        covered = slice(frame * o.hop, frame * o.hop + o.n_fft)
        signal[..., covered] += frames[..., frame] * weights.conj()
        envelope[covered] += abs(weights) ** 2
    envelope[o.span :] = 1
    kept = slice(o.start, o.start + o.length)
    return (signal if s.return_complex else signal.real)[..., kept] / envelope[kept]


def adjoint_reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    o = (s := resolve(call)).overlap
    frames = np.fft.ifft(inputs["spec"], o.n_fft, -2, "ortho" if s.normalized else "forward")
    signal, weights = np.zeros((*s.batch, o.span), frames.dtype), np.conj(inputs.get("window", 1))
    for frame in range(o.frames):
        signal[..., frame * o.hop :][..., : o.n_fft] += frames[..., frame] * weights
    return (signal if s.return_complex else signal.real,)


_case = partial(case_of, dtype="complex64")


def samples() -> Samples:
    cases = (
        _case((3, 201, 70), "hann", n_fft=400, hop_length=160),
        _case((1025, 40), "hamming", n_fft=2048, length=25_000),
        _case((40, 8, 3), Spec(15, "float64"), n_fft=15, hop_length=2, normalized=True),
        _case(
            (2, 20, 99), "hamming", dtype="complex128", n_fft=20, center=False, return_complex=True
        ),
        _case((74, 30), n_fft=74, win_length=50, length=99),
        _case((2, 21, 30), Spec(19, "complex64"), n_fft=21, win_length=19, return_complex=True),
        _case((2, 20, 30), Spec(20, "complex128"), dtype="complex128", n_fft=20, length=200),
    )
    refusals = (
        Refusal(_case((3, 4, 2), dtype="float32", n_fft=4), InvalidTypeError, "last axis of 2"),
        Refusal(_case((9, 3), n_fft=4), InvalidValueError, "swapaxes"),
        Refusal(_case((3, 0), n_fft=4), InvalidValueError, "needs a frame"),
        Refusal(_case((3, 4), n_fft=4, padding=3), InvalidValueError, "at most n_fft // 2"),
        Refusal(_case((3, 4), n_fft=4, return_complex=True), InvalidValueError, "all 4 bins"),
        Refusal(_case((3, 4), n_fft=4, hop_length=5), InvalidValueError, "leaves gaps"),
        Refusal(
            _case((3, 4), "hann", n_fft=4, center=False), InvalidValueError, "sample 0 gets no"
        ),
        Refusal(
            _case((3, 4), "hann", n_fft=4, hop_length=4), InvalidValueError, "overlap too little"
        ),
    )
    workloads = (_case((16, 201, 1001), "hann", n_fft=400, hop_length=160),)
    return Samples(cases, refusals, workloads)


ISTFT = OpDef.built_in(
    istft, RESULT, infer=infer, reference=reference, flops=flops, make_samples=samples
)
STFT_ADJOINT = OpDef.built_in(
    stft_adjoint, RESULT, infer=infer, reference=adjoint_reference, flops=flops
)
