"""What `dynops stft` computes, block by block. The bits are those of one call on the whole."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import dynops
from dynops.cli.commands.options import Feature
from dynops.cli.io.recording import Recording
from dynops.core.dtypes import Array
from dynops.core.errors import FileError, InvalidValueError
from dynops.core.spec import Spec
from dynops.ops.spectrogram import settings as mel
from dynops.ops.stft.streaming import Chunker, framing_of

MAX_BLOCK_BINS = 1 << 19  # in the frames that are held at once; a short hop gives very many


OPERATORS: dict[Feature, tuple[str, dict[str, Any]]] = {
    Feature.complex: ("stft", {}),
    Feature.magnitude: ("spectrogram", {"power": 1.0}),
    Feature.power: ("spectrogram", {}),
    Feature.log_mel: ("log_mel", {}),
}


@dataclass
class Analysis:
    """For one recording."""

    kind: Feature
    window: str
    framing: Mapping[str, Any]  # the attributes that all kinds share
    mels: Mapping[str, Any]
    is_whisper: bool
    samples: int = 0
    seconds: float = 0  # spent computing
    explanation: str = ""
    peaks: Any = field(default=-np.inf)  # of each channel

    def __post_init__(self) -> None:
        self.settings = framing_of("stft", self.window, **self.framing)
        name, own = OPERATORS[self.kind]
        self._name, self._function = name, getattr(dynops, name)
        self._attributes = {**self.framing, **own, "center": False}

    def blocks(self, recording: Recording) -> Iterator[Array]:
        """Frames last. Whisper's still need `clamped`, when all have been seen."""
        if self.kind is Feature.log_mel:
            if not recording.rate:
                raise InvalidValueError("mel filters need the file's rate. Pass --sample-rate.")
            self._attributes |= {**self.mels, "sample_rate": recording.rate}
        held = None  # Whisper drops the last frame
        for frames in self._frames(recording):
            if self.is_whisper:
                frames = frames if held is None else np.concatenate([held, frames], -1)
                frames, held = frames[..., :-1], frames[..., -1:]
                self.peaks = np.maximum(
                    self.peaks, frames.max((-2, -1), keepdims=True, initial=-np.inf)
                )
            yield frames

    def clamped(self, frames: Array) -> Array:
        shift, scale = mel.WHISPER_RESCALING
        lowest = self.peaks - mel.WHISPER["dynamic_range"]
        return np.asarray((np.maximum(frames, lowest) + shift) * scale)

    def _frames(self, recording: Recording) -> Iterator[Array]:
        s = self.settings
        most = max(1, MAX_BLOCK_BINS // (s.n_fft * (recording.channels or 1)))
        for stretch in self._stretches(recording):
            for start in range(0, stretch.shape[-1] - s.n_fft + 1, most * s.hop):
                yield self._transform(stretch[..., start : start + (most - 1) * s.hop + s.n_fft])

    def _stretches(self, recording: Recording) -> Iterator[Array]:
        s, blocks = self.settings, self._counted(recording)
        if s.pad and s.pad_mode == "circular":  # the first frame needs the end
            whole = np.concatenate([*blocks], -1)
            yield np.pad(whole, [*[(0, 0)] * (whole.ndim - 1), (s.pad, s.pad)], "wrap")
        else:
            chunker = Chunker(s)
            yield from map(chunker.push, blocks)
            yield chunker.finish()

    def _counted(self, recording: Recording) -> Iterator[Array]:
        for block in recording.blocks:
            self.samples += block.shape[-1]
            yield block
        if self.samples < max(self.settings.shortest, 1):
            raise FileError(
                f"it has {self.samples} samples, but with --n-fft {self.settings.n_fft} its length "
                f"must be at least {self.settings.shortest}. "
                "Use a shorter one, or --pad-mode constant."
            )

    def _transform(self, stretch: Array) -> Array:
        if not self.explanation:  # which also compiles, outside the timing
            spec = Spec(stretch.shape, stretch.dtype, stretch.strides)
            self.explanation = dynops.plan(
                self._name, spec, self.window, **self._attributes
            ).explain()
        start = time.perf_counter()
        frames: Array = self._function(stretch, window=self.window, **self._attributes)
        self.seconds += time.perf_counter() - start
        return frames
