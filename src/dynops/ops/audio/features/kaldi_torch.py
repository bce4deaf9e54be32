"""Kaldi's preparation of frames under PyTorch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.torch import as_constant, padded
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.stft.op import stft


class Frames(NamedTuple):
    """A signal's prepared frames, each tensor of shape (..., frames, samples)."""

    s: StftSettings
    p: preparation.Preparation
    raw: Tensor  # before the pre-emphasis
    windowed: Tensor

    @classmethod
    def of(cls, s: StftSettings, x: Tensor, lengths: Tensor | None) -> "Frames":
        """Cut a signal into frames, and prepare and window them."""
        assert s.preparation
        p, raw = s.preparation, padded(s, x, lengths)[..., _sample_indices(s, x)]
        if p.dither:
            frames, samples = (torch.arange(n, device=x.device) for n in (s.frames, s.width))
            keys = preparation.hashed(frames + preparation.first_counter(p.seed))[:, None]
            noise = preparation.noise_sums(keys, samples).to(x.dtype) - preparation.NOISE_MEAN
            raw = raw + noise * (p.dither / preparation.NOISE_DEVIATION)
        raw = raw - raw.mean(-1, keepdim=True) if p.removes_dc else raw
        window = as_constant(named_window(str(s.window), s.width), x)
        emphasised = raw - p.preemphasis * torch.cat([raw[..., :1], raw[..., :-1]], -1)
        return cls(s, p, raw, emphasised * window)

    def spectra(self) -> Tensor:
        n_fft = self.s.n_fft
        signal = pad(self.windowed, (0, n_fft - self.s.width)).flatten(-2)
        return stft(signal, n_fft, n_fft, center=False)

    def energies(self) -> Tensor:
        """The sum of squares of each frame, of shape (..., 1, frames)."""
        assert self.p.energy
        return (self.raw if self.p.energy.is_raw else self.windowed).square().sum(-1)[..., None, :]


def _sample_indices(s: StftSettings, like: Tensor) -> Tensor:
    """The index of each frame's samples in the padded signal, of shape (frames, samples)."""
    frames, samples = (torch.arange(n, device=like.device) for n in (s.frames, s.width))
    return frames[:, None] * s.hop + samples
