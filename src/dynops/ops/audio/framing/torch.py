"""Framing in PyTorch's operations, with the adjoints of the padding and of the STFT."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynops.core.dtypes import Array
from dynops.core.spec import Spec
from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.settings import REFLECT_TWICE, SYMMETRIC, StftSettings
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.istft.op import stft_adjoint
from dynops.runtime.arrays import needs_dispatcher
from dynops.runtime.devices import gpu_backend, is_on_gpu

Options = dict[str, Any]  # keywords that several calls share


def lengths_on(lengths: Tensor, device: torch.device) -> Tensor:
    """The lengths as int64 on a device. The caller's may be on the host."""
    return lengths.long().to(device, non_blocking=True)


def live_frames(s: StftSettings, lengths: Tensor, spectra: Tensor) -> Tensor:
    """A mask of the frames that lie within each clip, of shape (..., 1, frames)."""
    lengths = lengths_on(lengths, spectra.device)[..., None, None]
    lengths = torch.full_like(lengths, s.length) if s.is_silenced else lengths
    ends = torch.arange(spectra.shape[-1], device=spectra.device) * s.hop + s.covered
    return (ends <= lengths) & (lengths > 0)


def _sources(
    s: StftSettings, lengths: Tensor | None, span: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The index of the sample that each padded sample copies, and whether it copies any."""
    index = torch.arange(span, device=device) - s.pad
    length = known = index.new_full((1,), s.length)
    if lengths is not None:
        known = lengths_on(lengths, device)[..., None]
        length = length if s.is_silenced else known
    if s.pad_mode == REFLECT_TWICE:  # from the outer padding to the inner
        last = length - 1 + 2 * s.inner_pad
        index = last - (last - (index + s.inner_pad).abs()).abs() - s.inner_pad
    if s.pad_mode == SYMMETRIC:
        index = index % (2 * length.clamp(min=1))
        index = torch.minimum(index, 2 * length - 1 - index)
    elif s.pad_mode in ("reflect", REFLECT_TWICE):
        index = length - 1 - (length - 1 - index.abs()).abs()
    elif s.pad_mode == "circular":
        index = index % length.clamp(min=1)
    elif s.pad_mode == "replicate":
        index = torch.minimum(index.clamp(min=0), length - 1)
    is_sample = (index >= 0) & (index < known)
    return torch.where(is_sample, index, 0).expand(*s.batch, span), is_sample


def padded(s: StftSettings, x: Tensor, lengths: Tensor | None) -> Tensor:
    """The part of the padded signal that the frames cover."""
    index, is_sample = _sources(s, lengths, s.span, x.device)
    return torch.where(is_sample, x.gather(-1, index), 0)


def unpadded(s: StftSettings, grad: Tensor, lengths: Tensor | None) -> Tensor:
    """The adjoint of `padded`: add each padded sample's gradient to the sample that it copies."""
    if lengths is not None or s.pad_mode not in ("reflect", "constant"):
        index, is_sample = _sources(s, lengths, grad.shape[-1], grad.device)
        return grad.new_zeros(s.signal.shape).scatter_add(
            -1, index, torch.where(is_sample, grad, 0)
        )
    whole = pad(grad, (0, s.length + 2 * s.pad - grad.shape[-1]))
    inner = whole[..., s.pad : s.pad + s.length]
    if s.pad_mode == "reflect" and s.pad:
        steps = torch.arange(s.pad, device=grad.device)
        mirrors = torch.cat([s.pad - steps, s.length - 2 - steps]).expand(*s.batch, -1)
        ends = torch.cat([whole[..., : s.pad], whole[..., s.pad + s.length :]], -1)
        return inner.scatter_add(-1, mirrors, ends)
    return inner


def _known(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The signals with zeros past their lengths."""
    if lengths is None:
        return x
    times = torch.arange(x.shape[-1], device=x.device)
    return torch.where(times < lengths_on(lengths, x.device)[..., None], x, 0)


def emphasised(
    s: StftSettings, x: Tensor, lengths: Tensor | None
) -> tuple[StftSettings, Tensor, Tensor | None]:
    """Apply any pre-emphasis. Returns the framing, signal and lengths that then remain."""
    if not s.preemphasis:
        return s, x, lengths
    x = _known(x, lengths).to(torch.promote_types(x.dtype, torch.float32))
    x = x - s.preemphasis * pad(x, (1, 0))[..., :-1]
    return replace(s, preemphasis=0, is_silenced=False), x, None if s.is_silenced else lengths


def prepared(p: preparation.Preparation, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Kaldi's preparation of (..., frames, samples): before the pre-emphasis, and after it."""
    if p.dither:
        numbers, samples = (torch.arange(n, device=frames.device) for n in frames.shape[-2:])
        keys = preparation.hashed(numbers + preparation.first_counter(p.seed))[:, None]
        noise = preparation.noise_sums(keys, samples).to(frames.dtype) - preparation.NOISE_MEAN
        frames = frames + noise * (p.dither / preparation.NOISE_DEVIATION)
    raw = frames - frames.mean(-1, keepdim=True) if p.removes_dc else frames
    return raw, raw - p.preemphasis * torch.cat([raw[..., :1], raw[..., :-1]], -1)


def as_constant(array: Array, like: Tensor) -> Tensor:
    """A real table as a tensor, in the precision and on the device of `like`."""
    if not (torch.compiler.is_compiling() or needs_dispatcher(like)) and is_on_gpu(like):
        gpu = gpu_backend(max(like.get_device(), 0)).gpu  # a new copy would synchronise
        with gpu.current():
            gpu.use_tables([copy := gpu.table(array)])
        return copy.to(like.dtype.to_real())
    return torch.tensor(array, dtype=like.dtype.to_real(), device=like.device)


def frame_weights(
    window: Tensor | None, name: Spec | str, length: int, n_fft: int, like: Tensor
) -> Tensor:
    """The window in the middle of a frame, in the precision of a complex tensor."""
    real = like.dtype.to_real()
    if window is None:
        window = as_constant(named_window(str(name), length), like)
    start = (n_fft - length) // 2
    return pad(
        window.to(like.dtype if window.is_complex() else real), (start, n_fft - length - start)
    )


def window_gradient(
    signal: Tensor, spectra: Tensor, n_fft: int, hop: int, **options: Any
) -> Tensor:
    """The gradient of a frame's `n_fft` weights, summed over all frames.

    With a hop of `n_fft`, the adjoint lays the frames side by side.
    """
    frames = stft_adjoint(spectra, n_fft=n_fft, hop_length=n_fft, **options)
    frames = frames.unflatten(-1, (spectra.shape[-1], n_fft))
    products = signal.unfold(-1, n_fft, hop).conj() * frames
    return products.contiguous().flatten(0, -2).sum(0)


def through_stft(
    s: StftSettings, inputs: Sequence[Tensor], grad: Tensor, needs: Sequence[bool]
) -> list[Tensor | None]:
    """Turn a gradient for the complex spectra into those for the signal and the window."""
    x, window, lengths = inputs[:3]
    if 0 in grad.shape:
        return [None if each is None else torch.zeros_like(each) for each in (x, window)]
    if lengths is not None:
        grad = torch.where(live_frames(s, lengths, grad), grad, 0)
    options: Options = {"normalized": s.normalized, "return_complex": not s.onesided}
    by_x = by_window = None
    if needs[0]:
        weights = frame_weights(window, s.window, s.win_length, s.n_fft, grad)
        whole = stft_adjoint(grad, weights, n_fft=s.n_fft, hop_length=s.hop, **options)
        by_x = unpadded(s, whole, lengths)
    if needs[1]:
        by_weights = window_gradient(padded(s, x, lengths), grad, s.n_fft, s.hop, **options)
        by_window = by_weights.narrow(0, s.window_start, s.win_length)
    return [by_x, by_window]
