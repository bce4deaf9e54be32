"""The STFT's padding as a linear map on tensors, and its adjoint."""

from typing import Any

import torch

from dynops.ops.stft.settings import Settings


def live_frames(s: Settings, lengths: Any, frames: int) -> Any:
    """A mask of shape (..., 1, frames)."""
    lengths = lengths.long()[..., None, None]
    return (torch.arange(frames, device=lengths.device) * s.hop + s.covered <= lengths) & (
        lengths > 0
    )


def _sources(s: Settings, lengths: Any, span: int, device: torch.device) -> tuple[Any, Any]:
    """For each padded sample, the sample that it copies, and whether it copies any."""
    index = torch.arange(span, device=device) - s.pad
    length = index.new_full((1,), s.length) if lengths is None else lengths.long()[..., None]
    if s.pad_mode == "reflect":
        index = length - 1 - (length - 1 - index.abs()).abs()
    elif s.pad_mode == "circular":
        index = index % length.clamp(min=1)
    elif s.pad_mode == "replicate":
        index = torch.minimum(index.clamp(min=0), length - 1)
    is_real = (index >= 0) & (index < length)
    return torch.where(is_real, index, 0).expand(*s.batch, span), is_real


def padded(s: Settings, x: Any, lengths: Any, span: int) -> Any:
    """Its first `span` samples."""
    index, is_real = _sources(s, lengths, span, x.device)
    return torch.where(is_real, x.gather(-1, index), 0)


def unpadded(s: Settings, grad: Any, lengths: Any) -> Any:
    """From a gradient for the samples that the frames cover."""
    if lengths is not None or s.pad_mode in ("circular", "replicate"):
        index, is_real = _sources(s, lengths, grad.shape[-1], grad.device)
        return grad.new_zeros(s.signal.shape).scatter_add(-1, index, torch.where(is_real, grad, 0))
    pad, length = s.pad, s.length
    whole = torch.nn.functional.pad(grad, (0, length + 2 * pad - grad.shape[-1]))
    inner = whole[..., pad : pad + length]
    if s.pad_mode == "reflect" and pad:
        steps = torch.arange(pad, device=grad.device)
        mirrors = torch.cat([pad - steps, length - 2 - steps]).expand(*s.batch, -1)
        ends = torch.cat([whole[..., :pad], whole[..., pad + length :]], -1)
        return inner.scatter_add(-1, mirrors, ends)
    return inner
